"""Starts, attaches to, stops, removes and exports runs. Each call blocks."""

import os
import shlex
import shutil
import subprocess
import sys
import termios
from collections.abc import Callable, Generator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

import orjson

from ...engine.control import client, frames
from ...engine.errors import CrenelError
from ...engine.record.runs import Run

_CRENEL = (sys.executable, "-I", "-m", "crenel.app")


def start(arguments: str) -> str:
    """`arguments` are those of `crenel run`, split as a shell would. Returns the run's id."""
    try:
        words = shlex.split(arguments)
    except ValueError as error:
        raise CrenelError(f"cannot read that command: {error}") from None
    with _spare_terminal() as terminal:
        result = subprocess.run(
            [*_CRENEL, "run", "-d", *words],
            stdin=terminal,
            capture_output=True,
            text=True,
            errors="replace",
            start_new_session=True,
        )
    if result.returncode:
        raise CrenelError(result.stderr.rpartition("crenel: ")[2].strip())
    return result.stdout.strip()


@contextmanager
def _spare_terminal() -> Generator[int]:
    """A run that is started from a terminal gets one of its own, to attach to later."""
    master, slave = os.openpty()
    try:
        columns, rows = shutil.get_terminal_size()
        termios.tcsetwinsize(slave, (rows, columns))
        yield slave
    finally:
        os.close(master)
        os.close(slave)


def attach(run: Run, step_aside: Callable[[], AbstractContextManager[None]]) -> None:
    """Only a run with a terminal has a key that detaches, and so a way back."""
    with client.open_request(run.id, "attach", person=False) as connection:
        connection.settimeout(client.REPLY_TIMEOUT)
        greeting = next(frames.unpack(bytearray(connection.recv(1 << 16))), None)
    if not (greeting and orjson.loads(greeting[1])):
        raise CrenelError("this run has no terminal to attach to. The log view shows its output")
    with step_aside():
        subprocess.run([*_CRENEL, "attach", run.id])


def destroy(run: Run) -> str:
    from ...engine.housekeeping.removal import destroy_run

    destroy_run(run)
    return f"Removed run {run.short_id}"


def stop(run: Run) -> str:
    client.stop(run.id)
    return f"Asked run {run.short_id} to stop"


def export(run: Run, name: str) -> str:
    from ...engine.audit.export import export_run

    target = Path(name).expanduser()
    if target.exists():
        raise CrenelError(f"{target} exists already. Name another file")
    report = export_run(run.folder, target)
    if report.problem:
        raise CrenelError(f"not exported, since the record is tampered: {report.problem.message}")
    return f"Exported {target} ({report.verdict}). Check it with `crenel audit verify`"
