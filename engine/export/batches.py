"""Reads what is to be shipped, a bounded batch at a time, and checks it against the chain."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import islice, takewhile
from pathlib import Path
from typing import Any

import orjson

from ..audit.checker import check_bytes, check_hash, is_lost
from ..audit.stored_run import StoredRun, open_run
from ..record.chain import format
from ..record.chain.format import Attestation, ChainEntry
from ..record.chain.fsync import sync_files

# One transaction or request. The bytes stay well under the 4 MB that a gRPC server accepts.
ROWS = 2000
BYTES = 1 << 20


@dataclass(frozen=True)
class Batch:
    public_key: str
    entries: list[tuple[ChainEntry, bytes]]
    """With their bytes, if those were asked for and were not lost in a power cut."""
    attestations: list[tuple[Attestation, str]]
    """With the hash that each signs."""
    seq: int
    number: int
    """The last entry and attestation, in this batch or before it."""


def batches(folder: Path, files: Collection[str], seq: int, number: int | None) -> Iterator[Batch]:
    """Yields what follows entry `seq` and attestation `number`; None asks for no attestations.

    Ends with the entry that was last at the start. The database is closed while a batch is out,
    so a slow service holds nothing that the run's writer could wait for. Raises DamagedRecord.
    """
    end = None
    while True:
        with open_run(folder) as run:
            end = run.last_seq if end is None else end
            entries = list(_entries(run, files, seq, end))
            seq += len(entries)
            attestations = [] if number is None else _attestations(run, number, seq)
            public_key = run.header.public_key
        if not (entries or attestations):
            return
        if attestations:
            number = attestations[-1][0].number
        # A copy that is ahead of the local disk would accuse an honest run after a power cut.
        sync_files(folder)
        yield Batch(public_key, entries, attestations, seq, number or 0)


def lines(data: bytes) -> list[Any]:
    return [orjson.loads(line) for line in data.split(b"\n")[:-1]]


def _entries(
    run: StoredRun, files: Collection[str], seq: int, end: int
) -> Iterator[tuple[ChainEntry, bytes]]:
    salt, previous, size = run.header.salt, run.hash_of(seq), 0
    for entry in islice(run.entries(seq + 1, end), ROWS):
        check_hash(entry, previous, format.digest(salt, entry.summary.encode()))
        data = _checked_bytes(run, entry) if entry.file in files else b""
        yield entry, data
        previous, size = entry.hash, size + len(data)
        if size >= BYTES:
            return


def _checked_bytes(run: StoredRun, entry: ChainEntry) -> bytes:
    data = run.read(entry)
    if is_lost(entry, data) and not next(run.attestations(min_seq=entry.seq), None):
        return b""
    check_bytes(entry, data, run.header.salt)
    return data


def _attestations(run: StoredRun, number: int, seq: int) -> list[tuple[Attestation, str]]:
    due = takewhile(lambda each: each.seq <= seq, run.attestations(number + 1))
    return [(each, run.hash_of(each.seq)) for each in islice(due, ROWS)]
