"""Writes `seals.jsonl`, where each removed run leaves one line with its last signature."""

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
from ..record.runs import Run, seals_file
from ..util import paths
from ..util.clock import timestamp
from ..util.errors import CrenelError


class Tombstone(TypedDict):
    id: str
    started_at: str
    removed_at: str
    public_key: str | None
    kind: str | None
    """`seal`, or `checkpoint` for a run that was never sealed."""
    seal: str | None
    """The last statement that was signed, and then its signature."""
    rekor: list[dict[str, Any]]


def add(runs: list[Run]) -> None:
    """Appends and syncs their tombstones. For one writer at a time; the last may have died."""
    if not runs:
        return
    lines = b"".join(orjson.dumps(_tombstone(run)) + b"\n" for run in runs)
    with open(seals_file(), "a+b", opener=partial(os.open, mode=0o600)) as file:
        torn = file.tell() and os.pread(file.fileno(), 1, file.tell() - 1) != b"\n"
        file.write(b"\n" * bool(torn) + lines)
        file.flush()
        os.fsync(file.fileno())
        paths.flush_drive(file.fileno())


def _tombstone(run: Run) -> Tombstone:
    """Returns a run's tombstone: none of its content, and of a damaged record what can be read."""
    entry: Tombstone = {
        "id": run.id,
        "started_at": run.metadata["started_at"],
        "removed_at": timestamp(),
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
