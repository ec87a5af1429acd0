"""Declares the packets between a supervisor and its screen reader: a header, and then a payload."""

import struct
from enum import IntEnum
from typing import TypedDict

HEADER = struct.Struct("!BQI")
"""The kind, the milliseconds on the monotonic clock, and the payload's size."""
SIZE = struct.Struct("!II")
"""Rows and columns."""


class PacketKind(IntEnum):
    RESIZE = 0
    RECORDED = 1
    """To the reader: plain lines that are on the screen, and in the record already."""
    OUTPUT = 2
    """To the reader: the terminal's output. From it: what of that is plain."""
    TEXT = 3
    """From the reader: a `ScreenText`, as JSON."""
    DONE = 4
    """From the reader: it has dealt with one more packet of output."""
    PICTURE = 5
    """To the reader: a request. From it: a `ScreenPicture` as JSON, or null within a frame."""


class ScreenPicture(TypedDict):
    """Holds the screen as `LiveScreen` describes it, but not yet redacted or checked."""

    rows: list[str]
    columns: int
    cursor: list[int] | None


NO_PICTURE: ScreenPicture = {"rows": [], "columns": 0, "cursor": None}


def packet(kind: PacketKind, payload: bytes = b"", now: float = 0) -> bytes:
    return HEADER.pack(kind, int(now * 1000), len(payload)) + payload
