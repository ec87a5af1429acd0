"""Plays timed terminal output through the screen reader and a real recorder's redaction."""

import orjson

from crenel.engine.record.console import ConsoleStream
from crenel.engine.record.redaction.redactor import Redactor
from crenel.engine.screen.reader import ScreenReader


class Session:
    def __init__(self, rows=12, columns=60, secrets=()):
        self.now, self._stored = 0, b""
        self._reader = ScreenReader(rows, columns)
        self._stream = ConsoleStream("stdout", Redactor(secrets))

    def show(self, output, seconds=0.1):
        """Prints as a program does, whose line ends the terminal completes, and then waits."""
        self.feed(output.replace("\n", "\r\n").encode())
        return self.wait_until(self.now + seconds)

    def page(self, lines, seconds=0.1):
        """Repaints every row in place."""
        return self.show(
            "\x1b[H" + "\n".join(f"{line}\x1b[K" for line in lines) + "\x1b[J", seconds
        )

    def feed(self, data):
        self._reader.feed(data, self.now)

    def resize(self, rows, columns):
        self._reader.resize(rows, columns, self.now)

    def wait_until(self, then):
        while (due := self._reader.due) <= then:
            self._reader.wait(due)
        self.now = then
        for each in self._reader.take():
            self._stored += (self._stream.feed if isinstance(each, bytes) else self._stream.screen)(
                each
            )
        return self

    def end(self):
        self._reader.close()
        self.wait_until(self.now)
        self._stored += self._stream.close()
        return self.lines

    @property
    def entries(self):
        return [orjson.loads(line) for line in self._stored.splitlines()]

    @property
    def lines(self):
        """The recorded lines so far, without the blank ones."""
        return [entry["line"] for entry in self.entries if entry["line"]]
