"""Works out which rows are on screen, for rows of any height and lists of any length."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

type ListEnd = Literal["head", "tail"]


@dataclass
class Viewport:
    top: int = 0
    cursor: int = 0
    stuck: ListEnd | None = None
    """The end at which the cursor stays while the list grows."""

    def settle(self, numbers: range) -> None:
        """Brings the cursor within `numbers`."""
        if numbers:
            ends = {"head": numbers[0], "tail": numbers[-1], None: self.cursor}
            self.cursor = max(numbers[0], min(ends[self.stuck], numbers[-1]))

    def lay_out(
        self, numbers: range, height: int, height_of: Callable[[int], int]
    ) -> list[tuple[int, int]]:
        """Returns each screen line's row, and its line in that row. Measures only nearby rows."""

        def lines(rows: range) -> list[tuple[int, int]]:
            found: list[tuple[int, int]] = []
            for row in rows:
                if len(found) >= height:
                    break
                found += [(row, line) for line in range(height_of(row))][:: rows.step]
            return found[:height][:: rows.step]

        if not numbers or height < 1:
            return []
        self.settle(numbers)
        self.top = max(numbers.start, min(self.top, self.cursor), self.cursor - height + 1)
        shown = lines(range(self.top, numbers.stop))
        if (self.cursor, min(height_of(self.cursor), height) - 1) not in shown:
            shown = lines(range(self.cursor, numbers.start - 1, -1))
        if numbers.stop - shown[0][0] <= height:
            # Near the end, the top row is cut rather than the last, also on the next repaint.
            tail = lines(numbers[::-1])
            if len(shown) < height or tail[0][0] == shown[0][0] != self.cursor:
                shown = tail
        self.top = shown[0][0]
        return shown
