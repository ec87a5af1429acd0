"""Reads the workspace's `agent.yaml`, and tracks whether the user has accepted it as it stands."""

import hashlib
import os
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ..policy.fs_exec_rules import FsExecRule
from ..util import paths
from ..util.text import escape_controls
from ..util.text_files import read_bytes
from .layers import Layer, read_layer
from .options import OPTIONS
from .values import ValueSource

FILE_NAME = "agent.yaml"


class ProjectFile(NamedTuple):
    workspace: Path
    layer: Layer
    digest: str | None
    """SHA-256 over all that is trusted; None when there is no file."""

    @classmethod
    def read(cls, workspace: Path) -> "ProjectFile":
        """Reads each file once, so that what is trusted is what takes effect."""
        if not os.path.lexists(workspace / FILE_NAME):
            return cls(workspace, {}, None)
        content = read_bytes(workspace / FILE_NAME)
        layer = read_layer(content, ValueSource(FILE_NAME, workspace), users_own=False)
        return cls(workspace, layer, _digest(content, layer, workspace))

    @property
    def is_trusted(self) -> bool:
        """Says whether this is the version accepted last: a sandbox could restore a wider one.

        Removing the file is a change as well, since its deny rules go with it.
        """
        return self._accepted()[:1] == ([self.digest] if self.digest else [])

    @property
    def status(self) -> str:
        if self.is_trusted:
            return f"{FILE_NAME} is trusted"
        if self.digest is None:
            return f"{FILE_NAME} was removed after you trusted it"
        if self._accepted():
            return f"{FILE_NAME}, or something that it names, has changed since you trusted it"
        return f"{FILE_NAME} is new here, and not trusted yet"

    def trust(self) -> None:
        if self.digest is None:
            self._trust_file.unlink(missing_ok=True)
        else:
            text = "\n".join([self.digest, *self._permissions()])
            paths.write_private(self._trust_file, text.encode())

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
        return [escape_controls(f"{name:<11} {text}") for name, text in _described(self.layer)]

    def _accepted(self) -> list[str]:
        """Returns the digest that was accepted last and then its permissions, if there is one."""
        file = self._trust_file
        return file.read_bytes().decode().split("\n") if file.exists() else []

    @property
    def _trust_file(self) -> Path:
        """Names the trust file by folder, since `git init` in a sandbox changes the project."""
        return paths.state_dir() / "trust" / hashlib.sha256(bytes(self.workspace)).hexdigest()


def _described(layer: Layer) -> Iterator[tuple[str, str]]:
    for name, option in OPTIONS.items():
        if option.shape == "words" and name in layer:
            yield name, shlex.join(layer[name])
            continue
        for value in layer.get(name, ()):
            yield name, option.describe(value)
            if name == "dockerfile":
                lines = value.content.decode(errors="replace").splitlines()
                yield from (("", f"| {line}") for line in lines)


def _digest(content: bytes, layer: Layer, workspace: Path) -> str:
    """Hashes all that is trusted. Workspace paths count as relative, so checkouts agree."""
    dockerfiles = layer.get("dockerfile", [])
    places = [*(file.path for file in dockerfiles), *(m.source for m in layer.get("mounts", ()))]
    rules = (line for line in layer.get("policy", ()) if isinstance(line, FsExecRule))
    places += [rule.base for rule in rules if rule.base]
    parts = [content, *(file.content for file in dockerfiles)]
    parts += [bytes(p.relative_to(workspace) if p.is_relative_to(workspace) else p) for p in places]
    return hashlib.sha256(b"".join(hashlib.sha256(part).digest() for part in parts)).hexdigest()
