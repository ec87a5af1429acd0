"""Keeps `seals.jsonl`, where each removed run leaves one line with its last signature."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any, TypedDict

import orjson

from ..util import paths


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


def seals_file() -> Path:
    return paths.state_dir() / "seals.jsonl"


def add(entries: list[Tombstone]) -> None:
    """Appends and syncs tombstones. For one writer at a time; an earlier one may have died."""
    lines = b"".join(orjson.dumps(entry) + b"\n" for entry in entries)
    with open(seals_file(), "a+b", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        torn = file.tell() and os.pread(file.fileno(), 1, file.tell() - 1) != b"\n"
        file.write(b"\n" * bool(torn) + lines)
        file.flush()
        os.fsync(file.fileno())
        paths.flush_drive(file.fileno())


def id_with(prefix: str) -> str | None:
    """Returns the id of a removed run that starts with `prefix`, if there is one."""
    head = b'{"id":"'
    start = head + prefix.encode(errors="replace")
    with suppress(OSError), seals_file().open("rb") as file:
        for line in file:
            if line.startswith(start):
                return line[len(head) :].partition(b'"')[0].decode(errors="replace")
    return None
