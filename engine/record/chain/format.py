"""Defines what is stored, hashed and signed. `docs/reference/audit-format.md` is the specification.

Stored runs depend on every byte of this. A change needs a new VERSION beside the old one.
"""

from functools import cache
from hashlib import sha256
from typing import NamedTuple

from ..schema import JSONL_FILES, METADATA, streams

VERSION = 2
TYPES = (
    "run",
    "console",
    "network",
    "approval",
    "credential",
    "message",
    "tool",
    "exec",
    "file",
    "event",
    "span",
)

BINDING = "binding"
"""Stands in the `file` of the first entry, whose bytes are kept in the `run` table."""

FILES = (*JSONL_FILES, METADATA)

# The most that one entry covers. A verifier holds one entry's bytes at a time.
SIZE_LIMIT = 64 << 20

CHECKPOINT = "checkpoint"
SEAL = "seal"

TABLES = (
    "CREATE TABLE run (id TEXT, public_key TEXT, salt TEXT, binding TEXT)",
    "CREATE TABLE entries (seq INTEGER PRIMARY KEY, time TEXT, type TEXT, host TEXT,"
    " summary TEXT, file TEXT, start INTEGER, size INTEGER, line INTEGER, lines INTEGER,"
    " digest TEXT, hash TEXT)",
    "CREATE TABLE attestations (number INTEGER PRIMARY KEY, kind TEXT, seq INTEGER, time TEXT,"
    " signature TEXT)",
)


class ChainHeader(NamedTuple):
    """The one row of the `run` table."""

    id: str
    public_key: str
    salt: str
    binding: str


class ChainEntry(NamedTuple):
    """Covers `size` bytes of `file` from `start`, which are `lines` lines from number `line`."""

    seq: int
    time: str
    type: str
    host: str
    """Empty where none applies."""
    summary: str
    file: str
    start: int
    size: int
    line: int
    lines: int
    digest: str
    hash: str


class Attestation(NamedTuple):
    """Signs the chain up to entry `seq`, and the attestation before it."""

    number: int
    kind: str
    seq: int
    time: str
    signature: str


@cache
def files(version: int) -> tuple[str, ...]:
    """Returns the files that a record of that version signs."""
    return (*streams(version), METADATA)


def is_readable(entry: ChainEntry, version: int) -> bool:
    """Returns whether an unverified entry names a known file and a range safe to read."""
    known = entry.file in files(version) or entry.file == BINDING
    return known and 0 <= entry.start < 2**62 and 0 <= entry.size <= SIZE_LIMIT


def digest(salt: str, data: bytes) -> str:
    """Hashes `data`. The salt keeps short output from being guessed from a bundle's hashes."""
    state = sha256(salt.encode())
    state.update(data)
    return state.hexdigest()


def salt_for(file: str, salt: str) -> str:
    """Returns a file's salt: none for the binding and metadata, which must check without it."""
    return salt if file.endswith(".jsonl") else ""


def origin(run_id: str, public_key: str, version: int) -> str:
    """Returns the hash that the first entry links to. Through it, all signatures sign `version`."""
    return sha256(f"crenel-run-{version}\n{run_id}\n{public_key}\n".encode()).hexdigest()


def entry_hash(previous: str, entry: ChainEntry, summary_digest: str) -> str:
    seq, time, type, host, _, file, start, size, line, lines, digest, _ = entry
    text = (
        f"crenel-entry-1\n{previous}\n{seq}\n{time}\n{type}\n{host}\n{summary_digest}\n"
        f"{file}\n{start}\n{size}\n{line}\n{lines}\n{digest}\n"
    )
    return sha256(text.encode()).hexdigest()


def statement(run_id: str, attestation: Attestation, head: str, previous_signature: str) -> bytes:
    """Returns the bytes that an attestation signs. `head` is the hash of its entry."""
    number, kind, seq, time, _ = attestation
    return (
        f"crenel-attestation-1\n{run_id}\n{number}\n{kind}\n{seq}\n{time}\n{head}\n"
        f"{previous_signature}\n"
    ).encode()
