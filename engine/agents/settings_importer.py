"""Copies an agent's settings and instructions into the sandbox for `--bring`, without secrets."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path, PurePath
from typing import Any, cast

from ..model.zones import mcp_url
from ..record.redaction.redactor import Redactor, mask
from ..util.errors import CrenelError
from ..util.text import counted, escape_controls, first_few
from ..util.text_files import SIZE_LIMIT, read_bytes
from . import links
from .agent import Agent, SettingsFolder
from .home import STATE_LIMIT, merge_in_home, write_in_home
from .settings_formats import FORMATS
from .settings_secrets import SecretFilter

# Far more than anyone's instructions and skills, and still copied in about a second.
MOST_FILES = 5000
MOST_BYTES = 64 * 1024 * 1024
# The YAML at the head of a subagent's or a skill's Markdown, which may define MCP servers.
_FRONT_MATTER = re.compile(rb"(?:\xef\xbb\xbf)?---[ \t]*\r?\n(.*?\n)---", re.DOTALL)
# The folders whose JSON, TOML and YAML files are settings too.
_SETTINGS_FOLDERS = ("agents", "hooks")
# The agents' names for their table of MCP servers.
_SERVER_TABLES = ("mcpServers", "mcp_servers", "mcp")


class SettingsImporter:
    """Copies one agent's settings and instructions over those in a sandbox's home."""

    def __init__(
        self, agent: Agent, home: Path, redactor: Redactor, writable: Sequence[Path]
    ) -> None:
        """`writable` lists the folders that this run can write, the workspace first."""
        self._agent, self._home, self._redactor, self._writable = agent, home, redactor, writable
        self._settings_files = {
            PurePath(folder.name, file): folder
            for folder in agent.folders
            for file in folder.settings_files.split()
        }
        self._seen = self._files = self._bytes = 0
        self._omitted: list[str] = []
        self._stripped_servers: list[str] = []
        self._filter = SecretFilter(redactor, self._omitted)

    def run(self) -> str:
        """Copies the files, and returns a line that says what was done."""
        for folder in self._agent.folders:
            variable, _, below = folder.variable.partition("/")
            named = os.environ.get(variable)
            root = Path(named).resolve() / below if named else Path.home().resolve() / folder.name
            if found := self._follow(root, linked=False):
                for entry in folder.entries.split():
                    self._take(found[0] / entry, PurePath(folder.name, entry), found[1])
        left_out = [*dict.fromkeys(self._omitted)]
        omitted = ", ".join(left_out[:8]) + ", …" * (len(left_out) > 8)
        brought = f"copied in {counted(self._files, 'file')} of your {self._agent.title} settings"
        brought += f", without {omitted}" * bool(omitted)
        if names := first_few([*dict.fromkeys(self._stripped_servers)]):
            brought += (
                f". If an MCP server ({names}) needs that, run it in a zone with `stdio: true` "
                f"and a grant, and give the agent {mcp_url('ZONE')}"
            )
        return brought

    def _follow(self, path: Path, linked: bool) -> tuple[Path, bool] | None:
        if not (found := links.follow(path, self._writable, linked=linked)):
            self._omitted.append(f"{path.name} (a link that a sandbox may have made)")
        return found

    def _take(self, path: Path, name: PurePath, linked: bool, above: Sequence[Path] = ()) -> None:
        self._seen += 1
        if self._seen > MOST_FILES or self._bytes > MOST_BYTES:
            raise CrenelError(
                f"--bring takes at most {MOST_FILES} files and {MOST_BYTES >> 20} MB, and "
                f"{path} is past that. Mount large skills with -m instead"
            )
        if not (found := self._follow(path, linked)) or found[0] in above:
            return
        path, linked = found
        if path.is_dir():
            for child in sorted(path.glob("[!.]*")):
                self._take(child, name / child.name, linked, (*above, path))
        elif path.exists():
            self._copy(path, name)

    def _copy(self, path: Path, name: PurePath) -> None:
        folder = self._settings_files.get(name)
        is_state = folder and folder.only
        limit = STATE_LIMIT if is_state else SIZE_LIMIT
        try:
            content = read_bytes(path, limit)
            settings = self._settings(content, name, folder) if folder else None
        except (CrenelError, ValueError, RecursionError):
            self._omitted.append(f"{name.name} (unreadable, or over {limit >> 20} MB)")
            return
        if not is_state:
            write = FORMATS[name.suffix].write if folder else None
            content = write(settings).encode() if write else self._text(content, name)
            write_in_home(self._home, name, content, executable=bool(path.stat().st_mode & 0o100))
            self._files += 1
            self._bytes += len(content)
        elif settings and merge_in_home(self._home, str(name), settings, lambda _: True):
            self._files += 1
        elif settings:
            self._omitted.append(f"{name.name} (the sandbox's own is not JSON)")

    def _text(self, content: bytes, name: PurePath) -> bytes:
        if name.suffix == ".md" and (head := _FRONT_MATTER.match(content)):
            cleaned = self._without_secrets(head[1], ".yml")
            content = content[: head.start(1)] + cleaned + content[head.end(1) :]
        elif name.suffix in FORMATS and not {*name.parts}.isdisjoint(_SETTINGS_FOLDERS):
            content = self._without_secrets(content, name.suffix)
        if found := self._redactor.find(content):
            self._omitted.append(f"{counted(len(found), 'secret')} in {name.name}")
        return mask(content, found, 0, len(content))

    def _without_secrets(self, content: bytes, suffix: str) -> bytes:
        """Returns what may be settings, written anew only if they parse and hold a secret."""
        with suppress(ValueError, RecursionError):
            settings: Any = FORMATS[suffix].parse(content.decode("utf-8-sig"))
            is_table = isinstance(settings, dict | list)
            if is_table and (clean := self._filter.clean(settings)) != settings:
                return FORMATS[suffix].write(clean).encode()
        return content

    def _settings(self, content: bytes, name: PurePath, folder: SettingsFolder) -> Any:
        settings = FORMATS[name.suffix].parse(content.decode("utf-8-sig"))
        if not isinstance(settings, dict | list):
            raise ValueError("it holds no settings")
        for key in self._agent.host_keys:
            if _pop(settings, self._steps(key)):
                self._omitted.append(key)
        if folder.only:
            taken = [_pop(settings, self._steps(key)) for key in folder.only]
            settings = {key: value for table in taken for key, value in table.items()}
        clean = self._filter.clean(settings)
        kept = dict(_stdio_servers(clean))
        for server, entry in _stdio_servers(settings):
            if server in kept and kept[server] != entry:
                self._stripped_servers.append(escape_controls(server))
        return clean

    def _steps(self, key: str) -> list[str]:
        return [step.format(workspace=self._writable[0]) for step in key.split(".")]


def _stdio_servers(settings: Any) -> Iterator[tuple[str, Any]]:
    """Yields the name and entry of each MCP server that the agent would start itself."""
    for key, value in _members(settings):
        if key in _SERVER_TABLES:
            yield from (it for it in _members(value) if "command" in dict(_members(it[1])))
        else:
            yield from _stdio_servers(value)


def _members(value: Any) -> Iterable[tuple[str, Any]]:
    return cast(dict[str, Any], value).items() if isinstance(value, dict) else ()


def _pop(settings: Any, steps: Sequence[str]) -> dict[str, Any]:
    """Removes a nested key, and returns a table that holds it alone, or else an empty one."""
    first, *rest = steps
    if not isinstance(settings, dict) or first not in settings:
        return {}
    table = cast(dict[str, Any], settings)
    found = _pop(table[first], rest) if rest else table.pop(first)
    return {} if found == {} else {first: found}
