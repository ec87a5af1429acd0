"""Parses the rules about files and programs, and works out the paths that a pattern covers."""

import re
from pathlib import Path
from typing import NamedTuple

from ..util.errors import CrenelError, unknown
from .url_paths import spaced

SUBJECTS = {"fs": ("allow_read", "allow_write", "deny"), "exec": ("deny",)}
# The kernel's PATH_MAX.
PATH_LIMIT = 4096


class FsExecRule(NamedTuple):
    """Holds one `fs` or `exec` rule."""

    subject: str
    action: str
    word: str
    """The path or program, as it was written."""
    origin: str = ""
    base: Path | None = None
    """For `fs`, the path up to any star: absolute, with every link resolved."""
    place: Path | None = None
    """For an allow rule, where `base` appears in the sandbox."""

    @classmethod
    def parse(cls, words: list[str], origin: str) -> "FsExecRule":
        subject = words[0].lower()
        if len(words) != 3 or not words[2]:
            example = 'fs deny ".env"' if subject == "fs" else 'exec deny "sudo"'
            raise CrenelError(f"{subject} takes an action and one name, as in: {example}")
        action, word = words[1].lower(), words[2]
        if action not in SUBJECTS[subject]:
            raise unknown("action", action, SUBJECTS[subject])
        if len(word) > PATH_LIMIT or not word.isprintable():
            raise CrenelError(f"a path has at most {PATH_LIMIT} characters, all printable")
        if subject == "exec":
            _check_program(word)
        elif "*" in word:
            _check_stars(action, word)
        return cls(subject, action, word, origin)

    @property
    def text(self) -> str:
        """Returns the canonical line."""
        quote = "'" if '"' in self.word else '"'
        return f"{self.subject} {self.action} {quote}{self.word}{quote}"

    @property
    def described(self) -> str:
        """Returns the line, and where its path really leads."""
        return f"{self.text} (at {self.base.joinpath(*self.starred)})" if self.base else self.text

    @property
    def starred(self) -> tuple[str, ...]:
        return split_at_star(self.word)[1]

    @property
    def expression(self) -> str:
        """Returns a regular expression for the start of a covered path with `/` appended."""
        if self.base is None:
            return _segments(self.word.split("/")) + r"\Z"
        return re.escape(f"{str(self.base).rstrip('/')}/") + _segments(self.starred)


def split_at_star(word: str) -> tuple[Path, tuple[str, ...]]:
    """Returns the path before the first segment with a star, and the segments from there on."""
    parts = Path(word).parts
    first = next((index for index, part in enumerate(parts) if "*" in part), len(parts))
    return Path(*parts[:first]), parts[first:]


def _segments(parts: tuple[str, ...] | list[str]) -> str:
    return "".join("(?:[^/]+/)*" if part == "**" else _segment(part) for part in parts)


def _segment(part: str) -> str:
    return spaced([re.escape(piece) for piece in part.split("*")], "[^/]") + "/"


def _check_stars(action: str, word: str) -> None:
    if action != "deny":
        raise CrenelError(f"fs {action} takes no star. Name a folder: all beneath it is included")
    if ".." in (starred := split_at_star(word)[1]) or starred.count("**") > 2:
        raise CrenelError("a pattern has ** at most twice, and no .. after a star")


def _check_program(word: str) -> None:
    if word.startswith("/"):
        _check_stars("deny", word)
    elif "/" in word or " " in word:
        raise CrenelError(
            "exec deny takes a program's name or its absolute path in the sandbox, and no arguments"
        )
