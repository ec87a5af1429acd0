"""Reads the workspace's `agent.yaml` or `crenel.yaml`, and says if the user has accepted it."""

import hashlib
import os
import shlex
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from ..agents.recognition import recognise
from ..policy.fs_exec_rules import FsExecRule
from ..util.errors import CrenelError
from ..util.text import escape_controls
from ..util.text_files import read_bytes
from . import trust_store
from .fragment_lines import FragmentLine, describe_line
from .layers import Layer, read_layer
from .options import OPTIONS, ZONE_OPTIONS, Option
from .shared_rules import SharedFile, SharedFiles
from .values import ValueSource

FILE_NAME = "agent.yaml"
# Other tools use the first name too. A file of this name is read in its place.
OWN_FILE_NAME = "crenel.yaml"
PASSED_OVER = f"{FILE_NAME} looks like another tool's, so it is not read"


class ProjectFile(NamedTuple):
    workspace: Path
    name: str
    layer: Layer
    digest: str | None
    """SHA-256 over all that is trusted; None when there is no file of Crenel's."""
    is_foreign: bool = False
    """Whether the file is another tool's, which counts as having none."""

    @classmethod
    def read(cls, workspace: Path) -> "ProjectFile":
        """Reads each file once, so that what is trusted is what takes effect."""
        name = name_in(workspace)
        if not os.path.lexists(workspace / name):
            return cls(workspace, name, {}, None)
        content = b""
        try:
            content = read_bytes(workspace / name)
            layer = read_layer(content, ValueSource(name, workspace), users_own=False)
        except CrenelError as error:
            from .foreign_file import is_foreign

            if name == OWN_FILE_NAME:
                raise
            if is_foreign(content):
                return cls(workspace, name, {}, None, is_foreign=True)
            raise CrenelError(
                f"{error}\nIf {name} is another tool's, add a {OWN_FILE_NAME}, "
                "which is read in its place. `crenel init` writes one"
            ) from None
        layers: list[Layer] = [layer, *(zone.layer for zone in layer.get("zones", ()))]
        shared = SharedFiles(workspace)
        for each in layers:
            shared.read_into(each)
        digest = _digest(name, content, layers, [*shared.files.values()], workspace)
        return cls(workspace, name, layer, digest)

    @property
    def is_trusted(self) -> bool:
        """Says whether this is the version accepted last: a sandbox could restore a wider one.

        Removing the file is a change as well, since its deny rules go with it.
        """
        return self._accepted()[:1] == ([self.digest] if self.digest else [])

    @property
    def status(self) -> str:
        if self.is_trusted:
            return f"{self.name} is trusted"
        if self.is_foreign:
            return f"{PASSED_OVER}, and the rules that you trusted would go"
        name = self.name
        if name != FILE_NAME and os.path.lexists(self.workspace / FILE_NAME):
            name += f" (read in place of {FILE_NAME})"
        if not self._accepted():
            return f"{name} is new here, and not trusted yet"
        if not trust_store.has_own_record(self.workspace):
            difference = "is not the version" if self.digest else "is missing, unlike the one"
            return f"this worktree's {name} {difference} that you trusted in its repository"
        if self.digest is None:
            return f"{name} or {OWN_FILE_NAME} was removed after you trusted it"
        return f"{name}, or something that it names, has changed since you trusted it"

    def layer_over(self, users: Layer) -> Layer:
        """Returns what the file adds to the user's own settings. It cannot raise their budget."""
        own, wanted = (layer.get("budget", [None])[0] for layer in (users, self.layer))
        return self.layer | {"budget": [min(own, wanted or own)]} if own else self.layer

    def trust(self) -> None:
        trust_store.accept(self.workspace, self._record())

    def keep_trust(self) -> None:
        """Makes inherited trust a worktree's own, before a sandbox can change its `.git`."""
        if not trust_store.has_own_record(self.workspace):
            trust_store.stop_inheriting(self.workspace, self._record())

    def review(self) -> list[str]:
        """Lists what the file allows, marking changes from the accepted version `+` or `-`."""
        now, before = self._permissions(), self._accepted()[1:]
        added = set(now).difference(before) if self._accepted() else set[str]()
        removed = set(before).difference(now)
        return [
            *(f"{'+' if line in added else ' '} {line}" for line in now),
            *(f"- {line}" for line in before if line in removed),
        ]

    def _permissions(self) -> list[str]:
        return [escape_controls(line) for line in _described(self.layer, OPTIONS)]

    def _record(self) -> list[str]:
        return [self.digest, *self._permissions()] if self.digest else []

    def _accepted(self) -> list[str]:
        """Returns the digest that was accepted last and then its permissions, if there is one."""
        return trust_store.accepted(self.workspace)


def name_in(workspace: Path) -> str:
    """Returns the name of the file that counts in a folder, whether or not it exists."""
    return OWN_FILE_NAME if os.path.lexists(workspace / OWN_FILE_NAME) else FILE_NAME


def _described(layer: Layer, options: Mapping[str, Option]) -> Iterator[str]:
    """Yields a line for each value. A zone's lines all name it, so that moving one is a change."""
    for name, option in options.items():
        if option.shape == "zones":
            for zone in layer.get(name, ()):
                lines = _described(zone.layer, ZONE_OPTIONS)
                yield from (f"zone {zone.name}: {line}" for line in lines)
        elif option.shape == "words" and name in layer:
            rights = _agents_rights(layer) if options is OPTIONS else ""
            yield f"{name:<11} {shlex.join(layer[name])}{rights}"
        elif name == "policy":
            yield from (f"{name:<11} {line}" for line in _policy(layer.get(name, ()), set()))
        else:
            for value in layer.get(name, ()):
                yield f"{name:<11} {option.describe(value)}"
                if name == "dockerfile":
                    lines = value.content.decode(errors="replace").splitlines()
                    yield from (f"{'':<11} | {line}" for line in lines)


def _policy(lines: Iterable[FragmentLine | SharedFile], shown: set[str]) -> Iterator[str]:
    """Yields the lines, with those of each file beneath its first `use`."""
    for line in lines:
        if not isinstance(line, SharedFile):
            yield describe_line(line)
            continue
        yield f"use {line.name}"
        if line.name not in shown:
            shown.add(line.name)
            yield from (f"| {text}" for text in _policy(line.lines, shown))


def _agents_rights(layer: Layer) -> str:
    """Says what the file's command gets for being an agent's, unless another line does."""
    found = recognise(layer["command"])
    if not found or layer.get("agent_setup", ["auto"]) != ["auto"]:
        return ""
    return f" (gets the rules of {found.agent.title} and your stored grant for it)"


def _digest(
    name: str, content: bytes, layers: list[Layer], shared: list[SharedFile], workspace: Path
) -> str:
    """Hashes all that is trusted. Workspace paths count as relative, so checkouts agree."""
    dockerfiles, mounts, lines = (
        [value for each in layers for value in each.get(key, ())]
        for key in ("dockerfile", "mounts", "policy")
    )
    places = [*(file.path for file in dockerfiles), *(mount.source for mount in mounts)]
    lines += [line for file in shared for line in file.lines]
    rules = (line for line in lines if isinstance(line, FsExecRule))
    places += [rule.base for rule in rules if rule.base]
    parts = [content, *(file.content for file in dockerfiles)]
    parts += [bytes(p.relative_to(workspace) if p.is_relative_to(workspace) else p) for p in places]
    parts += [part for file in shared for part in (os.fsencode(file.name), file.content)]
    # A link that is turned from one of these files to another would move rules between zones.
    parts += [os.fsencode(line.name) for line in lines if isinstance(line, SharedFile)]
    if name != FILE_NAME:
        # Or a sandbox's copy under this name would be trusted, and hide the user's later edits.
        parts.insert(0, b"\0" + name.encode())
    return hashlib.sha256(b"".join(hashlib.sha256(part).digest() for part in parts)).hexdigest()
