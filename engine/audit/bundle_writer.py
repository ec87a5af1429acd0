"""Writes a run as a bundle: one JSON object, with one entry on each line."""

from functools import partial
from pathlib import Path
from typing import BinaryIO

import orjson

from ..record.chain import format
from ..record.chain.format import ChainEntry
from ..record.schema import JSONL_FILES
from . import rekor_proofs
from .checker import AuditProgress
from .database import Database
from .output_file import open_output
from .report import AuditReport
from .stored_run import open_run
from .verify import DEFAULT_ROOTS, TrustRoots, check_run, reporting


def export_run(
    folder: Path,
    target: Path,
    hashes_only: bool = False,
    progress: AuditProgress | None = None,
    roots: TrustRoots = DEFAULT_ROOTS,
) -> AuditReport:
    """Verifies a run and writes its bundle. Of a run that was tampered with, none is written."""
    with reporting(folder.name.removeprefix("run_"), roots) as report, open_output(target) as file:
        stored = rekor_proofs.read(folder)
        with open_run(folder) as run:
            _write_start(file, run.database, stored, hashes_only)
            check_run(run, report, progress, partial(_write_entry, file, hashes_only))
        file.write(b"\n]}\n")
        report.witnesses = rekor_proofs.check(stored, report.seal, roots.rekor_root)
    return report


def _write_start(
    file: BinaryIO, database: Database, stored: list[rekor_proofs.Proof], hashes_only: bool
) -> None:
    """Writes all that comes before the first entry."""
    about = {
        "version": format.VERSION,
        "run": database.header.id,
        "public_key": database.header.public_key,
        "salt": None if hashes_only else database.header.salt,
        "rekor": stored,
    }
    file.write(b'{"crenel_audit":%b,\n"attestations":[' % orjson.dumps(about))
    for index, attestation in enumerate(database.attestations()):
        file.write((b",\n" if index else b"\n") + orjson.dumps(attestation._asdict()))
    file.write(b'\n],\n"entries":[')


def _write_entry(
    file: BinaryIO, hashes_only: bool, entry: ChainEntry, summary_digest: str, data: bytes
) -> None:
    item = entry._asdict()
    if hashes_only:
        del item["summary"]
        item["summary_digest"] = summary_digest
    if not (hashes_only and entry.file in JSONL_FILES):
        item["data"] = data.decode(errors="replace")
    file.write(b",\n" if entry.seq > 1 else b"\n")
    file.write(orjson.dumps(item))
