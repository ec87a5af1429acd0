"""Matches the path of a request, which servers read in different ways.

Some decode `%2f`, take `\\` for `/`, drop `;parameters` or merge slashes, and the proxy cannot
know which. So a pattern allows a path only if it covers every reading, and denies a path if it
covers any. The path itself goes to the server unchanged.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple
from urllib.parse import quote, unquote, unquote_to_bytes

from ..util.errors import CrenelError
from ..util.patterns import lazy_pattern

# Decoding never yields these two, so they can stand for a wildcard and for `%2f`.
_STAR = "\ud800"
_SLASH = "\ud801"
# An honest path has a handful of readings. This bounds the work for a crafted one.
_READINGS_LIMIT = 24
# With `..`, a control, bytes that are not UTF-8 or a `%u` escape, a path may lead anywhere.
_ANYWHERE = lazy_pattern(r"/\.\.[. ]*+(?:/|\Z)|[\x00-\x1f\udc80-\udcff]|%u[0-9a-fA-F]{4}")


def _tidy(path: str) -> str:
    segments = (segment.rstrip(". ") for segment in path.split("/"))
    return "/" + "/".join(filter(None, segments))


_SERVER_REWRITES: tuple[Callable[[str], str], ...] = (
    lambda path: path.replace(_SLASH, "/"),
    lambda path: path.replace("\\", "/"),
    partial(unquote, errors="surrogateescape"),
    partial(re.compile(";[^/]*").sub, ""),
    partial(re.compile("[?#].*").sub, ""),
    _tidy,
)


def _decode(path: str) -> str:
    segments = map(unquote_to_bytes, path.encode(errors="surrogateescape").split(b"/"))
    return "/".join(part.decode(errors="surrogateescape").replace("/", _SLASH) for part in segments)


def _readings(decoded: str) -> list[str]:
    readings = [decoded]
    for reading in readings:
        if _ANYWHERE.search(reading) or len(readings) > _READINGS_LIMIT:
            return []
        readings += {rewrite(reading) for rewrite in _SERVER_REWRITES}.difference(readings)
    return readings


class UrlPath(NamedTuple):
    decoded: str
    readings: list[str]
    """Empty when there is no telling where the path leads."""
    folded: list[str]

    @classmethod
    def read(cls, path: str) -> "UrlPath":
        decoded = _decode(path)
        readings = _readings(decoded) if path.startswith("/") else []
        return cls(decoded, readings, [reading.casefold() for reading in readings])


def literal(path: str) -> str:
    """Returns the pattern that matches this path alone."""
    return quote(path, safe="/%!$&()+,;=:@", errors="surrogateescape")


@dataclass(frozen=True)
class PathPattern:
    """Matches URL paths: `*` is any text within a segment, and `**` any number of segments."""

    text: str

    @classmethod
    def parse(cls, text: str) -> "PathPattern":
        if "?" in text or "#" in text:
            raise CrenelError("rules do not match a query or a fragment. End the path before it")
        if any("**" in segment and segment != "**" for segment in text.split("/")):
            raise CrenelError('** stands for whole segments, as in "/docs/**". Within one, use *')
        pattern = cls("*".join(map(literal, text.split("*"))))
        if "*" in text and not pattern._readings:
            raise CrenelError("a path with * cannot also hold .. or bytes that are not text")
        return pattern

    def allows(self, path: UrlPath) -> bool:
        if "*" not in self.text:
            return path.decoded == self._decoded
        return (
            bool(path.readings)
            and self._exact[0].fullmatch(path.decoded) is not None
            and all(any(form.fullmatch(one) for form in self._exact) for one in path.readings)
        )

    def denies(self, path: UrlPath) -> bool:
        """Returns whether any reading may match, ignoring letter case as some servers do."""
        return not path.readings or any(
            form.fullmatch(one) for form in self._folded for one in path.folded
        )

    @property
    def prefixes(self) -> set[str]:
        """Returns index keys: every readable match has a folded reading that starts with one."""
        return {one.partition(_STAR)[0].removesuffix("/").casefold() for one in self._readings}

    @cached_property
    def _decoded(self) -> str:
        return _STAR.join(map(_decode, self.text.split("*")))

    @cached_property
    def _readings(self) -> list[str]:
        return _readings(self._decoded)

    @cached_property
    def _exact(self) -> list[re.Pattern[str]]:
        return [_compile(reading) for reading in self._readings]

    @cached_property
    def _folded(self) -> list[re.Pattern[str]]:
        return [_compile(reading.casefold()) for reading in self._readings]


def _compile(pattern: str) -> re.Pattern[str]:
    runs = ["".join(map(_segment, run.split("/")[1:])) for run in pattern.split("/" + _STAR * 2)]
    return re.compile(spaced(runs, "."), re.DOTALL)


def _segment(pattern: str) -> str:
    pieces = [re.escape(piece) for piece in pattern.split(_STAR)]
    return f"(?>/{spaced(pieces, '[^/]')}(?![^/]))"


def spaced(pieces: list[str], filler: str) -> str:
    """Returns a regex for the pieces in order, with any amount of filler between.

    A middle piece takes its leftmost match and never gives it back, which keeps matching linear.
    """
    first, *rest = pieces
    middle = "".join(f"(?>{filler}*?{piece})" for piece in rest[:-1])
    return f"{first}{middle}{filler}*{rest[-1]}" if rest else first
