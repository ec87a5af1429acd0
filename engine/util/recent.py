"""Provides a map that forgets what has not been used lately."""


class RecentMap[K, V]:
    """Keeps at least the `size` entries that were last set or found, and at most twice as many."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._newer: dict[K, V] = {}
        self._older: dict[K, V] = {}

    def get(self, key: K) -> V | None:
        if (value := self._newer.get(key)) is None and (value := self._older.get(key)) is not None:
            self[key] = value
        return value

    def __setitem__(self, key: K, value: V) -> None:
        self._newer[key] = value
        if len(self._newer) >= self._size:
            self._older, self._newer = self._newer, {}


class RecentSet[K]:
    def __init__(self, size: int) -> None:
        self._members = RecentMap[K, bool](size)

    def __contains__(self, key: K) -> bool:
        return bool(self._members.get(key))

    def add(self, key: K) -> bool:
        """Adds a member, and returns whether it is new."""
        if is_new := key not in self:
            self._members[key] = True
        return is_new
