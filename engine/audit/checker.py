"""Checks the rules of a valid record, the same for a run's folder and for a bundle. No I/O."""

import re
from collections.abc import Callable, Iterator

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from ..record.chain import format
from ..record.chain.format import Attestation, ChainEntry
from .report import AuditReport, DamagedRecord
from .trust import fingerprint
from .zones import account_for

type AuditProgress = Callable[[int, int], None]
"""Takes the bytes done and the bytes in all. What it raises ends the work."""

# Bytes between two calls of a progress callback: some tens of calls a second.
PROGRESS_STEP = 1 << 20


class Checker:
    """Takes entries in order, fills in `report`, and raises DamagedRecord at the first fault."""

    def __init__(
        self,
        report: AuditReport,
        version: int,
        public_key: str,
        salt: str | None,
        attestations: Iterator[Attestation],
    ) -> None:
        if not (_is_hex(public_key, 32) and (salt is None or _is_hex(salt, 16))):
            raise DamagedRecord("signatures", "the record's public key or salt is malformed")
        self._report, self._version = report, version
        self._key = Ed25519PublicKey.from_public_bytes(bytes.fromhex(public_key))
        self._head = format.origin(report.run_id, public_key, version)
        self._ends: dict[str, tuple[int, int]] = {}
        self._attestations = attestations
        self._due = next(attestations, None)
        self._signature = ""
        report.signer = fingerprint(bytes.fromhex(public_key))

    def end_of(self, file: str) -> tuple[int, int]:
        """Returns the offset and line number at which the entries so far leave `file`."""
        return self._ends.get(file, (0, 1))

    @property
    def signs_more(self) -> bool:
        """Says whether an attestation is still to come."""
        return self._due is not None

    def link(self, entry: ChainEntry, summary_digest: str) -> None:
        """Checks that `entry` is next in the chain. The caller checks its bytes, then accepts."""
        seq = self._report.entries + 1
        if self._report.sealed:
            raise DamagedRecord("chain", f"entry {entry.seq} was added after the seal", seq)
        if entry.seq != seq:
            raise DamagedRecord("chain", f"entry {seq} is missing; entry {entry.seq} is there", seq)
        check_hash(entry, self._head, summary_digest)
        in_place = (entry.start, entry.line) == self.end_of(entry.file)
        if not (in_place and format.is_readable(entry, self._version)):
            raise DamagedRecord(
                "chain", f"entry {seq} does not continue one of the run's files", seq
            )
        if (seq == 1) != (entry.file == format.BINDING):
            raise DamagedRecord("chain", "the binding is not the first entry alone", seq)

    def accept(self, entry: ChainEntry, data: bytes | None) -> None:
        account_for(self._report, entry, data)
        self._head = entry.hash
        self._ends[entry.file] = (entry.start + entry.size, entry.line + entry.lines)
        self._report.entries += 1
        self._report.covered_bytes += entry.size
        if self._due and self._due.seq <= entry.seq:
            self._attest(self._due, entry)
            self._due = next(self._attestations, None)

    def finish(self) -> None:
        report = self._report
        if self._due and (report.sealed or self._due.seq <= report.entries):
            raise DamagedRecord("signatures", f"attestation {self._due.number} was added")
        if self._due:
            seq = report.entries + 1
            signed = f"attestation {self._due.number} signs entry {self._due.seq}"
            raise DamagedRecord("chain", f"entry {seq} is missing, though {signed}", seq)
        if not report.attestations:
            raise DamagedRecord("signatures", "nothing in the record is signed")

    def _attest(self, attestation: Attestation, entry: ChainEntry) -> None:
        report = self._report
        number = report.attestations + 1
        if attestation.number != number:
            raise DamagedRecord("signatures", f"attestation {number} is missing or out of place")
        statement = format.statement(report.run_id, attestation, entry.hash, self._signature)
        known = attestation.kind in (format.CHECKPOINT, format.SEAL)
        if not (known and attestation.seq == entry.seq and self._signs(attestation, statement)):
            first = report.signed_seq + 1
            about = f"attestation {number} does not sign entries {first} to {entry.seq}"
            raise DamagedRecord("signatures", f"{about} as they are now", first)
        self._signature = attestation.signature
        report.attestations, report.signed_seq = number, entry.seq
        report.signed_at = attestation.time
        if attestation.kind == format.SEAL:
            report.seal = f"{statement.decode()}{attestation.signature}\n"

    def _signs(self, attestation: Attestation, statement: bytes) -> bool:
        if not _is_hex(attestation.signature, 64):
            return False
        try:
            self._key.verify(bytes.fromhex(attestation.signature), statement)
        except InvalidSignature:
            return False
        return True


def check_hash(entry: ChainEntry, previous: str, summary_digest: str) -> None:
    if format.entry_hash(previous, entry, summary_digest) != entry.hash:
        raise DamagedRecord("chain", f"entry {entry.seq} does not match its hash", entry.seq)


def check_bytes(entry: ChainEntry, data: bytes, salt: str) -> None:
    salt = format.salt_for(entry.file, salt)
    if len(data) != entry.size or format.digest(salt, data) != entry.digest:
        fault = "was cut short" if len(data) < entry.size else "was changed"
        message = f"{describe_range(entry)} {fault} (entry {entry.seq})"
        raise DamagedRecord("files", message, entry.seq, entry.file, entry.line)


def is_lost(entry: ChainEntry, data: bytes) -> bool:
    """Returns whether bytes missed the disk: they are short, or zeros, which JSON never holds."""
    return len(data) < entry.size or b"\0" in data


def describe_range(entry: ChainEntry) -> str:
    """Names an entry's bytes: `network.jsonl line 7`, `logs.jsonl lines 1-40`, or a document."""
    if not entry.file.endswith(".jsonl"):
        return entry.file
    if entry.lines > 1:
        return f"{entry.file} lines {entry.line}-{entry.line + entry.lines - 1}"
    return f"{entry.file} line {entry.line}"


def _is_hex(text: object, size: int) -> bool:
    return isinstance(text, str) and re.fullmatch(f"[0-9a-f]{{{2 * size}}}", text) is not None
