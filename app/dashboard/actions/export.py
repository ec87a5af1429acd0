"""Writes the selected run to a file: a signed bundle, or HAR."""

import os
from functools import partial
from pathlib import Path

from ....engine.record.runs import Run
from ....engine.util.errors import CrenelError
from ....engine.util.text import counted
from ..screen import MainScreen


async def perform(screen: MainScreen, run: Run) -> None:
    name = f"crenel-{run.short_id}.json"
    screen.ask("Export to (.json or .har)", partial(_export, run), value=name)


def _export(run: Run, name: str) -> str:
    target = Path(os.path.expanduser(name))
    if target.exists():
        raise CrenelError(f"{target} exists already. Name another file")
    return (_export_har if target.suffix.lower() == ".har" else _export_bundle)(run, target)


def _export_har(run: Run, target: Path) -> str:
    from ....engine.export.har import write_har

    counts = write_har(run, target)
    written = counted(counts.pop("requests", 0), "request")
    left_out = f"; left out {counts.total():,} that HAR cannot hold" if counts.total() else ""
    return f"Exported {target}: {written}{left_out}"


def _export_bundle(run: Run, target: Path) -> str:
    from ....engine.audit.bundle import export_run

    report = export_run(run.folder, target)
    if report.problem:
        raise CrenelError(f"not exported, since the record is tampered: {report.problem.message}")
    return f"Exported {target} ({report.verdict}). Check it with `crenel audit verify`"
