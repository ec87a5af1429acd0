"""Which folders have one of a notifier's watches, of which there are only so many."""

import errno
from collections.abc import Iterator

from .notifiers import Notice, Notifier

# Leaves most of a user's watches to editors and other runs.
WATCH_LIMIT = 20_000
# Where the user has none left, half are given back, but for this many.
_KEPT = 1000
# The share of the limit that dependencies may take, so that new sources and repositories find room.
_LESSER_SHARE = 0.75


class Watches:
    def __init__(self, notifier: Notifier) -> None:
        self.by_folder: dict[str, int] = {}
        self.ran_out = False
        """Whether an important folder went without."""
        self._notifier = notifier
        self._limit = WATCH_LIMIT
        self._by_number: dict[int, str] = {}

    def add(self, folder: str, important: bool) -> None:
        """Watches the folder that has this path now, if a watch can be spared for it."""
        before = self.by_folder.get(folder)
        if not before and len(self.by_folder) >= self._limit * (important or _LESSER_SHARE):
            self.ran_out |= important
            return
        try:
            number = self._notifier.watch(folder)
        except OSError as error:
            if error.errno == errno.ENOSPC:
                self.ran_out |= important
                self._give_back()
            number = None
        if before and number != before:
            self.remove(folder)
        if number:  # A folder that was moved brings its watch along.
            self.by_folder.pop(self._by_number.get(number, ""), None)
            self.by_folder[folder], self._by_number[number] = number, folder

    def remove(self, folder: str) -> None:
        if number := self.by_folder.pop(folder, None):
            del self._by_number[number]
            self._notifier.forget(number)

    def read(self) -> Iterator[Notice]:
        return self._notifier.read(self._by_number)

    def _give_back(self) -> None:
        """Frees half of the watches: an editor that gets none fails, while Crenel can poll."""
        self._limit = min(self._limit, max(len(self.by_folder) // 2, _KEPT))
        for folder in list(self.by_folder)[self._limit :]:
            self.remove(folder)
            self.ran_out = True
