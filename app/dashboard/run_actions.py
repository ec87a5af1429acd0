"""Attaches to, stops, removes and exports runs. Each call blocks."""

import os
import signal
import subprocess
from pathlib import Path

from textual.app import App

from ...engine.control import client, messages
from ...engine.control.messages import Attach
from ...engine.process.spawn import SELF_ARGV
from ...engine.record.runs import Run
from ...engine.util.errors import CrenelError
from ...engine.util.text import counted


def run_in_terminal(app: App[None], *arguments: str) -> None:
    """Gives the terminal to another of Crenel's commands until it ends. Ctrl-C ends only that."""
    before = signal.signal(signal.SIGINT, lambda _number, _frame: None)
    try:
        with app.suspend():
            subprocess.run([*SELF_ARGV, *arguments])
    finally:
        signal.signal(signal.SIGINT, before)


def has_terminal(run: Run) -> bool:
    """Returns whether the run has a terminal. Without one, no key detaches from it again."""
    with client.open_request(run.id, Attach(person=False)) as connection:
        connection.settimeout(client.REPLY_TIMEOUT)
        greeting = next(messages.unpack(bytearray(connection.recv(1 << 16))), None)
    return isinstance(greeting, messages.Attached) and bool(greeting.terminal)


def destroy(run: Run) -> str:
    from ...engine.housekeeping.removal import destroy_run

    destroy_run(run)
    return f"Removed run {run.short_id}"


def stop(run: Run) -> str:
    client.stop(run.id)
    return f"Asked run {run.short_id} to stop"


def export(run: Run, name: str) -> str:
    target = Path(os.path.expanduser(name))
    if target.exists():
        raise CrenelError(f"{target} exists already. Name another file")
    return (_export_har if target.suffix.lower() == ".har" else _export_bundle)(run, target)


def _export_har(run: Run, target: Path) -> str:
    from ...engine.export.har import write_har

    counts = write_har(run, target)
    written = counted(counts.pop("requests", 0), "request")
    left_out = f"; left out {counts.total():,} that HAR cannot hold" if counts.total() else ""
    return f"Exported {target}: {written}{left_out}"


def _export_bundle(run: Run, target: Path) -> str:
    from ...engine.audit.bundle_writer import export_run

    report = export_run(run.folder, target)
    if report.problem:
        raise CrenelError(f"not exported, since the record is tampered: {report.problem.message}")
    return f"Exported {target} ({report.verdict}). Check it with `crenel audit verify`"
