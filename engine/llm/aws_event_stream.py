"""Splits one of AWS's event streams into frames, and writes them anew.

A frame is its length and that of its headers, a checksum of both, the headers, a payload, and a
checksum of all that.
"""

import binascii
import struct
from collections.abc import Iterator

import orjson

from .decoder import parse
from .framing import BodyFrame, Budget, Framing
from .messages import Json, member, string

_PRELUDE, _CHECKSUM = struct.Struct("!II4x"), struct.Struct("!I")
# The size of a header's value, by its type. Bytes and strings state their own.
_VALUE_SIZES = {0: 0, 1: 0, 2: 1, 3: 2, 4: 4, 5: 8, 8: 8, 9: 16}
_HEADERS_LIMIT = 128 * 1024


class AwsEventStream(Framing):
    """A frame's message is its payload under its type, as AWS's SDKs give it. That of a `chunk` is
    the model's own event within. From a frame that is damaged on, there are no messages."""

    def __init__(self, budget: Budget) -> None:
        super().__init__(budget)
        self._size = _PRELUDE.size
        """That of the prelude, and once that has come, of the whole frame."""
        self._is_damaged = False

    def feed(self, data: bytes) -> Iterator[BodyFrame]:
        at = 0
        while not self._is_damaged and (end := at + self._size - len(self._rest)) <= len(data):
            raw, at = self._ending_in(data[at:end]), end
            size, headers_size = _PRELUDE.unpack_from(raw)
            room = min(size - _PRELUDE.size - _CHECKSUM.size, _HEADERS_LIMIT)
            self._is_damaged = headers_size > room or _checked(raw[: -_CHECKSUM.size]) != raw
            if self._is_damaged:
                yield BodyFrame(raw)
            elif len(raw) < size:
                self._size = size
                self._rest.add(raw)
            else:
                self._size = _PRELUDE.size
                yield _frame(raw)
        if self._is_damaged:
            yield BodyFrame(data[at:])
        else:
            self._rest.add(data[at:])


def _frame(raw: bytes) -> BodyFrame:
    block, body = _split(raw)
    headers, payload = dict(_headers(block)), parse(body) or {}
    if failure := string(headers, ":exception-type", ":error-code"):
        text = string(payload, "message", "Message") or string(headers, ":error-message")
        error = {"type": failure, "message": text}
        return BodyFrame(raw, {"type": "error", "error": error}, _rewrite_error)
    if (kind := string(headers, ":event-type")) != "chunk":
        return BodyFrame(raw, {kind: payload}, _rewrite_event)
    try:
        return BodyFrame(raw, parse(binascii.a2b_base64(string(payload, "bytes"))), _rewrite_chunk)
    except binascii.Error:
        return BodyFrame(raw)


def _split(raw: bytes) -> tuple[bytes, bytes]:
    """Returns a frame's headers and its payload."""
    end = _PRELUDE.size + _PRELUDE.unpack_from(raw)[1]
    return raw[_PRELUDE.size : end], raw[end : -_CHECKSUM.size]


def _headers(block: bytes) -> Iterator[tuple[str, str]]:
    at = 0
    while at < len(block) and (type_at := at + 1 + block[at]) < len(block):
        name, at = block[at + 1 : type_at], type_at + 1
        if (size := _VALUE_SIZES.get(block[type_at])) is None:
            size, at = int.from_bytes(block[at : at + 2]), at + 2
        yield name.decode("latin-1"), block[at : (at := at + size)].decode("latin-1")


def _rewrite_event(raw: bytes, document: bytes) -> bytes:
    message = orjson.loads(document)
    return _with_payload(raw, member(message, next(iter(message))))


def _rewrite_error(raw: bytes, document: bytes) -> bytes:
    return _with_payload(raw, {"message": orjson.loads(document)["error"]["message"]})


def _rewrite_chunk(raw: bytes, document: bytes) -> bytes:
    encoded = binascii.b2a_base64(document, newline=False).decode()
    return _with_payload(raw, orjson.loads(_split(raw)[1]) | {"bytes": encoded})


def _with_payload(raw: bytes, payload: Json) -> bytes:
    block = _split(raw)[0]
    content = block + orjson.dumps(payload)
    prelude = _PRELUDE.pack(_PRELUDE.size + len(content) + _CHECKSUM.size, len(block))
    return _checked(_checked(prelude[: -_CHECKSUM.size]) + content)


def _checked(data: bytes) -> bytes:
    return data + _CHECKSUM.pack(binascii.crc32(data))
