"""Extracts the JSON messages from one direction of a WebSocket, compressed (RFC 7692) or not."""

import zlib
from collections.abc import Iterator

from wsproto.extensions import Extension
from wsproto.frame_protocol import FrameDecoder, FrameProtocol, Opcode, RsvBits

from .buffer import MESSAGE_LIMIT, Budget, Json, MessageBuffer, parse

# What the sender removes from the end of each compressed message.
_TAIL = b"\x00\x00\xff\xff"


class _CompressedBit(Extension):
    """Notes whether a message is compressed. wsproto's own extension inflates without a limit."""

    name = "permessage-deflate"
    compressed = False

    def offer(self) -> bool:
        return False

    def frame_inbound_header(
        self, proto: FrameDecoder | FrameProtocol, opcode: Opcode, rsv: RsvBits, payload_length: int
    ) -> RsvBits:
        if opcode in (Opcode.TEXT, Opcode.BINARY):
            self.compressed = rsv.rsv1
        return RsvBits(True, False, False)


class WebSocketDecoder:
    """Decodes frames to messages. It keeps one deflate window of the largest size, which reads
    whatever parameters the two sides agreed on."""

    def __init__(self, budget: Budget, *, from_server: bool) -> None:
        self._bit = _CompressedBit()
        self._decoder = FrameDecoder(client=from_server, extensions=[self._bit])
        self._inflater = zlib.decompressobj(-zlib.MAX_WBITS)
        self._message = MessageBuffer(budget)

    def feed(self, data: bytes) -> Iterator[Json]:
        self._decoder.receive_bytes(data)
        while frame := self._decoder.process_buffer():
            if frame.opcode.iscontrol():
                continue
            assert not isinstance(frame.payload, str | tuple)
            last = frame.frame_finished and frame.message_finished
            self._message.add(self._plain(bytes(frame.payload), last))
            if last and (message := parse(self._message.take())):
                yield message

    def release(self) -> None:
        self._message.take()

    def _plain(self, payload: bytes, last: bool) -> bytes:
        if not self._bit.compressed:
            return payload
        plain = b""
        if not self._inflater.eof:  # One byte over the limit is enough for the buffer to refuse.
            data = payload + _TAIL if last else payload
            plain = self._inflater.decompress(data, MESSAGE_LIMIT + 1)
        if last and self._inflater.eof:
            self._inflater = zlib.decompressobj(-zlib.MAX_WBITS)
        return plain
