"""The answers that hold for every run of a project. They are kept where no sandbox can write."""

import fcntl
import os
from collections.abc import Generator
from contextlib import contextmanager

from .. import paths
from ..errors import CrenelError
from ..policy.located import located
from ..policy.rules import Rule, parse_rule, rule_from
from ..policy.words import split_words
from ..project import Project
from .files import SIZE_LIMIT, read_lines

ORIGIN = "remembered"


class Remembered:
    def __init__(self, project: Project) -> None:
        self._file = project.state / "remembered.rules"

    def lines(self) -> list[str]:
        """Canonical `net` and `use` lines, oldest first."""
        stored = read_lines(self._file) if self._file.exists() else []
        lines = (_canonical(line, f"{self._file}:{n}") for n, line in enumerate(stored, 1))
        return list(filter(None, lines))

    def rules(self) -> list[Rule]:
        return [parse_rule(line, ORIGIN) for line in self.lines() if line.startswith("net ")]

    def add(self, line: str) -> None:
        with self._editing() as lines:
            if (line := _canonical(line, "the rule")) not in lines:
                lines.append(line)

    def forget(self, line: str) -> bool:
        """Whether the line, in any spelling, was there."""
        with self._editing() as lines:
            if found := (line := _canonical(line, "the rule")) in lines:
                lines.remove(line)
        return found

    @contextmanager
    def _editing(self) -> Generator[list[str]]:
        """Runs of one project edit the file in turn."""
        lock = os.open(paths.make_private(self._file.parent), os.O_RDONLY)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX)
            lines = self.lines()
            yield lines
            content = "".join(f"{line}\n" for line in lines).encode()
            if len(content) > SIZE_LIMIT:
                raise CrenelError("too many answers are remembered. See `crenel policy forget`")
            paths.write_private(self._file, content)
        finally:
            os.close(lock)


def _canonical(line: str, origin: str) -> str:
    with located(origin):
        words = split_words(line)
        if not words or words[0].lower() == "use":
            return " ".join(words).lower()
        return rule_from(words, origin).text
