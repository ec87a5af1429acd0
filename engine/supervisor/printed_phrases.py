"""Finds the tools' known messages in what a sandbox prints."""

from collections.abc import Iterable
from typing import Protocol


class HasPhrases(Protocol):
    @property
    def phrases(self) -> tuple[bytes, ...]: ...


class PrintedPhrases[T: HasPhrases]:
    """Returns each entry once, when the text first has one of its phrases."""

    def __init__(self, entries: Iterable[T]) -> None:
        self._sought = {phrase: entry for entry in entries for phrase in entry.phrases}
        self._longest = max(map(len, self._sought))
        self._ends: dict[str, bytes] = {}

    def in_stream(self, stream: str, data: bytes) -> list[T]:
        data = self._ends.get(stream, b"") + data
        self._ends[stream] = data[-self._longest :]
        return self._find(data)

    def in_text(self, text: str) -> list[T]:
        return self._find(text.encode(errors="replace"))

    def _find(self, data: bytes) -> list[T]:
        found = [*dict.fromkeys(entry for phrase, entry in self._sought.items() if phrase in data)]
        for entry in found:
            for phrase in entry.phrases:
                del self._sought[phrase]
        return found
