"""Keeps the start of a request's or response's body for the record."""

from collections.abc import Sequence
from contextlib import suppress

from ..record.exchange import CAPTURE_LIMIT, HttpMessage
from ..util.decompress import CODINGS, Decompressor

# Zstandard yields nothing until it has a whole block, which may take 128 KB.
ENCODED_LIMIT = 144 * 1024


class BodyCapture:
    """Keeps the first bytes of a body for the record, while the rest streams past."""

    def __init__(self) -> None:
        self._headers: Sequence[tuple[bytes, bytes]] = ()
        self.coding = b""
        self._kept = bytearray()
        self._limit = CAPTURE_LIMIT
        self.size = 0
        self.whole = False

    def begin(self, headers: Sequence[tuple[bytes, bytes]]) -> None:
        self._headers = headers
        for name, value in headers:
            if name.lower() == b"content-encoding":
                self.coding, self._limit = value.lower(), ENCODED_LIMIT

    def feed(self, data: bytes) -> None:
        if self.size < self._limit:
            self._kept += data[: self._limit - self.size]
        self.size += len(data)

    @property
    def start(self) -> bytes:
        """What is kept of the body, as it was sent."""
        return bytes(self._kept)

    def count(self, data: bytes) -> None:
        """Counts raw bytes without keeping them: redaction could not find the secrets in them."""
        self.size += len(data)

    def withhold(self) -> None:
        """Keeps none of the body."""
        self._kept, self._limit = bytearray(), 0

    def beside(self, body: bytes) -> "BodyCapture":
        """Returns a capture of the same headers with another, whole body."""
        other = BodyCapture()
        other._headers, other.whole = self._headers, True
        other.feed(body)
        return other

    def outline(self) -> HttpMessage:
        """Returns the message without the bytes of its body."""
        return HttpMessage(self._headers, size=self.size, whole=self.whole)

    def message(self) -> HttpMessage:
        head = bytes(self._kept)
        if self.coding in CODINGS and head:
            with suppress(ValueError):  # A body that cannot be decompressed is kept as it was sent.
                head = next(Decompressor(self.coding).pieces(head, CAPTURE_LIMIT + 1))
        cut = len(head) > CAPTURE_LIMIT or self.size > len(self._kept)
        return HttpMessage(self._headers, head[:CAPTURE_LIMIT], self.size, cut, self.whole)
