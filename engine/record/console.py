"""Turns a stream's raw output into redacted lines of `logs.jsonl`, a block at a time."""

import codecs
import re
import time

import orjson

from ..util.clock import timestamp
from .redaction.redactor import Redactor, mask
from .redaction.secret_forms import encode
from .redaction.secret_patterns import KEY_BEGIN, KEY_END, Extent, has_clue
from .schema import LINE_LIMIT, ScreenText, Stream

# How far redaction sees past a cut, on either side: more than the longest token or private key.
_OVERLAP = 16 * 1024
_NAMING_LINE = 200
# What may be the first half of a line end or of a colour.
_CUT_CONTROL = re.compile(rb"(?:\r{1,2}|\x1b(?:\[[0-?]{0,64})?)\Z")


class ConsoleStream:
    def __init__(self, stream: Stream, redactor: Redactor, zone: str | None = None) -> None:
        self.lines = 0
        self.since: float | None = None
        """When output came that is still without a line end, on the monotonic clock."""
        self._interrupted = False
        self._fields = f'"stream":"{stream}"' + f',"zone":"{zone}"' * bool(zone)
        self._redactor = redactor
        self._pending = bytearray()
        # Output that is already recorded, but may hold the start of a secret that goes on.
        self._context = b""

    def feed(self, data: bytes) -> bytes:
        """Returns JSONL for the lines that `data`, at most `LINE_LIMIT` bytes, completes."""
        first, last = data.find(b"\n"), data.rfind(b"\n")
        if first >= 0 or self.since is None:
            self.since = None if data.endswith(b"\n") else time.monotonic()
        if first < 0:
            self._pending += data
            return self._overflow(LINE_LIMIT + _OVERLAP)
        self._pending += data[:first]
        return self._finish_line(data[first : last + 1], rest=data[last + 1 :])

    def interrupt(self) -> bytes:
        """Returns JSONL for the unfinished line, less an end that more output could change."""
        self.since = None
        settled = self._redactor.settled(self._context + self._pending) - len(self._context)
        whole = _CUT_CONTROL.sub(b"", self._pending[: min(max(0, settled), LINE_LIMIT)])
        _, size = codecs.utf_8_decode(whole, "replace", False)
        self._interrupted |= bool(size)
        return self._piece(size) if size else b""

    def close(self) -> bytes:
        """Returns the JSONL for a last line that has no line end."""
        return self._finish_line(b"\n", rest=b"") if self._pending else b""

    def screen(self, text: ScreenText) -> bytes:
        """Returns JSONL for lines that were read off the screen, as is any unfinished line."""
        self._pending, self._context, self._interrupted, self.since = bytearray(), b"", False, None
        if not text["picked"]:
            return b""
        from .redaction.wrapped_lines import redact_rows  # Most runs start without it.

        # Plain output may follow, and go on with a secret that began on the screen.
        shown = encode("\n".join([*text["lines"], ""]))
        self._context = _unfinished_key(shown) or _naming_line(shown)
        rows = redact_rows(text["lines"], text["picked"], self._redactor)
        pieces: list[bytes] = []
        for row in map(bytearray, rows):
            while len(row) > LINE_LIMIT:
                pieces.append(bytes(row[: (size := _character_start(row, LINE_LIMIT))]))
                del row[:size]
            pieces.append(bytes(row))
        return self._encode(b"\n".join(pieces), b',"screen":true}\n')

    def _finish_line(self, lines: bytes, rest: bytes) -> bytes:
        # A terminal adds one CR to a line end, which may have had one already.
        self._pending = self._pending.removesuffix(b"\r").removesuffix(b"\r")
        pieces = self._overflow(LINE_LIMIT)
        if b"\r" in lines:
            lines = lines.replace(b"\r\n", b"\n").replace(b"\r\n", b"\n")
        data = b"".join((self._context, self._pending, lines))
        clean = mask(data, self._redactor.find(data), len(self._context), len(data) - 1)
        only_its_end_is_new = self._interrupted and not self._pending
        self._pending, self._context = bytearray(rest), _unfinished_key(data) or _naming_line(data)
        self._interrupted = False
        if only_its_end_is_new:
            _, more, clean = clean.partition(b"\n")
            return self._encode(clean) if more else b""
        return pieces + self._encode(clean)

    def _overflow(self, allowed: int) -> bytes:
        """Returns JSONL for pieces of a long line, until at most `allowed` bytes wait."""
        pieces = b""
        while len(self._pending) > allowed:
            pieces += self._piece(_character_start(self._pending, LINE_LIMIT))
        return pieces

    def _piece(self, size: int) -> bytes:
        """Removes the first `size` bytes of the unfinished line, and returns their JSONL."""
        data = self._context + self._pending
        found, cut = self._redactor.find(data), len(self._context) + size
        piece = self._encode(mask(data, found, len(self._context), cut))
        self._context = _before_cut(data, found, cut)
        del self._pending[:size]
        return piece

    def _encode(self, text: bytes, tail: bytes = b"}\n") -> bytes:
        """Encodes all lines in one call: indented JSON has raw line ends only between items."""
        head = f'{{"timestamp":"{timestamp()}",{self._fields},"line":'.encode()
        lines = text.decode(errors="replace").split("\n")
        self.lines += len(lines)
        items = orjson.dumps(lines, option=orjson.OPT_INDENT_2)[len(b"[\n  ") : -len(b"\n]")]
        return b"".join((head, items.replace(b",\n  ", tail + head), tail))


def _character_start(data: bytearray, at: int) -> int:
    """Returns `at`, moved back over UTF-8's continuation bytes."""
    return next((index for index in range(at, at - 4, -1) if data[index] >> 6 != 0b10), at)


def _unfinished_key(data: bytes) -> bytes:
    begin = data.rfind(KEY_BEGIN, max(0, len(data) - _OVERLAP))
    return data[begin:] if begin >= 0 and data.find(KEY_END, begin) < 0 else b""


def _naming_line(data: bytes) -> bytes:
    """Returns the end of the last line, if it may name a value that is on the next."""
    tail = data[-_NAMING_LINE:]
    line = tail[tail.rfind(b"\n", 0, -1) + 1 :]
    return line if has_clue(line) or b"login " in line else b""


def _before_cut(data: bytes, found: list[Extent], cut: int) -> bytes:
    """Returns the bytes before a cut; of a secret longer than the overlap, its name and start."""
    half = _OVERLAP // 2
    for first, last in found:
        if first < cut - half and last >= cut and last - first > _OVERLAP:
            return data[max(0, first - half) : first + half]
    return data[max(0, cut - _OVERLAP) : cut]
