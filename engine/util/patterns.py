"""Declares regular expressions at no cost to a command that never uses them."""

import re
from typing import cast


def lazy_pattern[T: (str, bytes)](source: T, flags: int = 0) -> re.Pattern[T]:
    """Returns a pattern that is compiled when one of its own methods is first called."""
    return cast("re.Pattern[T]", _LazyPattern(source, flags))


class _LazyPattern:
    def __init__(self, source: str | bytes, flags: int) -> None:
        self.pattern, self._flags = source, flags

    def __getattr__(self, name: str) -> object:
        """Keeps what it returns, so that later uses go straight to the compiled pattern."""
        setattr(self, name, found := getattr(re.compile(self.pattern, self._flags), name))
        return found
