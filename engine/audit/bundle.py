"""Writes and verifies a bundle: a run as one JSON object, with one entry on each line.

It verifies offline and in flat memory, however a JSON tool has laid it out since.
"""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, TextIO

import orjson

from ..record.chain import format
from ..record.chain.format import Attestation, ChainEntry
from ..record.schema import JSONL_FILES
from ..util.errors import CrenelError
from . import rekor_proofs
from .checker import PROGRESS_STEP, AuditProgress, Checker, check_bytes
from .jsonstream import JsonStream
from .output_file import open_output
from .report import AuditReport, DamagedRecord
from .stored_run import StoredRun, check_version, open_run, typed
from .verify import DEFAULT_ROOTS, TrustRoots, check_run, reporting

_HEAD = "crenel_audit"
_LISTS = ("attestations", "entries")
_HEAD_FIELDS = frozenset(("version", "run", "public_key", "salt", "rekor"))
_ATTESTATION_FIELDS = frozenset(Attestation._fields)
_FULL_FIELDS = frozenset((*ChainEntry._fields, "data"))
_DOCUMENT_FIELDS = _FULL_FIELDS - {"summary"} | {"summary_digest"}
_HASH_FIELDS = _DOCUMENT_FIELDS - {"data"}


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
            _write_start(file, run, stored, hashes_only)
            check_run(run, report, progress, partial(_write_entry, file, hashes_only))
        file.write(b"\n]}\n")
        report.witnesses = rekor_proofs.check(stored, report.seal, roots.rekor_root)
    return report


def _write_start(
    file: BinaryIO, run: StoredRun, stored: list[rekor_proofs.Proof], hashes_only: bool
) -> None:
    """Writes all that comes before the first entry."""
    about = {
        "version": run.version,
        "run": run.header.id,
        "public_key": run.header.public_key,
        "salt": None if hashes_only else run.header.salt,
        "rekor": stored,
    }
    file.write(b'{"crenel_audit":%b,\n"attestations":[' % orjson.dumps(about))
    for index, attestation in enumerate(run.attestations()):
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


def verify_bundle(
    path: Path, progress: AuditProgress | None = None, roots: TrustRoots = DEFAULT_ROOTS
) -> AuditReport:
    """Verifies a bundle. Damage gives a report; a file that is no bundle raises CrenelError."""
    head = _head(path)
    with reporting(str(head.get("run"))[:64], roots) as report:
        check_version(head.get("version"), str(path))
        if head.keys() != _HEAD_FIELDS or head["run"] != report.run_id:
            raise DamagedRecord("chain", "the bundle's header is malformed")
        report.hashes_only = head["salt"] is None
        try:
            _check(path, head, report, progress)
        except ValueError as error:
            seq = report.entries + 1
            raise DamagedRecord(
                "chain", f"the bundle is broken at entry {seq}: {error}", seq
            ) from error
        report.witnesses = rekor_proofs.check(
            rekor_proofs.listed(head["rekor"]), report.seal, roots.rekor_root
        )
    return report


def _check(
    path: Path, head: dict[str, Any], report: AuditReport, progress: AuditProgress | None
) -> None:
    """Checks the entries against the attestations, with one reader for each list."""
    salt, total, shown = head["salt"], path.stat().st_size, -PROGRESS_STEP
    with _open(path) as first, _open(path) as second:
        attestations = map(_attestation, _member(first, "attestations", to_end=False))
        checker = Checker(report, head["version"], head["public_key"], salt, attestations)
        for item in _member(second, "entries", to_end=True):
            entry, summary_digest, data = _entry(item, salt)
            checker.link(entry, summary_digest)
            if data is not None:
                check_bytes(entry, data, salt or "")
            checker.accept(entry, data)
            if progress and report.covered_bytes - shown >= PROGRESS_STEP:
                shown = report.covered_bytes
                progress(second.buffer.tell(), total)
        checker.finish()
    if progress:
        progress(total, total)


def _head(path: Path) -> dict[str, Any]:
    if not path.is_file():
        cause = "is not an ordinary file" if path.exists() else "does not exist"
        raise CrenelError(f"{path} {cause}. Make a bundle with `crenel audit RUN --export FILE`")
    with _open(path) as file, suppress(ValueError):
        head: Any = next(_member(file, _HEAD, to_end=False), None)
        if head.__class__ is dict:
            return head
    raise CrenelError(f"{path} is not an audit bundle. `crenel audit RUN --export FILE` makes one")


def _open(path: Path) -> TextIO:
    """Opens a bundle. A byte that is not UTF-8 fails later, when its entry is encoded again."""
    return path.open(encoding="utf-8", errors="surrogateescape", newline="")


def _member(file: TextIO, wanted: str, *, to_end: bool) -> Iterator[Any]:
    """Yields the items of one list of the bundle, or its header alone."""
    stream = JsonStream(file)
    left = {_HEAD, *_LISTS}
    for name in stream.members():
        if name not in left:
            raise ValueError(f"{name[:40]!r} is out of place")
        left.remove(name)
        for value in stream.items() if name in _LISTS else [stream.value()]:
            if name == wanted:
                yield value
        if name == wanted and not to_end:
            return
    if left:
        raise ValueError(f"{min(left)!r} is missing")


def _attestation(item: Any) -> Attestation:
    _require(item, _ATTESTATION_FIELDS)
    return _row(Attestation, item)


def _entry(item: Any, salt: str | None) -> tuple[ChainEntry, str, bytes | None]:
    """Returns the entry, its summary's digest, and its bytes where the bundle must hold them."""
    if salt is None:
        withheld = item.__class__ is dict and item.get("file") in JSONL_FILES
        _require(item, _HASH_FIELDS if withheld else _DOCUMENT_FIELDS)
        entry = _row(ChainEntry, item | {"summary": ""})
        data = None if withheld else _text(item["data"]).encode()
        return entry, _text(item["summary_digest"]), data
    _require(item, _FULL_FIELDS)
    entry = _row(ChainEntry, item)
    return entry, format.digest(salt, entry.summary.encode()), _text(item["data"]).encode()


def _row[Row: NamedTuple](kind: type[Row], item: dict[str, Any]) -> Row:
    return typed(kind, [item[field] for field in kind._fields])


def _require(item: Any, fields: frozenset[str]) -> None:
    if item.__class__ is not dict or item.keys() != fields:
        raise ValueError("a field is missing or added")


def _text(value: object) -> str:
    if not isinstance(value, str):
        raise ValueError("a field is not text")
    return value
