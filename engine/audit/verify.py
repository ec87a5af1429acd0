"""Verifies a run's folder, in flat memory and without changing it."""

import os
from collections.abc import Callable, Collection, Generator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from ..record.chain import format
from ..record.chain.format import ChainEntry
from ..record.runs import load
from ..record.schema import CONVERSATION, JSONL_FILES, METADATA, streams
from ..util.text import escape_controls
from . import rekor_proofs, trust
from .checker import PROGRESS_STEP, AuditProgress, Checker, check_bytes, is_lost
from .report import AuditReport, DamagedRecord
from .stored_run import StoredRun, open_run

type Visitor = Callable[[ChainEntry, str, bytes], None]
"""Takes a verified entry, the digest of its summary, and its bytes."""


@dataclass(frozen=True)
class TrustRoots:
    """The signers and transparency logs that a verification trusts without proof."""

    signers: Collection[str] | None = None
    """Fingerprints. None stands for those that the user trusts."""
    rekor_root: Path | None = None
    """A Sigstore trusted root. None stands for that of the public instance."""


DEFAULT_ROOTS = TrustRoots()


def verify_run(
    folder: Path, progress: AuditProgress | None = None, roots: TrustRoots = DEFAULT_ROOTS
) -> AuditReport:
    """Verifies a run. Damage gives a report; only a record that cannot be read raises."""
    with reporting(folder.name.removeprefix("run_"), roots) as report:
        # A proof is made after the seal, so one that is read first never lacks its seal.
        stored = rekor_proofs.read(folder)
        with open_run(folder) as run:
            check_run(run, report, progress)
        report.witnesses = rekor_proofs.check(stored, report.seal, roots.rekor_root)
    return report


@contextmanager
def reporting(run_id: str, roots: TrustRoots) -> Generator[AuditReport]:
    """Yields a report, then adds any damage that ended the block, and the signer's trust."""
    signers = trust.trusted() if roots.signers is None else roots.signers
    report = AuditReport(escape_controls(run_id))
    try:
        yield report
    except DamagedRecord as damage:
        report.problem = damage
    report.trusted = report.signer is not None and report.signer in signers


def check_run(
    run: StoredRun,
    report: AuditReport,
    progress: AuditProgress | None,
    visit: Visitor | None = None,
) -> None:
    """Checks every entry, byte and signature, and raises DamagedRecord at the first fault."""
    header = run.header
    report.running = run.running
    if not run.folder.name.startswith("run_"):
        # A copy under another name claims to be no run in particular.
        report.run_id = header.id[:64]
    if header.id != report.run_id:
        raise DamagedRecord("chain", f"this is the record of another run, {header.id[:64]}")
    checker = Checker(report, run.version, header.public_key, header.salt, run.attestations())
    total, shown = sum(map(run.size, format.files(run.version))), -PROGRESS_STEP
    for entry in run.entries():
        summary_digest = format.digest(header.salt, entry.summary.encode())
        checker.link(entry, summary_digest)
        data = run.read(entry)
        if not checker.signs_more and is_lost(entry, data):
            report.lost_entries = run.last_seq - report.entries
            break
        check_bytes(entry, data, header.salt)
        checker.accept(entry, data)
        if visit:
            visit(entry, summary_digest, data)
        if progress and report.covered_bytes - shown >= PROGRESS_STEP:
            shown = report.covered_bytes
            progress(min(shown, total), total)
    checker.finish()
    _check_ends(run, report, checker)
    _check_format(run)
    if not run.running:
        run.check_pages()
    if progress:
        progress(total, total)


def _check_format(run: StoredRun) -> None:
    """Rejects what would make a reader show an unsigned conversation, or hide a signed one.

    Readers take the format from the metadata, which is not signed until the seal.
    """
    if CONVERSATION not in streams(run.version) and os.path.lexists(run.folder / CONVERSATION):
        message = f"{CONVERSATION} was added: a record of format {run.version} has none"
        raise DamagedRecord("files", message, file=CONVERSATION)
    if (stated := load(run.folder).metadata["format"]) < run.version:
        message = f"{METADATA} says format {stated}, and the record has format {run.version}"
        raise DamagedRecord("files", message, file=METADATA)


def _check_ends(run: StoredRun, report: AuditReport, checker: Checker) -> None:
    """Counts the bytes past the last entry, and rejects any in a sealed run.

    Bytes reach a file before their entry is stored, so only a seal fixes the file's size.
    """
    for file in format.files(run.version) if report.sealed else streams(run.version):
        end, line = checker.end_of(file)
        extra = run.size(file) - end
        if extra and report.sealed:
            where = f"{file} line {line}" if file in JSONL_FILES else f"the end of {file}"
            raise DamagedRecord("files", f"{where} was added after the seal", None, file, line)
        report.uncovered_bytes += extra
