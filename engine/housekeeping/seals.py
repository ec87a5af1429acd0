"""Takes the last signature out of a run that is about to be removed."""

from collections import deque
from contextlib import suppress
from pathlib import Path

from ..audit import proofs
from ..audit.database import open_database
from ..record import tombstones
from ..record.chain import format
from ..record.runs import Run
from ..util.clock import timestamp
from ..util.errors import CrenelError


def keep_seals(runs: list[Run]) -> None:
    if runs:
        tombstones.add(list(map(_remains, runs)))


def _remains(run: Run) -> tombstones.Tombstone:
    """Nothing of the run's content is kept. Of a damaged record, whatever can be read is."""
    entry: tombstones.Tombstone = {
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
        entry["rekor"] = proofs.read(run.folder)
    return entry


def _add_signature(kept: tombstones.Tombstone, folder: Path) -> None:
    with open_database(folder) as database:
        kept["public_key"] = database.header.public_key
        if not (ending := deque(database.attestations(), maxlen=2)):
            return
        last = ending.pop()
        previous = ending[0].signature if ending else ""
        for entry in database.entries(last.seq, last.seq):
            statement = format.statement(database.header.id, last, entry.hash, previous)
            kept["kind"], kept["seal"] = last.kind, f"{statement.decode()}{last.signature}\n"
