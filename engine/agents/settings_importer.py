"""Copies an agent's settings and instructions into the sandbox for `--bring`, without secrets."""

import json
import os
import tomllib
from collections.abc import Callable, Iterator
from pathlib import Path, PurePath
from typing import Any, cast

import tomli_w

from ..record.redaction.redactor import REDACTED, Redactor, mask
from ..util.errors import CrenelError
from ..util.text import counted
from ..util.text_files import read_bytes
from .agent import Agent
from .home import write_in_home
from .registry import AGENTS

# Far more than anyone's instructions and skills, and still copied in about a second.
MOST_FILES = 5000
MOST_BYTES = 64 * 1024 * 1024
# Left out of any agent's settings, at any depth, whatever their values look like. Each agent's
# own keys count for all, since leaving out one key too many is the safe mistake.
_SECRET_KEYS = {"env", "headers", "http_headers", "query_params", "auth", "bearer_token"}.union(
    *(agent.secret_keys for agent in AGENTS.values())
)
_FORMATS: dict[str, tuple[Callable[[str], Any], Callable[[Any], str]]] = {
    ".json": (json.loads, lambda settings: json.dumps(settings, indent=2) + "\n"),
    ".toml": (tomllib.loads, tomli_w.dumps),
}


class SettingsImporter:
    """Copies one agent's settings and instructions over those in a sandbox's home."""

    def __init__(self, agent: Agent, home: Path, redactor: Redactor) -> None:
        self._agent, self._home, self._redactor = agent, home, redactor
        self._settings_files = {PurePath(f.name, f.settings_file) for f in agent.folders}
        self._seen = self._files = self._bytes = 0
        self._omitted: list[str] = []

    def run(self) -> str:
        """Copies the files, and returns a line that says what was done."""
        for folder in self._agent.folders:
            named = os.environ.get(folder.variable)
            root = Path(named).resolve() if named else Path.home().resolve() / folder.name
            if found := self._follow(root, linked=False):
                for entry in folder.entries.split():
                    self._take(found[0] / entry, PurePath(folder.name, entry), found[1])
        omitted = ", ".join(self._omitted[:8]) + ", …" * (len(self._omitted) > 8)
        brought = f"brought {counted(self._files, 'file')} of {self._agent.name}"
        return f"{brought}, without {omitted}" if omitted else brought

    def _follow(self, path: Path, linked: bool) -> tuple[Path, bool] | None:
        """Follows one link, the user's own. A second may be a sandbox's, in a dotfiles repo."""
        if not path.is_symlink():
            return path, linked
        target = Path(os.path.normpath(path.parent / path.readlink()))
        if not linked and os.path.realpath(target) == str(target):
            return target, True
        self._omitted.append(f"{path.name} (a second link)")
        return None

    def _take(self, path: Path, name: PurePath, linked: bool) -> None:
        self._seen += 1
        if self._seen > MOST_FILES or self._bytes > MOST_BYTES:
            raise CrenelError(
                f"--bring takes at most {MOST_FILES} files and {MOST_BYTES >> 20} MB, and "
                f"{path} is past that. Mount large skills with -m instead"
            )
        if not (found := self._follow(path, linked)):
            return
        path, linked = found
        if path.is_dir():
            for child in sorted(path.glob("[!.]*")):
                self._take(child, name / child.name, linked)
        elif path.exists():
            self._copy(path, name)

    def _copy(self, path: Path, name: PurePath) -> None:
        try:
            content = read_bytes(path)
            is_settings = name in self._settings_files
            content = self._settings(content, name) if is_settings else self._text(content, name)
        except (CrenelError, ValueError, AttributeError):
            self._omitted.append(f"{name.name} (unreadable, or over 1 MB)")
            return
        write_in_home(self._home, name, content, executable=bool(path.stat().st_mode & 0o100))
        self._files += 1
        self._bytes += len(content)

    def _text(self, content: bytes, name: PurePath) -> bytes:
        if found := self._redactor.find(content):
            self._omitted.append(f"{counted(len(found), 'secret')} in {name.name}")
        return mask(content, found, 0, len(content))

    def _settings(self, content: bytes, name: PurePath) -> bytes:
        parse, write = _FORMATS[name.suffix]
        entries = parse(content.decode()).items()
        settings = {key: value for key, value in entries if key not in self._agent.host_keys}
        return write(dict(self._members(settings))).encode()

    def _members(self, table: dict[str, Any]) -> Iterator[tuple[str, Any]]:
        for key, value in table.items():
            if key in _SECRET_KEYS or key != self._redactor.text(key):
                self._omitted.append(self._redactor.text(key))
            elif isinstance(value, dict | list):
                yield key, self._within(value)
            elif (clean := self._redactor.value({key: value})[key]) == value:
                yield key, value
            elif clean == REDACTED:
                self._omitted.append(key)
            else:  # A hook without its command would be no valid setting.
                self._omitted.append(f"a secret in {key}")
                yield key, clean

    def _within(self, value: Any) -> Any:
        """Removes secrets from a table or list. A list may be a command, so keeps its length."""
        if isinstance(value, dict):
            return dict(self._members(cast(dict[str, Any], value)))
        items: list[Any] = []
        for item, clean in zip(value, self._redactor.value(value), strict=True):
            items.append(self._within(item) if isinstance(item, dict | list) else clean)
        return items
