"""Defines the frames that a supervisor sends an attached client: output, and messages.

Besides the messages here, a client gets init's `LineMode`, `Reading` and `Stopped`.
"""

import struct
from collections.abc import Iterator

from ..guest.channel import take_frames
from ..guest.message import Message, decode, encode
from ..record.schema import Stream
from .messages import Question
from .summary import ExitReport

# The descriptor that the output was written to, or 0 for a message; and the payload's size.
_HEADER = struct.Struct("!BI")


class Attached(Message):
    """Comes first."""

    terminal: Stream | None
    """The stream that is the command's terminal."""


class CaughtUp(Message):
    """Says that the output before it was written before the client came."""


class ApprovalWaiting(Message):
    question: Question


class RunEnded(Message):
    """Comes last."""

    report: ExitReport


def pack_output(stream: Stream, data: bytes) -> bytes:
    return _HEADER.pack(1 if stream == "stdout" else 2, len(data)) + data


def pack(message: Message) -> bytes:
    return _HEADER.pack(0, len(line := encode(message))) + line


def unpack(received: bytearray) -> Iterator[Message | tuple[Stream, bytes]]:
    """Takes each whole frame out of `received`."""
    for (fd,), payload in take_frames(received, _HEADER):
        yield ("stdout" if fd == 1 else "stderr", payload) if fd else decode(payload)
