"""A list that can be shown before it is complete."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

from .query import RowFilter


class Rows[T](ABC):
    """Rows are numbered in order. Older ones, found later, get lower numbers, even below zero."""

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
        """`numbers` may run backwards, and holds at most `search_step` rows."""
        return next((number for number in numbers if self.matches(self[number], query)), None)

    def bookmark(self, number: int) -> Callable[[], int]:
        """A function that gives this row's number after `advance` has put others before it."""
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
