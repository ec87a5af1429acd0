"""Gives the text of an emulated terminal, as lines. Ghostty's library does the emulation."""

# pyghostty has no type annotations.
# pyright: basic

import re
from bisect import bisect_left
from dataclasses import dataclass
from functools import partial
from typing import Any, cast

from pyghostty import Terminal, ffi, lib
from pyghostty.core import init_sized, read_buf

from .protocol import ScreenPicture
from .redraws import HOLDING_MODES

# A terminal that tells no size gets the usual one, and a larger one than this is cut.
_USUAL, _LARGEST = (24, 80), (500, 1000)
# A caller takes a frame before this many rows can have scrolled off.
SCROLLBACK = 20_000
# Past this many rows a frame is due, and a line that is still being written is cut.
_LONG_SCROLLBACK = 500
# The columns of the narrowest side bar, and the rows of the lowest.
_NARROWEST = 10
ERASE_SCROLLBACK = b"\x1b[3J"
# The rows and columns of the largest picture, and the characters of one row with its styles.
_PICTURED, _ROW_LIMIT = (100, 400), 4000
# The library puts its palette before the text.
_CONTROL_STRING = re.compile(r"\x1b\][^\x1b]*\x1b\\")


@dataclass(frozen=True, slots=True)
class Frame:
    """Holds a terminal's text. A line that the terminal wrapped is one line."""

    lines: list[str]
    scrolled: int = 0
    """How many of the lines have scrolled off the top, and can change no more."""
    cursor_line: int = 0
    """The line on which the cursor stands, or the last one above it that is not blank."""
    after_cursor: str | None = None
    """What lies to the cursor's right, unless its whole row is blank."""
    is_alternate: bool = False


class Emulator(Terminal):
    def __init__(self, rows: int, columns: int) -> None:
        super().__init__(scrollback=SCROLLBACK)
        self._selection: Any = init_sized("GhosttySelection")
        self.set_size(rows, columns)
        # No limit in bytes on the scrollback, and no room for pictures.
        self._set("SCROLLBACK_MAX_BYTES", ffi.NULL)
        self._set("KITTY_IMAGE_STORAGE_LIMIT", ffi.new("uint64_t*", 0))

    def set_size(self, rows: int, columns: int) -> None:
        self.resize(min(columns or _USUAL[1], _LARGEST[1]), min(rows or _USUAL[0], _LARGEST[0]))

    @property
    def rows(self) -> int:
        return self.get("rows")

    @property
    def columns(self) -> int:
        return self.get("cols")

    def write(self, data: bytes) -> None:
        self.feed(data)

    def finish_sequence(self, data: bytes) -> int:
        """Writes as much as ends a sequence or a character that has begun, and returns its size."""
        size = self.feed_until_ground(data)
        return len(data) if size is None else size

    @property
    def is_alternate(self) -> bool:
        return bool(self.get("active_screen", "int"))

    @property
    def is_mid_frame(self) -> bool:
        return self.mode(2026)

    @property
    def scrollback_rows(self) -> int:
        return self.get("scrollback_rows", "size_t")

    @property
    def has_long_scrollback(self) -> bool:
        return self.scrollback_rows > _LONG_SCROLLBACK

    @property
    def is_taken(self) -> bool:
        """Returns whether a program has the terminal to itself, as an editor or an agent has."""
        return self.is_alternate or any(map(self.mode, HOLDING_MODES))

    @property
    def is_held(self) -> bool:
        """Returns whether the terminal's modes show that a program is drawing on it."""
        return self.is_taken or not self.get("cursor_visible", "bool")

    @property
    def is_at_fresh_line(self) -> bool:
        """Returns whether the cursor is in the first column, with nothing beside or below it."""
        x, y = self.cursor
        if x or not self._is_between_sequences:
            return False
        return not self._text((0, y), (self.columns - 1, self.rows - 1)).strip()

    def take_frame(self) -> tuple[Frame, bool]:
        """Returns the text, and whether the lines that had scrolled off are now forgotten."""
        if self.is_alternate and (edge := self._side_bar_edge()):
            return self._side_by_side(edge), False
        above, right = self.scrollback_rows, self.columns - 1

        def lines_to(row: int) -> list[str]:
            return self._text((0, 0), (right, row), "screen").split("\n")

        lines = lines_to(above + self.rows - 1)
        gone = lines_to(above - 1) if above else []
        x, y = self.cursor
        cursor_line = len(lines_to(above + y)) - 1
        after_cursor = self._text((x, y), (right, y)) if self._text((0, y), (right, y)) else None
        scrolled, forgets = len(gone), bool(above) and self._is_between_sequences
        # The last line that has scrolled off may go on in the screen's first row.
        whole = "".join(lines[scrolled - 1 : scrolled]) if gone else ""
        if gone and (rest := whole[len(gone[-1]) :]).strip():
            if forgets := forgets and above > _LONG_SCROLLBACK:
                lines[scrolled - 1 : scrolled] = gone[-1], rest
                cursor_line += 1
            else:
                scrolled -= 1
        frame = Frame(lines, scrolled, cursor_line, after_cursor, self.is_alternate)
        if forgets:
            self.feed(ERASE_SCROLLBACK)
        return frame, forgets

    def picture(self) -> ScreenPicture:
        """Returns the screen's rows with their styles. Of a huge screen it is the bottom left."""
        top, columns = max(0, self.rows - _PICTURED[0]), min(self.columns, _PICTURED[1])
        options: Any = init_sized("GhosttyTerminalSelectionFormatOptions")
        library, handle = cast(Any, lib), cast(Any, self._t)[0]
        options.emit = library.GHOSTTY_FORMATTER_FORMAT_VT
        options.selection = self._select((0, top), (columns - 1, self.rows - 1), "active", True)
        styled = read_buf(
            partial(library.ghostty_terminal_selection_format_buf, handle, options[0])
        )
        rows = [row[:_ROW_LIMIT] for row in _CONTROL_STRING.sub("", styled).split("\r\n")]
        rows += [""] * (self.rows - top - len(rows))
        x, y = self.cursor
        is_shown = self.get("cursor_visible", "bool") and x < columns and y >= top
        return {"rows": rows, "columns": columns, "cursor": [x, y - top] if is_shown else None}

    def _side_bar_edge(self) -> int | None:
        """Returns the column at which the background changes in every row, if there is one."""
        rows = range(0, self.rows, max(1, (self.rows - 1) // 3))

        def background(x: int) -> set[object]:
            return {self.style(x, y)["bg"] for y in rows}

        left, right = background(0), background(self.columns - 1)
        if self.rows < _NARROWEST or left & right:
            return None
        columns = range(self.columns)
        if len(right) == 1:
            edge = bisect_left(columns, True, key=lambda x: background(x) == right)
        else:
            edge = bisect_left(columns, True, key=lambda x: background(x) != left)
        is_whole = _NARROWEST <= edge <= self.columns - _NARROWEST and 1 in (len(left), len(right))
        return edge if is_whole and not background(edge - 1) & background(edge) else None

    def _side_by_side(self, edge: int) -> Frame:
        """Returns the rows to the left of the edge, and then those to its right."""
        (x, y), lines = self.cursor, list[str]()
        for first, last in ((0, edge - 1), (edge, self.columns - 1)):
            rows = self._text((first, 0), (last, self.rows - 1), rectangle=True).split("\n")
            lines += rows + [""] * (self.rows - len(rows))
        after_cursor = self._text((x, y), (edge - 1 if x < edge else self.columns - 1, y))
        return Frame(lines, 0, y if x < edge else y + self.rows, after_cursor, True)

    @property
    def _is_between_sequences(self) -> bool:
        return self.get("vt_ground", "bool")

    def _text(
        self,
        first: tuple[int, int],
        last: tuple[int, int],
        area: str = "active",
        rectangle: bool = False,
    ) -> str:
        return self._format_sel(self._select(first, last, area, rectangle), unwrap=not rectangle)

    def _select(
        self, first: tuple[int, int], last: tuple[int, int], area: str, rectangle: bool
    ) -> Any:
        selection = self._selection
        selection.start, selection.end = self.ref(*first, area)[0], self.ref(*last, area)[0]
        selection.rectangle = rectangle
        return selection

    def _set(self, option: str, value: object) -> None:
        library, handle = cast(Any, lib), cast(Any, self._t)[0]
        library.ghostty_terminal_set(handle, getattr(lib, f"GHOSTTY_TERMINAL_OPT_{option}"), value)
