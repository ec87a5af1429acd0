"""Holds the two streams of one sandbox on their way to `logs.jsonl`."""

import time
from collections import deque
from collections.abc import Callable

import orjson

from .console import ConsoleStream
from .redaction.redactor import Redactor
from .schema import LINE_LIMIT, ScreenText, Stream

# How many lines are kept to show why a zone has ended.
LAST_LINES = 15


class ConsoleOutput:
    def __init__(
        self, redactor: Redactor, zone: str | None, write: Callable[[bytes], None]
    ) -> None:
        self._streams = {name: ConsoleStream(name, redactor, zone) for name in ("stdout", "stderr")}
        self._write = write
        self._last_blocks: deque[bytes] = deque(maxlen=LAST_LINES if zone else 0)

    @property
    def lines(self) -> int:
        return sum(stream.lines for stream in self._streams.values())

    def feed(self, stream: Stream, data: bytes) -> None:
        for start in range(0, len(data), LINE_LIMIT):
            self._add(self._streams[stream].feed(data[start : start + LINE_LIMIT]))

    def screen(self, stream: Stream, text: ScreenText) -> None:
        self._add(self._streams[stream].screen(text))

    def record_unfinished(self, patience: float) -> bool:
        """Records lines that have waited this many seconds. Returns whether a newer one waits."""
        for stream in self._streams.values():
            if stream.since is not None and time.monotonic() - stream.since >= patience:
                self._add(stream.interrupt())
        return any(stream.since is not None for stream in self._streams.values())

    def last_lines(self) -> list[str]:
        self.record_unfinished(0)
        entries = b"".join(self._last_blocks).splitlines()[-LAST_LINES:]
        return [orjson.loads(entry)["line"] for entry in entries]

    def close(self) -> None:
        for stream in self._streams.values():
            self._add(stream.close())

    def _add(self, block: bytes) -> None:
        if block:
            self._last_blocks.append(block)
            self._write(block)
