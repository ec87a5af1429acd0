"""Expands `use` lines. A fragment holds rules, and may set variables and add banner notes."""

import os
from collections.abc import Iterable, Sequence
from functools import cache, cached_property
from pathlib import Path

from ..agents.registry import AGENTS
from ..model.project import former_workspace
from ..model.trusted_exec import TrustedExecutables
from ..policy.fs_exec_rules import FsExecRule
from ..policy.mcp_rules import McpRule
from ..policy.policy import Policy, TrafficRule
from ..policy.rules import Rule, parse_rule
from ..policy.secret_rules import SecretRule
from ..util import paths
from ..util.errors import CrenelError, error_context, unknown
from ..util.text_files import read_bytes
from . import values
from .fragment_lines import DEPTH_LIMIT, FragmentLine, NoteLine, RegistryLine, parse_fragment
from .policy_lines import Use
from .shared_rules import SharedFile

_BUILTIN = Path(__file__).parent / "builtin"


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
        if use.name.endswith(".rules"):
            raise CrenelError(f"the path of a file starts with ./ or ../, as in: use ./{use.name}")
        raise unknown("fragment", use.name, available())


def expand(lines: Iterable[FragmentLine | SharedFile], writable: Sequence[Path]) -> "Expansion":
    """Expands the lines, with no tool or untrusted file from a folder that a sandbox can write.

    Those are `writable`, the workspace first, and any that the rules add.
    """
    expansion = Expansion(lines, writable[0] if writable else None)
    writable = [*writable, *expansion.writable]
    expansion.check_files(writable)
    expansion.add_registries(writable)
    return expansion


class Expansion:
    """Collects a policy, variables, files and notes from lines, using each fragment once."""

    def __init__(self, lines: Iterable[FragmentLine | SharedFile], workspace: Path | None) -> None:
        self.env: list[values.Variable] = []
        self.files: dict[Path, str] = {}
        self.notes: list[str] = []
        self._rules: list[TrafficRule] = []
        self._used: list[str] = []
        self._shared: set[str] = set()
        self._users_files: dict[str, Use] = {}
        self._fs_exec: list[FsExecRule] = []
        self._toolchains: list[tuple[int, str, str]] = []
        self._workspace = workspace
        self._add(lines, 0)

    @cached_property
    def policy(self) -> Policy:
        return Policy(self._rules, self._used, dict.fromkeys(self._fs_exec))

    @property
    def writable(self) -> list[Path]:
        """Returns the paths that the rules make writable."""
        return [rule.base for rule in self._fs_exec if rule.base and rule.action == "allow_write"]

    def _add(self, lines: Iterable[FragmentLine | SharedFile], depth: int) -> None:
        for line in lines:
            match line:
                case Rule() | SecretRule() | McpRule():
                    self._rules.append(line)
                case FsExecRule():
                    self._fs_exec.append(line)
                case values.Variable():
                    self.env.append(line)
                case NoteLine():
                    self.notes.append(line.text)
                case RegistryLine():
                    self._toolchains.append((len(self._rules), line.toolchain, line.origin))
                case SharedFile():
                    if line.name not in self._shared:
                        self._shared.add(line.name)
                        self._add(line.lines, depth)
                case Use():
                    if depth == DEPTH_LIMIT:
                        raise CrenelError(f"{line.origin}: fragments nest at most {depth} deep")
                    self._add(self._unused_lines(line), depth + 1)

    def _unused_lines(self, use: Use) -> Iterable[FragmentLine]:
        if use.path:
            file = Path(os.path.realpath(use.path))
            if str(file) in self._users_files:
                return ()
            self._users_files[str(file)] = use
        elif use.name in self._used:
            return ()
        else:
            self._used.append(use.name)
            file = _find(use)
        is_built_in = file == _built_in().get(use.name)
        source = values.ValueSource(
            use.name if is_built_in else str(file), file.parent, self._workspace
        )
        with error_context(use.origin):
            content = read_bytes(file)
        return parse_fragment(content, source, numbered=not is_built_in)

    def check_files(self, writable: Sequence[Path]) -> None:
        """Refuses a file that trust does not cover, where a sandbox could have written it."""
        for file, use in self._users_files.items():
            is_exposed = use.path and TrustedExecutables(writable).traverses_writable(use.path)
            if is_exposed or former_workspace(Path(file)):
                raise CrenelError(
                    f"{use.origin}: a sandbox can change {use.name}, and so its own rules. Move it "
                    "out of the project, or `use` it in agent.yaml, where trust covers it"
                )

    def add_registries(self, writable: Sequence[Path]) -> None:
        """Asks the tools that `registry` lines name, and puts their rules where the lines were."""
        for position, toolchain, origin in reversed(self._toolchains):
            from .registries.cache import registries_of

            with error_context(origin):
                found = registries_of(toolchain, writable)
            self._rules[position:position] = (parse_rule(line, origin) for line in found.rules)
            self.env[:0] = (values.Variable(*pair) for pair in found.env.items())
            self.files |= {Path(name): text for name, text in found.files.items()}
            self.notes += (f"{origin}: {note}" for note in found.notes)
