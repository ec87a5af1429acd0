"""Searches a stream of bytes for known secrets, across its chunks and within its archives."""

from collections.abc import Iterable

from ...model.secret_name import SecretName
from ...record.redaction.known_secrets import KnownSecrets, SecretMatch
from .archives import GROWTH, LAG, Allowance, Archives

# Enough for a compressed body that holds the base64 of a zip of compressed files.
DEPTH = 4


class SecretScanner:
    def __init__(
        self,
        known: KnownSecrets,
        coding: bytes = b"",
        depth: int = 0,
        allowance: Allowance | None = None,
    ) -> None:
        self.size = 0
        self.matches: list[SecretMatch] = []
        """Where the stream itself has named secrets. The caller removes those that it has sent."""
        self.packed: dict[SecretName, None] = {}
        """The secrets that were found within archives."""
        self._known, self._depth = known, depth
        self._allowance = allowance or Allowance()
        self._archives = Archives(self._allowance, coding)
        self._inner: SecretScanner | None = None
        self._tail = b""

    @property
    def names(self) -> list[SecretName]:
        return [*dict.fromkeys([*names_of(self.matches), *self.packed])]

    def feed(self, data: bytes) -> None:
        reach, seen = self._known.reach, len(self._tail)
        across = self._known.find(self._tail + data[:reach]) if seen else ()
        self._add([match for match in across if match.start < seen < match.end], self.size - seen)
        self._add(self._known.find(data), self.size)
        self.size += len(data)
        self._tail = (self._tail + data[-reach:])[-reach:] if reach else b""
        if not self._depth:
            self._allowance.left += GROWTH * len(data)
        for piece in self._archives.feed(data) if self._depth < DEPTH else ():
            inner = self._inner or SecretScanner(self._known, b"", self._depth + 1, self._allowance)
            inner.feed(piece)
            self.packed |= dict.fromkeys(inner.names)
            inner.matches, self._inner = [], inner

    def settled(self, *, exactly: bool) -> int:
        """Returns how much of the stream can be part of no secret that is still to be found.

        Unless `exactly`, it leaves out an end as long as the longest secret, which is quicker.
        """
        if self._archives.is_open:
            return max(0, self.size - LAG)
        unfinished = self._known.unfinished_from(self._tail) if exactly else 0
        return self.size - len(self._tail) + unfinished

    def _add(self, matches: list[SecretMatch], offset: int) -> None:
        self.matches += (
            SecretMatch(offset + start, offset + end, name, in_base64)
            for start, end, name, in_base64 in matches
            if name
        )


def packs_secret(known: KnownSecrets, data: bytes) -> bool:
    """Says whether a secret is in an archive within the data. Redaction unpacks nothing."""
    if not known:
        return False
    (scanner := SecretScanner(known)).feed(data)
    return bool(scanner.packed)


def names_of(matches: Iterable[SecretMatch]) -> list[SecretName]:
    return [*dict.fromkeys(match.name for match in matches if match.name)]


def overwritten(data: bytes, matches: Iterable[SecretMatch], offset: int = 0) -> bytes:
    """Overwrites each match with asterisks. `data` begins at `offset` in their stream."""
    result = None
    for match in matches:
        start, end = max(match.start - offset, 0), min(match.end - offset, len(data))
        if start < end:
            result = result or bytearray(data)
            result[start:end] = b"*" * (end - start)
    return bytes(result) if result else data
