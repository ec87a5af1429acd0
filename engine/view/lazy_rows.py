"""Defines `Rows`, a list that can be shown before it is complete, and a throttle for reading it."""

import asyncio
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

from .row_filter import RowFilter

# A key passes through many turns of the loop. A real rest lets them all run; `sleep(0)` only one.
WORK_SECONDS, REST_SECONDS = 0.005, 0.001
# Reading for a view that is out of sight leaves most of the time, and the GIL, to the one in sight.
HIDDEN_REST_SECONDS = 0.05


class Rows[T](ABC):
    """A list of numbered rows. Older ones, found later, get lower numbers, even below zero."""

    constant = False
    """Whether a row, once there, always looks the same."""
    search_step = 200
    """How many rows can be searched in a few milliseconds."""

    @property
    @abstractmethod
    def numbers(self) -> range: ...

    @abstractmethod
    def __getitem__(self, number: int) -> T: ...

    def advance(self) -> bool:
        """Does a few milliseconds of reading, and returns whether there may be more to do."""
        return False

    def is_behind(self) -> bool:
        """Returns whether `fetch` has work to do."""
        return False

    def fetch(self) -> None:
        """Does, in a thread, reading that cannot be cut into steps. `advance` shows the result."""
        return

    def matches(self, row: T, query: RowFilter) -> bool:
        return False

    def first_match(self, numbers: range, query: RowFilter) -> int | None:
        """Returns the first of `numbers` that matches: at most `search_step`, in either order."""
        return next((number for number in numbers if self.matches(self[number], query)), None)

    def bookmark(self, number: int) -> Callable[[], int]:
        """Returns a function that gives this row's number after `advance` has moved it."""
        return lambda: number

    def close(self) -> None:
        """Releases any open files."""
        return


class Listed[T](Rows[T]):
    """Rows that are all in memory."""

    def __init__(self, items: Sequence[T] = ()) -> None:
        self.items = items

    @property
    def numbers(self) -> range:
        return range(len(self.items))

    def __getitem__(self, number: int) -> T:
        return self.items[number]


class Throttle:
    """Lets long reading share the event loop with keys and answers."""

    def __init__(self) -> None:
        self._rested = time.monotonic()

    async def rest_if_due(self, *, hidden: bool = False) -> None:
        if time.monotonic() - self._rested > WORK_SECONDS:
            await asyncio.sleep(HIDDEN_REST_SECONDS if hidden else REST_SECONDS)
            self._rested = time.monotonic()
