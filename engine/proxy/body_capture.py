"""Keeps the first bytes of a body for the record, while the rest streams past."""

from collections.abc import Sequence
from contextlib import suppress

from ..record.exchange import CAPTURE_LIMIT, HttpMessage
from ..util.decompress import CODINGS, Decompressor

# Zstandard yields nothing until it has a whole block, which may take 128 KB.
ENCODED_LIMIT = 144 * 1024


class BodyCapture:
    def __init__(self) -> None:
        self._headers: Sequence[tuple[bytes, bytes]] = ()
        self._encoding = b""
        self._kept = bytearray()
        self._limit = CAPTURE_LIMIT
        self.size = 0

    def begin(self, headers: Sequence[tuple[bytes, bytes]]) -> None:
        self._headers = headers
        for name, value in headers:
            if name.lower() == b"content-encoding":
                self._encoding, self._limit = value.lower(), ENCODED_LIMIT

    def feed(self, data: bytes) -> None:
        if self.size < self._limit:
            self._kept += data[: self._limit - self.size]
        self.size += len(data)

    def count(self, data: bytes) -> None:
        """Counts raw bytes without keeping them: redaction could not find the secrets in them."""
        self.size += len(data)

    def message(self) -> HttpMessage:
        head = bytes(self._kept)
        if self._encoding and head:
            head = _decompress(self._encoding, head, CAPTURE_LIMIT + 1)
        cut = len(head) > CAPTURE_LIMIT or self.size > len(self._kept)
        return HttpMessage(self._headers, head[:CAPTURE_LIMIT], self.size, cut)


def _decompress(encoding: bytes, data: bytes, limit: int) -> bytes:
    """Decompresses about `limit` bytes at most. Data that cannot be is returned as it was sent."""
    if encoding in CODINGS:
        with suppress(ValueError):
            return next(Decompressor(encoding).pieces(data, limit))
    return data
