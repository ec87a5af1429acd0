"""Turns a terminal's output into plain output and, while a program redraws, its screen's text."""

import re
from itertools import chain
from math import inf

from ..record.schema import ScreenText
from .emulator import ERASE_SCROLLBACK, Emulator
from .protocol import NO_PICTURE, ScreenPicture
from .redraws import LONGEST_REDRAW, REDRAW, PlainOutput
from .seen_lines import SeenLines

type ScreenOutput = bytes | ScreenText

# Seconds. A pause this long ends a frame, and output that never pauses is sampled this often.
PAUSE, SAMPLE = 0.01, 0.2
# The scrollback is looked at after this many bytes, so that it never fills.
PIECE = 8192

# These erase the screen or the scrollback, or change screens, so a frame is taken before each.
_WIPE = re.compile(rb"\x1b(?:\[(?:[23]J|\?(?:47|104[79])[hl])|c)")
# These clear the screen, as `clear` and a test runner in watch mode do.
_CLEAR = re.compile(rb"\x1b(?:\[(?:2J|(?:[01](?:;[01])?)?[Hf]\x1b\[0?J)|c)")
# With these a program hands the terminal back.
_RELEASE = re.compile(rb"\x1b\[\?(?:47|104[79]|2004)l")
_CUT_SEQUENCE = re.compile(rb"\x1b(?:\[[0-?]{0,%d})?\Z" % LONGEST_REDRAW)


class ScreenReader:
    """Its methods take the time, from any one clock, and `take` returns their results."""

    def __init__(self, rows: int = 0, columns: int = 0) -> None:
        self._emulator, self._seen = Emulator(rows, columns), SeenLines()
        self._plain: PlainOutput | None = PlainOutput()
        self._readings: list[ScreenOutput] = []
        self._cut = b""
        self._is_changed = False
        self._written_at = self._changed_at = -inf
        self._lines_to_go = 0
        """After this many more plain lines, the redrawing is taken to be over."""

    @property
    def due(self) -> float:
        """Returns when `wait` next has something to do."""
        return self._written_at + SAMPLE if self._is_changed else self._seen.due

    def take(self) -> list[ScreenOutput]:
        readings, self._readings = [*self._readings, *self._seen.take()], []
        return readings

    def feed(self, data: bytes, now: float) -> None:
        if now - self._written_at >= PAUSE or now - self._changed_at >= SAMPLE:
            self._sample(whole_frames=True)
        if not self._is_changed:
            self._seen.settle(now)
            self._changed_at = now
        self._written_at = now
        while data:
            data = self._pass_on(self._plain, data) if self._plain else self._draw(data)

    def wait(self, now: float) -> None:
        """Notes that no output has come until `now`."""
        self._sample()
        self._seen.settle(now)

    def resize(self, rows: int, columns: int, now: float) -> None:
        self.wait(now)
        self._emulator.set_size(rows, columns)
        self._seen.expect_repaint(now)

    def picture(self) -> ScreenPicture | None:
        """Returns what is drawn, or None while the program is in the middle of a frame."""
        if self._plain:
            return NO_PICTURE
        return None if self._emulator.is_mid_frame else self._emulator.picture()

    def close(self) -> None:
        self._sample()
        self._seen.settle()

    def _pass_on(self, plain: PlainOutput, data: bytes) -> bytes:
        """Takes plain output, and returns the rest from the first line that redraws."""
        passed, rest = plain.split(data)
        self._readings += [passed] * bool(passed)
        if rest:
            self._emulator.write(plain.recent)
            self._seen.adopt(*self._emulator.take_frame())
            self._plain, self._lines_to_go = None, self._emulator.rows
            # This tells the record that the unfinished line is now the screen's.
            self._readings.append({"lines": [], "picked": []})
        return rest

    def _draw(self, data: bytes) -> bytes:
        """Emulates output, and returns the rest once the redrawing is over."""
        data, self._cut = self._cut + data, b""
        if cut := _CUT_SEQUENCE.search(data, max(0, len(data) - 2 * LONGEST_REDRAW)):
            data, self._cut = data[: cut.start()], cut[0]
        written = start = 0
        for found in chain(REDRAW.finditer(data), [None]):
            end = found.start() if found else len(data)
            # Until the next redraw, each line end may be where the plain output starts.
            while start := data.find(b"\n", start, end) + 1:
                self._lines_to_go -= 1
                if self._lines_to_go <= 0:
                    self._write(data[written:start])
                    written = start
                    if self._is_over():
                        return self._hand_back(data[start:])
            if not found:
                break
            if (clears := bool(_CLEAR.match(data, end))) or _WIPE.fullmatch(found[0]):
                self._write(data[written:end])
                written = end
                self._before_wipe(found[0], clears)
            start, self._lines_to_go = found.end(), self._emulator.rows
            if _RELEASE.fullmatch(found[0]):
                self._write(data[written:start])
                written, self._lines_to_go = start, 0
                if self._is_over():
                    return self._hand_back(data[start:])
        self._write(data[written:])
        return b""

    def _before_wipe(self, sequence: bytes, clears: bool) -> None:
        """A program that has taken the terminal may clear it to paint the same text again. Any
        other is done with its page, and what it prints next is new even if it reads the same."""
        if sequence != ERASE_SCROLLBACK or self._emulator.scrollback_rows:
            self._sample()
        if not self._emulator.is_taken:
            if clears:
                self._seen.end_page()
        elif b"?" not in sequence:
            self._seen.expect_repaint(self._written_at)
            self._seen.is_cleared |= clears

    def _is_over(self) -> bool:
        if self._emulator.is_held:
            self._lines_to_go = self._emulator.rows
            return False
        return self._emulator.is_at_fresh_line

    def _hand_back(self, rest: bytes) -> bytes:
        self.close()
        self._readings += self._seen.take()
        self._plain, rest, self._cut = PlainOutput(), rest + self._cut, b""
        return rest

    def _write(self, data: bytes) -> None:
        emulator, start = self._emulator, 0
        while start < len(data):
            if emulator.has_long_scrollback:
                start += emulator.finish_sequence(data[start : start + PIECE])
                self._is_changed = True
                self._sample()
            emulator.write(data[start : start + PIECE])
            start, self._is_changed = start + PIECE, True

    def _sample(self, *, whole_frames: bool = False) -> None:
        if self._is_changed and not (whole_frames and self._emulator.is_mid_frame):
            self._seen.update(*self._emulator.take_frame(), self._written_at)
            self._is_changed = False
