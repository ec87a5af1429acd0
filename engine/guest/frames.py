"""Packs a command's input or output, and the messages between its pieces, into one stream."""

import struct
from collections.abc import Iterator

from .channel import Message, decode, encode, take_frames

# What the frame holds, and the payload's size.
HEADER = struct.Struct("!BI")
MESSAGE, STDOUT, STDERR, STDIN = range(4)


def pack_data(kind: int, data: bytes) -> bytes:
    return HEADER.pack(kind, len(data)) + data


def pack(message: Message) -> bytes:
    return pack_data(MESSAGE, encode(message))


def unpack(received: bytearray) -> Iterator[Message | tuple[int, bytes]]:
    """Takes each whole frame out of `received`."""
    for (kind,), payload in take_frames(received, HEADER):
        yield decode(payload) if kind == MESSAGE else (kind, payload)
