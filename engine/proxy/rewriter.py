"""Defines what changes a stream of bytes on its way to the client."""

from typing import NamedTuple, Protocol


class Rewriter(Protocol):
    def feed(self, data: bytes) -> bytes:
        """Returns what can go on now. Raises `ValueError` for a stream that it cannot read."""
        ...

    def end(self) -> bytes:
        """Returns what was held back."""
        ...


class _Chain(NamedTuple):
    first: Rewriter
    second: Rewriter

    def feed(self, data: bytes) -> bytes:
        return self.second.feed(self.first.feed(data))

    def end(self) -> bytes:
        return self.second.feed(self.first.end()) + self.second.end()


def chained(first: Rewriter, second: Rewriter | None) -> Rewriter:
    return _Chain(first, second) if second else first
