"""Reads and writes WebSocket frames (RFC 6455), and inflates compressed messages (RFC 7692)."""

import os
import struct
import zlib
from collections.abc import Iterator
from typing import NamedTuple

from wsproto.extensions import Extension
from wsproto.frame_protocol import (
    FrameDecoder,
    FrameProtocol,
    Opcode,
    ParseFailed,
    RsvBits,
    XorMaskerSimple,
)

DAMAGE = (ParseFailed, zlib.error)

# What the sender removes from the end of each compressed message.
_TAIL = b"\x00\x00\xff\xff"
_FINAL, _MASKED = 0x80, 0x80


class Fragment(NamedTuple):
    """A control frame, or as much of a message as has arrived."""

    opcode: Opcode
    payload: bytes
    """Inflated."""
    raw: bytes
    is_last: bool
    is_compressed: bool


class _MessageStart(Extension):
    """Notes how a message begins. wsproto's own extension inflates without a limit."""

    name = "permessage-deflate"
    opcode, compressed = Opcode.BINARY, False

    def offer(self) -> bool:
        return False

    def frame_inbound_header(
        self, proto: FrameDecoder | FrameProtocol, opcode: Opcode, rsv: RsvBits, payload_length: int
    ) -> RsvBits:
        if opcode in (Opcode.TEXT, Opcode.BINARY):
            self.opcode, self.compressed = opcode, rsv.rsv1
        return RsvBits(True, False, False)


class FragmentReader:
    """Reads one direction. It keeps one deflate window of the largest size, which reads whatever
    parameters the two sides agreed on."""

    def __init__(self, limit: int, *, from_server: bool) -> None:
        """A fragment that inflates to more than `limit` bytes is cut one byte past that."""
        self._limit = limit
        self._start = _MessageStart()
        self._decoder = FrameDecoder(client=from_server, extensions=[self._start])
        self._inflater = zlib.decompressobj(-zlib.MAX_WBITS)
        self._unread = bytearray()

    @property
    def unread(self) -> bytes:
        """What was fed, and is in no fragment yet."""
        return bytes(self._unread)

    def feed(self, data: bytes) -> Iterator[Fragment]:
        """Raises one of `DAMAGE` for what is no WebSocket."""
        self._unread += data
        self._decoder.receive_bytes(data)
        while found := self._decoder.process_buffer():
            assert not isinstance(found.payload, str | tuple)
            opcode, payload = found.opcode, bytes(found.payload)
            is_last = found.frame_finished and found.message_finished
            if is_compressed := not opcode.iscontrol() and self._start.compressed:
                payload = self._inflated(payload, is_last)
            size = len(self._unread) - len(self._decoder.buffer)
            raw = bytes(self._unread[:size])
            del self._unread[:size]
            opcode = opcode if opcode.iscontrol() else self._start.opcode
            yield Fragment(opcode, payload, raw, is_last, is_compressed)

    def _inflated(self, payload: bytes, is_last: bool) -> bytes:
        plain = b""
        if not self._inflater.eof:
            data = payload + _TAIL if is_last else payload
            plain = self._inflater.decompress(data, self._limit + 1)
        if is_last and self._inflater.eof:
            self._inflater = zlib.decompressobj(-zlib.MAX_WBITS)
        return plain


def frame(opcode: Opcode, payload: bytes, *, masked: bool) -> bytes:
    """Returns a whole message as one uncompressed frame. A client's must be masked."""
    first, bit, size = _FINAL | opcode, _MASKED * masked, len(payload)
    if size < 126:
        header = bytes([first, bit | size])
    elif size < 1 << 16:
        header = struct.pack("!BBH", first, bit | 126, size)
    else:
        header = struct.pack("!BBQ", first, bit | 127, size)
    if not masked:
        return header + payload
    key = os.urandom(4)
    return header + key + XorMaskerSimple(key).process(bytearray(payload))
