"""Keeps the results of redaction, since a record repeats the same keys, paths and commands."""

from collections.abc import Callable

# In characters: the most that a memo holds, the most for one input, and what each entry counts for.
_LIMIT, _LONGEST, _OVERHEAD = 1 << 19, 1 << 14, 128


class Memo[K: str | tuple[str | bytes, ...], V](dict[K, V]):
    """Computes the value of a key that it lacks. It starts anew when it is full."""

    def __init__(self, compute: Callable[[K], V]) -> None:
        self._compute, self._held = compute, 0

    def __missing__(self, key: K) -> V:
        value = self._compute(key)
        size = len(key) if isinstance(key, str) else sum(map(len, key)) + len(key)
        if size <= _LONGEST:
            if self._held > _LIMIT:
                self.clear()
            self[key] = value
            self._held += size + _OVERHEAD
        return value

    def clear(self) -> None:
        super().clear()
        self._held = 0
