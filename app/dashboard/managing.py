"""Starts, stops, attaches to and exports runs. Each call blocks, and returns what it did."""

import shlex
import subprocess
import sys
from pathlib import Path

from ...engine.control import client
from ...engine.errors import CrenelError
from ...engine.record.runs import Run

_CRENEL = (sys.executable, "-I", "-m", "crenel.app")


def start(arguments: str) -> str:
    """`arguments` are those of `crenel run`, split as a shell would. Returns the run's id."""
    try:
        words = shlex.split(arguments)
    except ValueError as error:
        raise CrenelError(f"cannot read that command: {error}") from None
    result = subprocess.run(
        [*_CRENEL, "run", "-d", *words],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        start_new_session=True,
    )
    if result.returncode:
        raise CrenelError(result.stderr.rpartition("crenel: ")[2].strip())
    return result.stdout.strip()


def attach(run: Run) -> None:
    """Needs the terminal to itself."""
    subprocess.run([*_CRENEL, "attach", run.id])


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
