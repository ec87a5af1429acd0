"""Unpacks the compressed data that a stream of bytes holds, wherever in it that begins."""

import binascii
import bz2
import lzma
import string
import struct
import zlib
from collections.abc import Callable, Generator, Iterator
from typing import Protocol
from urllib.parse import unquote_to_bytes

from ahocorasick_rs import BytesAhoCorasick, MatchKind

from ...record.redaction.known_secrets import LINE_END
from ...util.decompress import CODINGS, DAMAGE, Zlib
from ...util.patterns import lazy_pattern

# The most input that a decompressor takes in before it yields anything: a block of bzip2.
LAG = 1 << 20
# What may be unpacked: this much, and so many bytes more for each byte of input.
ALLOWANCE, GROWTH = 16 << 20, 64
# Is given in place of a content coding, for a stream in which zlib data may start anywhere.
ZLIB_WITHIN = b"zlib within"
# Setting a decompressor up counts as this much output.
_ATTEMPT = 8 * 1024
_INPUT_STEP, _OUTPUT_STEP = 16 * 1024, 256 * 1024
_XZ_MEMORY = 128 << 20

_ZIP_HEADER = struct.Struct("<8xH16xHH")
_DEFLATED = 8
_DIGITS = f"{string.ascii_letters}{string.digits}+/-_".encode()
_BASE64 = lazy_pattern(rb"(?:[\w+/-]++|\\/|%%2[BbFf]|%b)*+" % LINE_END)
_NO_DIGITS = lazy_pattern(rb"%b|\\" % LINE_END)
_CUT_ESCAPE = lazy_pattern(rb"\r?|(?:\\{1,2}r)?\\{0,2}|(?:%0[Dd])?%?[02]?")
_STANDARD = bytes.maketrans(b"-_", b"+/")


class Unpacker(Protocol):
    @property
    def eof(self) -> bool: ...

    @property
    def unused_data(self) -> bytes: ...

    def decompress(self, data: bytes, limit: int, /) -> bytes: ...


class _ZipEntry(Zlib):
    """Reads one entry of a zip file from its local header on. A stored one needs no unpacking."""

    def __init__(self) -> None:
        super().__init__(-zlib.MAX_WBITS)
        self._header: bytes | None = b""

    def decompress(self, data: bytes, limit: int) -> bytes:
        if self._header is not None:
            header = self._header = self._header + data
            if len(header) < _ZIP_HEADER.size:
                return b""
            method, *lengths = _ZIP_HEADER.unpack_from(header)
            if method != _DEFLATED:
                raise ValueError
            if len(header) < (size := _ZIP_HEADER.size + sum(lengths)):
                return b""
            data, self._header = header[size:], None
        return super().decompress(data, limit)


class _Base64:
    """Decodes base64, also wrapped or escaped, up to the first byte that cannot belong to it."""

    def __init__(self) -> None:
        self.eof, self.unused_data, self._digits = False, b"", b""

    def decompress(self, data: bytes, _limit: int) -> bytes:
        data, self.unused_data = self.unused_data + data, b""
        if data.translate(None, _DIGITS):  # Most base64 is digits alone, and the patterns are slow.
            run = _BASE64.match(data)
            assert run
            self.unused_data = data[run.end() :]
            self.eof = not _CUT_ESCAPE.fullmatch(self.unused_data)
            data = unquote_to_bytes(_NO_DIGITS.sub(b"", run[0]))
        digits = self._digits + data.translate(_STANDARD)
        whole = len(digits) & ~3
        self._digits = digits[whole:]
        return binascii.a2b_base64(digits[:whole])


_BY_SIGNATURE: dict[bytes, Callable[[], Unpacker]] = {
    b"\x1f\x8b\x08": CODINGS[b"gzip"],
    b"\x28\xb5\x2f\xfd": CODINGS[b"zstd"],
    b"PK\x03\x04": _ZipEntry,
    b"\xfd7zXZ\0": lambda: lzma.LZMADecompressor(memlimit=_XZ_MEMORY),
    b"BZh": bz2.BZ2Decompressor,
    # The same in base64, as a package is published or a file is put into JSON.
    **dict.fromkeys((b"H4sI", b"KLUv", b"UEsDB", b"Td6WFo"), _Base64),
    **dict.fromkeys((b"QlpoM", b"QlpoN", b"QlpoO"), _Base64),
}
# Two bytes are too few to look for anywhere but at the start, except under `ZLIB_WITHIN`.
_ZLIB_STARTS = (b"\x78\x01", b"\x78\x5e", b"\x78\x9c", b"\x78\xda")
_UNPACKERS = [*_BY_SIGNATURE.values(), *(Zlib for _ in _ZLIB_STARTS)]
_SIGNATURES = BytesAhoCorasick([*_BY_SIGNATURE], MatchKind.LeftmostFirst)
_WITH_ZLIB = BytesAhoCorasick([*_BY_SIGNATURE, *_ZLIB_STARTS], MatchKind.LeftmostFirst)
_SIGNATURE_SIZE = max(map(len, _BY_SIGNATURE))


class Allowance:
    """Bounds the work of unpacking one body, at all depths together."""

    left = ALLOWANCE


class Archives:
    def __init__(self, allowance: Allowance, coding: bytes = b"") -> None:
        """`coding` is the stream's content coding, if it has one."""
        self._allowance = allowance
        self._open: Unpacker | None = CODINGS[coding]() if coding in CODINGS else None
        self._find = (_WITH_ZLIB if coding == ZLIB_WITHIN else _SIGNATURES).find_matches_as_indexes
        self._is_new = True
        self._carried = b""

    @property
    def is_open(self) -> bool:
        """Whether some of the latest `LAG` bytes may hold content that is still to be yielded."""
        return self._open is not None

    def feed(self, data: bytes) -> Iterator[bytes]:
        """Yields the content of each archive that the stream has come to."""
        if self._is_new and not self._open and data.startswith(_ZLIB_STARTS):
            self._open = Zlib()
        seam = self._carried + data[:_SIGNATURE_SIZE]
        if len(data) < _SIGNATURE_SIZE or self._find(seam):
            data = self._carried + data
        self._is_new, at = False, 0
        if self._open:
            at = yield from self._unpack(data, 0)
        for kind, start, _ in self._find(data) if at < len(data) else ():
            if start >= at and self._allowance.left > 0:
                self._allowance.left -= _ATTEMPT
                self._open = _UNPACKERS[kind]()
                at = yield from self._unpack(data, start)
        self._carried = data[max(at, len(data) - _SIGNATURE_SIZE + 1) :]

    def _unpack(self, data: bytes, start: int) -> Generator[bytes, None, int]:
        """Feeds the open archive from an offset, and returns where to look for the next."""
        unpacker = self._open
        assert unpacker
        for at in range(start, len(data), _INPUT_STEP):
            step = data[at : at + _INPUT_STEP]
            end = at + len(step)
            try:
                while not unpacker.eof and (piece := unpacker.decompress(step, _OUTPUT_STEP)):
                    self._allowance.left -= len(piece)
                    yield piece
                    if self._allowance.left <= 0:
                        raise ValueError
                    step = b""
            except (*DAMAGE, ValueError, OSError, lzma.LZMAError):
                self._open = None
                return start
            if unpacker.eof:
                self._open = None
                return max(end - len(unpacker.unused_data), 0)
        return len(data)
