"""Stores the decisions that hold for every run of a project, where no sandbox can write."""

import os
from collections.abc import Generator, Iterable
from contextlib import contextmanager
from pathlib import Path

from ..model.project import Project
from ..model.zones import MAIN
from ..policy.mcp_rules import McpRule
from ..policy.policy import TrafficRule
from ..policy.rules import REMEMBERED, Rule, split_words
from ..policy.secret_rules import SecretRule
from ..util import paths
from ..util.errors import CrenelError, error_context
from ..util.text_files import SIZE_LIMIT, read_lines
from .policy_lines import Statement, statement_from

FILE = "remembered.rules"
# Grows by a byte with each edit in any project, so that a run learns of one from a single `stat`.
EDITS = "remembered.edits"


class RememberedRules:
    """Reads and edits one zone's remembered rules. A run without zones has those of `main`."""

    def __init__(self, project: Project, zone: str | None = None) -> None:
        self._project = project
        self._name = FILE if zone in (None, MAIN) else f"remembered.{zone}.rules"
        self._file = project.state / self._name
        self._edits = str(paths.state_dir() / EDITS)

    def version(self) -> tuple[int, int]:
        """Returns a value that is new after each edit. It is cheap enough for every request."""
        try:
            found = os.stat(self._edits)
        except (FileNotFoundError, NotADirectoryError):
            return 0, 0
        return found.st_size, found.st_mtime_ns

    def statements(self) -> list[Statement]:
        """Returns the enclosing folders' denials, then the project's lines, oldest first.

        Those hold too, or a sandbox could shed them by making its folder a repository.
        """
        states = self._project.states_around()
        around = (line for state in states for line in _read(state / self._name))
        denials = [rule for rule in _rules_in(around) if rule.action in ("deny", "ask", "mask")]
        return [*denials, *_read(self._file)]

    def rules(self) -> list[TrafficRule]:
        return _rules_in(self.statements())

    def add(self, *added: str) -> None:
        """Remembers `net`, `secret`, `mcp` or `use` lines: all of them, or none."""
        with self._editing() as lines:
            for line in added:
                if (new := _parse(line, "the rule")) and new.text not in lines:
                    lines.append(new.text)

    def forget(self, line: str) -> bool:
        """Removes the line, however it is spelled, and returns whether it was there."""
        with self._editing() as lines:
            if (old := _parse(line, "the rule")) and old.text in lines:
                lines.remove(old.text)
                return True
        return False

    @contextmanager
    def _editing(self) -> Generator[list[str]]:
        """Yields the lines and saves them, under a lock: a project's runs edit in turn."""
        with paths.locked(paths.make_private(self._file.parent), is_folder=True):
            lines = [statement.text for statement in _read(self._file)]
            yield lines
            content = "".join(f"{line}\n" for line in lines).encode()
            if len(content) > SIZE_LIMIT:
                raise CrenelError("too many answers are remembered. See `crenel policy forget`")
            appending = os.O_WRONLY | os.O_CREAT | os.O_APPEND
            with open(os.open(self._edits, appending, 0o600), "ab") as edits:
                paths.write_private(self._file, content)
                edits.write(b".")


def _rules_in(statements: Iterable[Statement]) -> list[TrafficRule]:
    return [line for line in statements if isinstance(line, Rule | SecretRule | McpRule)]


def _read(file: Path) -> list[Statement]:
    stored = read_lines(file) if file.exists() else []
    return list(filter(None, (_parse(line, f"{file}:{n}") for n, line in enumerate(stored, 1))))


def _parse(line: str, place: str) -> Statement | None:
    with error_context(place):
        words = split_words(line)
        return statement_from(words, REMEMBERED) if words else None
