"""Expands `use` lines. A fragment holds rules, and may set variables and add banner notes."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from ..policy.fs_exec_rules import LocalRule
from ..policy.policy import Policy
from ..policy.rules import Rule, parse_rule
from ..policy.tokenizer import located, split_words, unknown
from ..util import paths
from ..util.errors import CrenelError
from ..util.text_files import read_lines
from . import local_rules, values
from .policy_lines import Statement, Use, statement_in

_BUILTIN = Path(__file__).parent / "builtin"
# Real fragments nest two or three deep.
DEPTH_LIMIT = 16


def _folders() -> tuple[Path, Path]:
    """Returns the fragment folders, the user's first. Never the workspace: sandboxes write it."""
    return paths.config_dir() / "fragments", _BUILTIN


def available() -> list[str]:
    files = (file.relative_to(folder) for folder in _folders() for file in folder.rglob("*.rules"))
    return sorted({str(file.with_suffix("")) for file in files})


def find(use: Use) -> Path:
    for folder in _folders():
        if (file := folder / f"{use.name}.rules").exists():
            return file
    with located(use.origin):
        raise unknown("fragment", use.name, available())


class Expansion:
    """Expands statements to a policy, variables, files and notes, using each fragment once."""

    def __init__(self, statements: Iterable[Statement], writable: Sequence[Path]) -> None:
        """Expands the statements, running no tool from a folder that a sandbox can write.

        Those are `writable`, the workspace first, and any that the rules add.
        """
        self.env: list[values.Variable] = []
        self.files: dict[Path, str] = {}
        self.notes: list[str] = []
        self._rules: list[Rule] = []
        self._used: list[str] = []
        self._local: list[LocalRule] = []
        self._toolchains: list[tuple[int, str, str]] = []
        self._workspace = writable[0] if writable else None
        for statement in statements:
            self._add(statement, depth=0)
        added = [mount.source for mount in local_rules.allowed(self._local) if not mount.read_only]
        for position, toolchain, origin in reversed(self._toolchains):
            with located(origin):
                self._rules[position:position] = self._registry_rules(
                    toolchain, origin, [*writable, *added]
                )
        self.policy = Policy(self._rules, self._used, self._local)

    def _add(self, statement: Statement, depth: int) -> None:
        if isinstance(statement, Rule):
            self._rules.append(statement)
        elif isinstance(statement, LocalRule):
            self._local.append(statement)
        elif depth == DEPTH_LIMIT:
            raise CrenelError(f"{statement.origin}: fragments nest at most {DEPTH_LIMIT} deep")
        elif statement.name not in self._used:
            self._used.append(statement.name)
            self._include(statement.name, find(statement), depth)

    def _include(self, name: str, file: Path, depth: int) -> None:
        for number, line in enumerate(read_lines(file), 1):
            origin = name if file.is_relative_to(_BUILTIN) else f"{file}:{number}"
            source = values.ValueSource(origin, file.parent, self._workspace)
            with located(origin):
                statement = self._read(split_words(line), source)
            if statement:
                self._add(statement, depth + 1)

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

    def _registry_rules(self, toolchain: str, origin: str, writable: Sequence[Path]) -> list[Rule]:
        from .registries.cache import registries_of

        found = registries_of(toolchain, writable)
        self.env[:0] = (values.Variable(*pair) for pair in found.env.items())
        self.files |= {Path(name): text for name, text in found.files.items()}
        self.notes += (f"{origin}: {note}" for note in found.notes)
        return [parse_rule(line, origin) for line in found.rules]
