"""Writes a run as a bundle: one JSON object, with one entry on each line."""

from pathlib import Path
from typing import Any, BinaryIO

import orjson

from ..record.chain import format
from ..record.chain.format import ChainEntry
from ..record.schema import JSONL_FILES
from . import proofs
from .atomic_file import publish, temporary_beside
from .checker import Progress
from .files import StoredRun, open_run
from .report import AuditReport
from .verify import DEFAULT_ROOTS, TrustRoots, check_run, reporting


def export_run(
    folder: Path,
    target: Path,
    hashes_only: bool = False,
    progress: Progress | None = None,
    roots: TrustRoots = DEFAULT_ROOTS,
) -> AuditReport:
    """Verifies and exports a run. `target` appears whole and private, or if tampered not at all.

    A link at `target` is replaced, never followed: a sandbox may have put it there.
    """
    with temporary_beside(target) as file:
        with reporting(folder.name.removeprefix("run_"), roots) as report:
            stored = proofs.read(folder)
            with open_run(folder) as run:
                writer = _BundleWriter(file, hashes_only)
                writer.begin(run, stored)
                check_run(run, report, progress, writer.entry)
                file.write(b"\n]}\n")
            report.witnesses = proofs.check(stored, report.seal, roots.rekor_root)
        if not report.problem:
            publish(file, target)
    return report


class _BundleWriter:
    def __init__(self, file: BinaryIO, hashes_only: bool) -> None:
        self._file = file
        self._hashes_only = hashes_only
        self._first = True

    def begin(self, run: StoredRun, stored: list[proofs.Proof]) -> None:
        header = run.database.header
        about = {
            "version": format.VERSION,
            "run": header.id,
            "public_key": header.public_key,
            "salt": None if self._hashes_only else header.salt,
            "rekor": stored,
        }
        self._file.write(b'{"crenel_audit":%b,\n"attestations":[' % orjson.dumps(about))
        for attestation in run.database.attestations():
            self._item(attestation._asdict())
        self._file.write(b'\n],\n"entries":[')
        self._first = True

    def entry(self, entry: ChainEntry, summary_digest: str, data: bytes) -> None:
        item = entry._asdict()
        if self._hashes_only:
            del item["summary"]
            item["summary_digest"] = summary_digest
        if not (self._hashes_only and entry.file in JSONL_FILES):
            item["data"] = data.decode(errors="replace")
        self._item(item)

    def _item(self, item: dict[str, Any]) -> None:
        self._file.write(b"\n" if self._first else b",\n")
        self._file.write(orjson.dumps(item))
        self._first = False
