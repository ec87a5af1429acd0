"""Writes what a removed run leaves behind: a line in `seals.jsonl` with its last signature."""

import os
from collections import deque
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, TypedDict

import orjson

from ..audit import rekor_proofs
from ..audit.stored_run import open_run
from ..record.chain import format
from ..record.removals import seals_file
from ..record.runs import Run
from ..util import paths
from ..util.clock import timestamp
from ..util.errors import CrenelError


class Tombstone(TypedDict):
    id: str
    name: str | None
    started_at: str
    removed_at: str
    reason: str
    public_key: str | None
    kind: str | None
    """`seal`, or `checkpoint` for a run that was never sealed."""
    seal: str | None
    """The last statement that was signed, and then its signature."""
    rekor: list[dict[str, Any]]


def add_tombstones(runs: list[tuple[Run, str]]) -> None:
    """Appends and syncs their tombstones. For one writer at a time; the last may have died."""
    if not runs:
        return
    lines = b"".join(orjson.dumps(_tombstone(*each)) + b"\n" for each in runs)
    with open(seals_file(), "a+b", opener=partial(os.open, mode=0o600)) as file:
        torn = file.tell() and os.pread(file.fileno(), 1, file.tell() - 1) != b"\n"
        file.write(b"\n" * bool(torn) + lines)
        file.flush()
        os.fsync(file.fileno())
        paths.flush_drive(file.fileno())


def _tombstone(run: Run, reason: str) -> Tombstone:
    """Returns a run's tombstone: its name and seal, or of a damaged record what can be read."""
    entry: Tombstone = {
        "id": run.id,
        "name": run.metadata["name"],
        "started_at": run.metadata["started_at"],
        "removed_at": timestamp(),
        "reason": reason,
        "public_key": None,
        "kind": None,
        "seal": None,
        "rekor": [],
    }
    with suppress(CrenelError, OSError):
        _add_signature(entry, run.folder)
    with suppress(CrenelError, OSError):
        entry["rekor"] = rekor_proofs.read(run.folder)
    return entry


def _add_signature(kept: Tombstone, folder: Path) -> None:
    with open_run(folder) as run:
        kept["public_key"] = run.header.public_key
        if not (ending := deque(run.attestations(), maxlen=2)):
            return
        last = ending.pop()
        previous = ending[0].signature if ending else ""
        for entry in run.entries(last.seq, last.seq):
            statement = format.statement(run.header.id, last, entry.hash, previous)
            kept["kind"], kept["seal"] = last.kind, f"{statement.decode()}{last.signature}\n"
