"""Undoes a content coding in pieces of a bounded size, however far the input expands."""

import sys
import zlib
from collections.abc import Callable, Iterator
from typing import Any

import brotli  # pyright: ignore[reportMissingTypeStubs]

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

# The largest window that HTTP allows Zstandard, 8 MB (RFC 9659).
_ZSTD_OPTIONS: dict[int, int] = {zstd.DecompressionParameter.window_log_max: 23}
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS
_GZIP_START = 0x1F

DAMAGE: tuple[type[Exception], ...] = (zlib.error, brotli.error, zstd.ZstdError)  # pyright: ignore


class Zlib:
    """Gives zlib the interface of Zstandard's decompressor, which keeps its unread input itself."""

    def __init__(self, window: int = _GZIP_OR_ZLIB) -> None:
        self._state = zlib.decompressobj(window)
        self.eof, self.unused_data = False, b""

    def decompress(self, data: bytes, limit: int) -> bytes:
        piece = self._state.decompress(self._state.unconsumed_tail + data, limit)
        self.eof, self.unused_data = self._state.eof, self._state.unused_data
        return piece


class _Deflate(Zlib):
    """Reads the coding `deflate`, which some programs write without zlib's header."""

    _is_new = True

    def decompress(self, data: bytes, limit: int) -> bytes:
        if self._is_new and data:
            self._is_new = False
            if data[0] & 0x0F != zlib.DEFLATED and data[0] != _GZIP_START:
                self._state = zlib.decompressobj(-zlib.MAX_WBITS)
        return super().decompress(data, limit)


class _Brotli:
    def __init__(self) -> None:
        self._state: Any = brotli.Decompressor()  # pyright: ignore
        self.eof, self.unused_data = False, b""

    def decompress(self, data: bytes, limit: int) -> bytes:
        piece = self._state.process(data, output_buffer_limit=limit)
        self.eof = self._state.is_finished()
        return piece


CODINGS: dict[bytes, Callable[[], Zlib | _Brotli | zstd.ZstdDecompressor]] = {
    **dict.fromkeys((b"gzip", b"x-gzip"), Zlib),
    b"deflate": _Deflate,
    b"br": _Brotli,
    b"zstd": lambda: zstd.ZstdDecompressor(options=_ZSTD_OPTIONS),
}


class Decompressor:
    def __init__(self, coding: bytes) -> None:
        """`coding` is one of `CODINGS`."""
        self._make = CODINGS[coding]
        self._state = self._make()
        self.whole = True
        """Whether the input may end here."""

    def pieces(self, data: bytes, limit: int) -> Iterator[bytes]:
        """Yields the output in pieces of at most about `limit` bytes. Damage raises ValueError."""
        piece = b""
        while data or (piece and not self.whole):
            try:
                piece, data = self._state.decompress(data, limit), b""
            except DAMAGE:
                raise ValueError("its compressed body is damaged") from None
            self.whole = self._state.eof
            if self.whole:  # Another member may follow.
                data, self._state = self._state.unused_data, self._make()
            yield piece
