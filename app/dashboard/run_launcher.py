"""Starts runs with `crenel run -d`, which may first have an image to pull or build."""

import os
import shlex
import shutil
import termios
from collections.abc import Callable, Generator
from contextlib import contextmanager
from pathlib import Path
from subprocess import PIPE, Popen

from textual.app import App

from ...engine.process.spawn import SELF_ARGV
from ...engine.util.errors import CrenelError
from .run_actions import run_in_terminal

_PREFIX = "crenel: "


def ask_for_trust(app: App[None]) -> None:
    """Gives the terminal to `crenel trust` if needed, so that `agent.yaml` is reviewed whole."""
    from ...engine.config.trust import ProjectFile
    from ..trust_prompt import status

    if not ProjectFile.read(Path.cwd()).is_trusted:
        run_in_terminal(app, "trust")
        if not (file := ProjectFile.read(Path.cwd())).is_trusted:
            raise CrenelError(f"No run can start: {status(file)}. o shows it again")


class RunLauncher:
    def __init__(self) -> None:
        self.starting: set[Popen[str]] = set()

    def start(self, arguments: str, progress: Callable[[str], object]) -> str:
        """Starts a run, blocks, and returns its id. `arguments` are split as a shell would."""
        try:
            words = shlex.split(arguments)
        except ValueError as error:
            raise CrenelError(f"cannot read that command: {error}") from None
        with _spare_terminal() as terminal, _spawn(words, terminal) as process:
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
        [*SELF_ARGV, "run", "-d", *words],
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
    try:
        columns, rows = shutil.get_terminal_size()
        termios.tcsetwinsize(slave, (rows, columns))
        yield slave
    finally:
        os.close(master)
        os.close(slave)
