"""Holds what the dashboard's actions share: checks of a run, and starting Crenel's commands."""

import os
import shlex
import shutil
import signal
import subprocess
import termios
from collections.abc import Callable, Generator, Iterable
from contextlib import contextmanager
from pathlib import Path
from subprocess import PIPE, Popen

from textual.app import App

from ...engine.control import client, messages
from ...engine.control.messages import Attach
from ...engine.process.spawn import SELF_ARGV
from ...engine.record.runs import Run
from ...engine.util.errors import CrenelError, error_context
from ...engine.util.paths import closing_fd
from ...engine.util.text import clip
from ...widgets.formatting import run_text
from ..terminal.keys import UNDER_DASHBOARD

# Leaves room for the answer on a narrow screen.
NAME_SHOWN = 20

_PREFIX = "crenel: "


def run_in_terminal(app: App[None], *arguments: str) -> None:
    """Gives the terminal to another of Crenel's commands until it ends. Ctrl-C ends only that."""
    before = signal.signal(signal.SIGINT, lambda _number, _frame: None)
    try:
        with app.suspend():
            # What an earlier attach left is scrolled away, or a program would draw in among it.
            os.write(1, b"\n" * app.size.height + b"\x1b[H")
            subprocess.run([*SELF_ARGV, *arguments], env=os.environ | {UNDER_DASHBOARD: "1"})
    finally:
        signal.signal(signal.SIGINT, before)


def has_terminal(run: Run) -> bool:
    """Returns whether the run has a terminal. Without one, no key detaches from it again."""
    with client.open_request(run.id, Attach(person=False)) as connection:
        connection.settimeout(client.REPLY_TIMEOUT)
        greeting = next(messages.unpack(bytearray(connection.recv(1 << 16))), None)
    return isinstance(greeting, messages.Attached) and bool(greeting.terminal)


def short_name(run: Run) -> str:
    return clip(run_text.name(run), NAME_SHOWN)


def require_live(run: Run) -> None:
    if run.state != "running":
        raise CrenelError(f"{short_name(run)} has ended. C resumes it")


def require_ended(run: Run) -> None:
    if run.state == "running":
        raise CrenelError(f"{short_name(run)} is running. In the list of runs, x stops it")


def ask_for_trust(app: App[None]) -> None:
    """Gives the terminal to `crenel trust` if needed, so that `agent.yaml` is reviewed whole."""
    from ...engine.config.project_file import ProjectFile

    if not ProjectFile.read(Path.cwd()).is_trusted:
        run_in_terminal(app, "trust")
        if not (file := ProjectFile.read(Path.cwd())).is_trusted:
            raise CrenelError(f"No run can start: {file.status}. o shows it again")


def is_folder_in_use(runs: Iterable[Run]) -> bool:
    """Returns whether a live run was started in this folder."""
    here = os.getcwd()
    return any(run.state == "running" and run.metadata["cwd"] == here for run in runs)


def split_arguments(line: str) -> list[str]:
    with error_context("cannot read that command", ValueError):
        return shlex.split(line)


class RunLauncher:
    """Starts runs in the background. One may first have an image to pull or build."""

    def __init__(self) -> None:
        self.starting: set[Popen[str]] = set()

    def start(self, command: str, words: list[str], progress: Callable[[str], object]) -> str:
        """Starts a run with `crenel run` or `crenel resume`, blocks, and returns its id."""
        with _spare_terminal() as terminal, _spawn([command, "-d", *words], terminal) as process:
            assert process.stdout and process.stderr
            self.starting.add(process)
            said = ""
            for line in process.stderr:
                said = line.removeprefix(_PREFIX) if line.startswith(_PREFIX) else said + line
                progress(said)
            printed = process.stdout.read().strip()
        self.starting.discard(process)
        if process.returncode:
            raise CrenelError(" ".join(said.split()) or "the run did not start")
        return printed

    def cancel(self) -> None:
        """Ends the starts in progress by SIGTERM, since they may have inherited SIGINT ignored."""
        for process in list(self.starting):
            process.terminate()


def _spawn(words: list[str], terminal: int) -> Popen[str]:
    return Popen(
        [*SELF_ARGV, *words],
        stdin=terminal,
        stdout=PIPE,
        stderr=PIPE,
        text=True,
        errors="replace",
        start_new_session=True,
    )


@contextmanager
def _spare_terminal() -> Generator[int]:
    """Yields a new pty. A run started from one gets a terminal of its own, to attach to later."""
    master, slave = os.openpty()
    with closing_fd(master), closing_fd(slave):
        columns, rows = shutil.get_terminal_size()
        termios.tcsetwinsize(slave, (rows, columns))
        yield slave
