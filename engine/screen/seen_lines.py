"""Picks, from the frames of a screen, the lines that a person could read, each line once.

Every frame is aligned with the one before, so a line keeps its identity as it moves. It is picked
once it has stood still for a while, or when it scrolls off or its page is turned. A spinner never
stands still. A line that comes back, as after a resize, is known by its text.
"""

import re
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import groupby
from math import inf

from ..record.schema import ScreenText
from .emulator import Frame

# Seconds for which a line must stand still: longer than the tick of a clock or a counter.
SETTLED = 2
# The same for a line that is being typed, and for a revision of a counter or a status line.
PATIENCE = 30
# Seconds for which a line waits for a restless one above it.
ORDER = 8
# Seconds for which a page must have been shown, for its lines to count as read when it is turned.
GLANCE = 0.5
# A page is turned when half its lines go at once, and more than this many.
PAGE = 8
# This many lines that stay together do not do so by chance.
BLOCK = 3
# Seconds after a resize, a clearing or a scroll back in which known text is taken for a repaint.
REPAINT = 2
# The characters of picked text that are remembered, and the number of erased lines.
MEMORY, ERASED = 1 << 20, 10_000
# Once new lines outnumber the known ones by this many, the screen is not being repainted.
MISSES = 30
# Two states of a status line start or end with this many equal characters.
ALIKE = 10
# Known text shorter than this, in the midst of new text, is known by chance, as `}` is.
CHANCE = 60
# Lines that have left the screen, for redaction to see: more than a private key has.
CONTEXT, CONTEXT_WIDTH = 128, 1024

# Space, and the symbols with which programs draw: boxes, blocks, shapes, dingbats and Braille.
_ORNAMENT = re.compile(r"[\s·•\u2300-\u23ff\u2500-\u27bf\u2800-\u28ff\u2b00-\u2bff]+")
_NUMBERS_AND_SIGNS = re.compile(r"[\W\d_]+")
# What pads a line out to a scroll bar or a border.
_RIGHT_EDGE = " \xa0│┃║█▌▐▏▕░▒▓▀▄"


@dataclass(slots=True)
class _Line:
    text: str
    key: str
    """The text without ornament, which identifies the line."""
    row: int
    after_gap: bool
    since: float = 0
    blink: str = ""
    """Its text before the last change. To go back to that is no change."""
    is_picked: bool = False
    is_revision: bool = False


class SeenLines:
    def __init__(self) -> None:
        self.is_cleared = False
        """Whether the screen has been cleared since the last frame."""
        self._lines: list[_Line] = []
        self._typed: _Line | None = None
        self._is_alternate = False
        self._covered: list[_Line] = []
        """The main screen's lines, while the alternate screen is shown."""
        self._above: deque[str] = deque(maxlen=CONTEXT)
        self._memory = bytearray()
        self._recalled = self._misses = 0
        self._erased: Counter[str] = Counter()
        self._repaints_until = -inf
        self._picked: list[ScreenText] = []

    def take(self) -> list[ScreenText]:
        """Returns what has been picked since the last call."""
        picked, self._picked = self._picked, []
        return picked

    @property
    def due(self) -> float:
        """Returns when `settle` will next have something to pick."""
        return min((due for _, due in self._turns()), default=inf)

    def expect_repaint(self, now: float) -> None:
        self._repaints_until, self._misses = now + REPAINT, 0

    def settle(self, now: float = inf) -> None:
        """Picks the lines that have stood still until `now`; without it, all of them."""
        self._pick([line for line, due in self._turns() if due <= now])

    def end_page(self) -> None:
        """Picks all lines, and forgets them, so that none of the next page passes for a repaint."""
        self.settle()
        self._above.extend(line.text[-CONTEXT_WIDTH:] for line in self._lines)
        self._lines, self._repaints_until = [], -inf
        self._erased.clear()

    def adopt(self, frame: Frame, forgotten: bool) -> None:
        """Takes a frame whose lines are all in the record already."""
        self._lines = _lines_of(frame)
        for line in self._lines:
            line.is_picked = True
            self._remember(line)
        self._leave(frame.scrolled if forgotten else 0)

    def update(self, frame: Frame, forgotten: bool, now: float) -> None:
        """Takes the next frame. If its scrolled lines are `forgotten`, no later one has them."""
        if frame.is_alternate != self._is_alternate:
            self._switch_screens(now)
        old, new = self._lines, _lines_of(frame)
        keys = [line.key for line in old], [line.key for line in new]
        changes = SequenceMatcher(None, *keys, autojunk=False).get_opcodes()
        blocks = [it for it in changes if it[0] == "equal" and it[2] - it[1] >= BLOCK]
        moves = ((old[start].row, new[first].row) for _, start, _, first, _ in blocks)
        move = next((rows for rows in moves if rows[0] != rows[1]), None)
        gone = [it for tag, start, end, _, _ in changes if tag != "equal" for it in old[start:end]]
        if gone:
            self._part_with(gone, move if move and frame.is_alternate else (0, 0), now)
        self._lines, self.is_cleared = new, False
        fresh = _carry_over(old, new, changes, now)
        _mark_status_lines(gone, [new[at] for at in fresh if at >= len(new) - BLOCK], frame)
        self._recognise(fresh, blocks[0][3] if blocks else 0, now)
        is_at_end = frame.after_cursor is not None and not _key_of(frame.after_cursor)
        self._typed = next((it for it in new if it.row == frame.cursor_line and is_at_end), None)
        self._pick([line for line in new if line.row < frame.scrolled])
        self._leave(frame.scrolled if forgotten else 0)

    def _part_with(self, gone: list[_Line], move: tuple[int, int], now: float) -> None:
        """Picks those that were read of the lines that are gone, and remembers the picked ones.

        On the alternate screen nothing scrolls off, but a block moves from one row to another. If
        it moves up, the lines whose place it takes count as scrolled off.
        """
        pushed, is_scrolled_back = range(move[1], move[0]), move[1] > move[0]
        erased = [line for line in gone if line.row not in pushed]
        if self.is_cleared and len(erased) > len(self._lines) // 2:
            self._pick([line for line in self._lines if not line.is_revision])
        if is_scrolled_back or len(erased) > max(PAGE, len(self._lines) // 2):
            self._pick([line for line in self._lines if line.since + GLANCE <= now])
            self.expect_repaint(now)
        self._pick([line for line in gone if line.row in pushed or self._due(line) <= now])
        self._above.extend(line.text[-CONTEXT_WIDTH:] for line in gone if line.row in pushed)
        self._erased.update(line.key for line in erased if line.is_picked)
        if len(self._erased) > ERASED:
            self._erased = Counter(dict(list(self._erased.items())[-ERASED // 2 :]))

    def _due(self, line: _Line) -> float:
        return line.since + (PATIENCE if line.is_revision or line is self._typed else SETTLED)

    def _turns(self) -> Iterator[tuple[_Line, float]]:
        """Yields the lines not yet picked, and when each is due. To keep their order, a line
        waits a while for those above it."""
        above = -inf
        for line in self._lines:
            if not line.is_picked:
                due = self._due(line)
                yield line, min(max(due, above), due + ORDER)
                if not line.is_revision and line is not self._typed:
                    above = max(above, due)

    def _switch_screens(self, now: float) -> None:
        self.settle()
        if self._is_alternate:
            self._lines, self._covered = self._covered, []
            self.expect_repaint(now)  # Some programs print their screen again as they leave it.
        else:
            self._lines, self._covered = [], self._lines
        self._is_alternate = not self._is_alternate

    def _recognise(self, fresh: set[int], top: int, now: float) -> None:
        """Marks the fresh lines that were picked before, and have only been drawn again. The lines
        before the index `top` lie above all that has stayed, so they may have scrolled back."""
        lines = self._lines
        just_left = set(map(_key_of, self._above)) if min(fresh, default=top) < top else ()

        def is_known(at: int) -> bool:
            key = lines[at].key
            return at in fresh and (
                key in self._erased
                or (at < top and key in just_left)
                or (now <= self._repaints_until and self._recalls(key))
            )

        for known, places in groupby(range(len(lines)), is_known):
            run = list(places)
            is_amid_new = run[0] - 1 in fresh and run[-1] + 1 in fresh
            if known and not (is_amid_new and sum(len(lines[at].key) for at in run) < CHANCE):
                for line in (lines[at] for at in run):
                    line.is_picked = True
                    if (left := self._erased.pop(line.key, 0) - 1) > 0:
                        self._erased[line.key] = left

    def _recalls(self, key: str) -> bool:
        """Returns whether the text was picked before, perhaps wrapped otherwise. A repaint keeps
        the order, so the search starts at the last find. A flood of new text ends the repaint."""
        text = key.encode()
        if (at := self._memory.find(text, self._recalled)) < 0:
            at = self._memory.find(text, 0, self._recalled + len(text))
        self._recalled = self._recalled if at < 0 else at
        self._misses = self._misses + 1 if at < 0 else max(0, self._misses - 1)
        if self._misses > MISSES:
            self._repaints_until = -inf
        return at >= 0

    def _pick(self, lines: list[_Line]) -> None:
        rows = {line.row for line in lines if not line.is_picked}
        if not rows:
            return
        # A bar that was complete before the text below it came is recorded before that text.
        last = max(lines, key=lambda line: line.row)
        rows.update(
            it.row
            for it in self._lines
            if it.is_revision and not it.is_picked and it.row < last.row and it.since <= last.since
        )
        texts, picked = list(self._above), list[int]()
        for line in self._lines:
            if line.after_gap:
                picked += [len(texts)] * (line.row in rows)
                texts.append("")
            if line.row in rows:
                line.is_picked = True
                self._remember(line)
                picked.append(len(texts))
            texts.append(line.text)
        self._picked.append({"lines": texts, "picked": picked})

    def _remember(self, line: _Line) -> None:
        self._memory += line.key.encode()
        del self._memory[:-MEMORY]

    def _leave(self, rows: int) -> None:
        """Lets go of the lines in the first rows."""
        self._above.extend(line.text[-CONTEXT_WIDTH:] for line in self._lines if line.row < rows)
        self._lines = [line for line in self._lines if line.row >= rows]


def _key_of(text: str) -> str:
    return _ORNAMENT.sub("", text)


def _lines_of(frame: Frame) -> list[_Line]:
    """Returns the lines that say something. A blank line or a rule is only a gap between them."""
    lines: list[_Line] = []
    for row, text in enumerate(frame.lines):
        if key := _key_of(text):
            after_gap = row > (lines[-1].row + 1 if lines else 0)
            lines.append(_Line(text.rstrip(_RIGHT_EDGE), key, row, after_gap))
    return lines


def _carry_over(
    old: list[_Line],
    new: list[_Line],
    changes: Sequence[tuple[str, int, int, int, int]],
    now: float,
) -> set[int]:
    """Gives the new lines the state of the old ones, and returns the indexes of the fresh lines."""
    fresh = set[int]()
    for change, start, end, first, last in changes:
        if change == "equal":
            for before, line in zip(old[start:end], new[first:last], strict=True):
                is_same = line.text in (before.text, before.blink)
                line.since = before.since if is_same else now
                line.blink = before.blink if line.text == before.text else before.text
                line.is_picked, line.is_revision = before.is_picked, before.is_revision
            continue
        revised = {_words(it) for it in old[start:end] if it.is_picked or it.is_revision}
        for at in range(first, last):
            new[at].since, new[at].is_revision = now, _words(new[at]) in revised
            fresh.add(at)
    for at in fresh:
        # The mark of a list's next item stays at the end of a growing text, as if it stood still.
        if at + 1 < len(new) and not _words(new[at + 1]):
            new[at + 1].since = now
    return fresh


def _mark_status_lines(gone: list[_Line], last: list[_Line], frame: Frame) -> None:
    """Takes a last line for a revision if it is below the cursor, and like one that is gone."""
    before = [line.key for line in gone[-BLOCK:] if line.is_picked or line.is_revision]
    for line in last:
        if line.row > frame.cursor_line:
            start, end = line.key[:ALIKE], line.key[-ALIKE:]
            line.is_revision |= any(key.startswith(start) or key.endswith(end) for key in before)


def _words(line: _Line) -> str:
    return _NUMBERS_AND_SIGNS.sub("", line.key)
