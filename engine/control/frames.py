"""Defines the frames that a supervisor sends an attached client: a kind, a length, a payload."""

import struct
from collections.abc import Iterator
from typing import NotRequired, TypedDict

# First a HELLO, which names the stream that is the command's terminal, if any; last an ENDING.
HELLO, STDOUT, STDERR, NOTICE, ENDING = b"h", b"o", b"e", b"n", b"x"
# The output before this frame was written before the client came.
CAUGHT_UP = b"c"
# The command has stopped; its terminal has entered or left line mode; it waits for a line.
STOPPED, LINE_MODE, READING = b"s", b"m", b"r"

_HEADER = struct.Struct("!cI")


class Blocked(TypedDict):
    destination: str
    count: int
    allow_with: str | None
    reason: str


class LocalActivity(TypedDict):
    files: dict[str, int]
    """How many of the workspace's files were created, changed and deleted."""
    changes: NotRequired[list[str]]
    """The summary's lines about the workspace. If any file changed, the first line counts them."""
    refused: list[Blocked]
    """Commands and uses of files. `destination` says what was tried."""
    warnings: list[str]


class RunSummary(TypedDict):
    error: str | None
    blocked: list[Blocked]
    local: LocalActivity


class ExitReport(RunSummary):
    exit_code: int
    duration_ms: float
    record_failure: str | None


def pack(kind: bytes, payload: bytes) -> bytes:
    return _HEADER.pack(kind, len(payload)) + payload


def unpack(received: bytearray) -> Iterator[tuple[bytes, bytes]]:
    """Takes each whole frame out of `received`."""
    while len(received) >= _HEADER.size:
        kind, size = _HEADER.unpack_from(received)
        end = _HEADER.size + size
        if len(received) < end:
            return
        payload = bytes(received[_HEADER.size : end])
        del received[:end]
        yield kind, payload
