"""Expands `use` lines. A fragment holds rules, and may set variables and add banner notes."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from .. import paths
from ..errors import CrenelError
from ..policy.located import located
from ..policy.policy import Policy
from ..policy.rules import Rule, parse_rule
from ..policy.words import split_words, unknown
from . import values
from .files import read_lines
from .statements import Statement, Use, statement_from

_BUILTIN = Path(__file__).parent / "builtin"
# Real fragments nest two or three deep.
DEPTH_LIMIT = 16


def _folders() -> tuple[Path, Path]:
    """The user's own first. Never the workspace, which a sandbox can write."""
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
    """All that some statements come to. A fragment counts once, however often it is used."""

    def __init__(self, statements: Iterable[Statement], writable: Sequence[Path]) -> None:
        """`writable` are the folders that a sandbox can write: no tool is run from them."""
        self.env: list[values.Variable] = []
        self.files: dict[Path, str] = {}
        self.notes: list[str] = []
        self._rules: list[Rule] = []
        self._used: list[str] = []
        self._writable = writable
        for statement in statements:
            self._add(statement, depth=0)
        self.policy = Policy(self._rules, self._used)

    def _add(self, statement: Statement, depth: int) -> None:
        if isinstance(statement, Rule):
            self._rules.append(statement)
        elif depth == DEPTH_LIMIT:
            raise CrenelError(f"{statement.origin}: fragments nest at most {DEPTH_LIMIT} deep")
        elif statement.name not in self._used:
            self._used.append(statement.name)
            self._include(statement.name, find(statement), depth)

    def _include(self, name: str, file: Path, depth: int) -> None:
        for number, line in enumerate(read_lines(file), 1):
            origin = name if file.is_relative_to(_BUILTIN) else f"{file}:{number}"
            with located(origin):
                statement = self._read(split_words(line), values.Source(origin, file.parent))
            if statement:
                self._add(statement, depth + 1)

    def _read(self, words: list[str], source: values.Source) -> Statement | None:
        match [word.lower() for word in words[:1]] + words[1:]:
            case []:
                pass
            case ["env", text]:
                self.env.append(values.variable(text, source))
            case ["note", text]:
                self.notes.append(text)
            case ["registry", toolchain]:
                self._ask(toolchain, source.origin)
            case ["env" | "note" | "registry" as directive, *_]:
                raise CrenelError(f"{directive} takes one word. Put it in quotes")
            case _:
                return statement_from(words, source.origin)
        return None

    def _ask(self, toolchain: str, origin: str) -> None:
        from .registries.cache import registries_of

        found = registries_of(toolchain, self._writable)
        self._rules += (parse_rule(line, origin) for line in found.rules)
        self.env += (values.Variable(*pair) for pair in found.env.items())
        self.files |= {Path(name): text for name, text in found.files.items()}
        self.notes += (f"{origin}: {note}" for note in found.notes)
