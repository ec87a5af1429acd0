"""Expands `use` lines. A fragment holds rules, and may set variables and add banner notes."""

from collections.abc import Iterable, Sequence
from functools import cache, cached_property
from pathlib import Path

from ..agents.registry import AGENTS
from ..policy.fs_exec_rules import FsExecRule
from ..policy.mcp_rules import McpRule
from ..policy.policy import Policy, TrafficRule
from ..policy.rules import Rule, parse_rule, split_words
from ..policy.secret_rules import SecretRule
from ..util import paths
from ..util.errors import CrenelError, error_context, unknown
from ..util.text_files import read_lines
from . import values
from .policy_lines import Statement, Use, statement_in

_BUILTIN = Path(__file__).parent / "builtin"
# Real fragments nest two or three deep.
DEPTH_LIMIT = 16


def _files_in(folder: Path) -> dict[str, Path]:
    return {str(file.relative_to(folder).with_suffix("")): file for file in folder.rglob("*.rules")}


@cache
def _built_in() -> dict[str, Path]:
    return _files_in(_BUILTIN) | {f"agents/{name}": agent.rules for name, agent in AGENTS.items()}


def _users_folder() -> Path:
    """Returns the folder of the user's own fragments. Never the workspace: sandboxes write it."""
    return paths.config_dir() / "fragments"


def users_file(name: str) -> Path:
    return _users_folder() / f"{name}.rules"


def available() -> list[str]:
    return sorted(_built_in() | _files_in(_users_folder()))


def _find(use: Use) -> Path:
    """Returns a fragment's file. The user's own replaces a built-in one of the same name."""
    if (own := users_file(use.name)).exists():
        return own
    if use.name in _built_in():
        return _built_in()[use.name]
    with error_context(use.origin):
        raise unknown("fragment", use.name, available())


def expand(statements: Iterable[Statement], writable: Sequence[Path]) -> "Expansion":
    """Expands the statements, running no tool from a folder that a sandbox can write.

    Those are `writable`, the workspace first, and any that the rules add.
    """
    expansion = Expansion(writable[0] if writable else None)
    for statement in statements:
        expansion.add(statement)
    expansion.add_registries(writable)
    return expansion


class Expansion:
    """Collects a policy, variables, files and notes from statements, using each fragment once."""

    def __init__(self, workspace: Path | None) -> None:
        self.env: list[values.Variable] = []
        self.files: dict[Path, str] = {}
        self.notes: list[str] = []
        self._rules: list[TrafficRule] = []
        self._used: list[str] = []
        self._fs_exec: list[FsExecRule] = []
        self._toolchains: list[tuple[int, str, str]] = []
        self._workspace = workspace

    @cached_property
    def policy(self) -> Policy:
        return Policy(self._rules, self._used, self._fs_exec)

    def add(self, statement: Statement, depth: int = 0) -> None:
        if isinstance(statement, Rule | SecretRule | McpRule):
            self._rules.append(statement)
        elif isinstance(statement, FsExecRule):
            self._fs_exec.append(statement)
        elif depth == DEPTH_LIMIT:
            raise CrenelError(f"{statement.origin}: fragments nest at most {DEPTH_LIMIT} deep")
        elif statement.name not in self._used:
            self._used.append(statement.name)
            self._include(statement.name, _find(statement), depth)

    def _include(self, name: str, file: Path, depth: int) -> None:
        for number, line in enumerate(read_lines(file), 1):
            origin = name if file == _built_in().get(name) else f"{file}:{number}"
            source = values.ValueSource(origin, file.parent, self._workspace)
            with error_context(origin):
                statement = self._read(split_words(line), source)
            if statement:
                self.add(statement, depth + 1)

    def _read(self, words: list[str], source: values.ValueSource) -> Statement | None:
        match [word.lower() for word in words[:1]] + words[1:]:
            case []:
                pass
            case ["env", text]:
                self.env.append(values.variable(text, source))
            case ["note", text]:
                self.notes.append(text)
            case ["registry", toolchain]:
                self._toolchains.append((len(self._rules), toolchain, source.origin))
            case ["env" | "note" | "registry" as directive, *_]:
                raise CrenelError(f"{directive} takes one word. Put it in quotes")
            case _:
                return statement_in(words, source)
        return None

    def add_registries(self, writable: Sequence[Path]) -> None:
        """Asks the tools that `registry` lines name, and puts their rules where the lines were."""
        added = [rule.base for rule in self._fs_exec if rule.base and rule.action == "allow_write"]
        for position, toolchain, origin in reversed(self._toolchains):
            from .registries.cache import registries_of

            with error_context(origin):
                found = registries_of(toolchain, [*writable, *added])
            self._rules[position:position] = (parse_rule(line, origin) for line in found.rules)
            self.env[:0] = (values.Variable(*pair) for pair in found.env.items())
            self.files |= {Path(name): text for name, text in found.files.items()}
            self.notes += (f"{origin}: {note}" for note in found.notes)
