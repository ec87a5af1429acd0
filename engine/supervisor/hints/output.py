"""Shows a command's output to those who search it, so that no cut between two reads hides a hit."""

from collections.abc import Callable
from typing import NamedTuple

# Bytes on either side of a hit that a reader may look at.
REACH = 512
# Bytes that are kept of each stream.
_KEPT = 8 * REACH


class OutputWindow(NamedTuple):
    data: bytes
    """The new bytes, after some earlier ones."""
    start: int
    end: int
    """The whole lines that no reader has seen lie from `start` to here."""


class OutputWindows:
    def __init__(self) -> None:
        self.readers: list[Callable[[OutputWindow], None]] = []
        self._ends: dict[str, tuple[bytes, int]] = {}
        """For each stream, its last bytes, and where the unfinished line begins in them."""

    def add(self, stream: str, data: bytes) -> None:
        kept, start = self._ends.get(stream, (b"", 0))
        data = kept + data
        end = max(data.rfind(b"\n") + 1, start)
        cut = max(len(data) - _KEPT, 0)
        # Of a line that goes on and on, only the end is searched again.
        self._ends[stream] = data[cut:], max(end, len(data) - 2 * REACH) - cut
        for read in self.readers:
            read(OutputWindow(data, start, end))

    def close(self) -> None:
        """Ends the unfinished lines."""
        for stream in list(self._ends):
            self.add(stream, b"\n")

    def last_words(self) -> str:
        """Returns the end of each stream, where a program that fails says why."""
        return "\n".join(data.decode(errors="replace") for data, _ in self._ends.values())


def whole(text: str) -> OutputWindow:
    return OutputWindow(data := text.encode(errors="replace"), 0, len(data))
