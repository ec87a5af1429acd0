"""Reads the files of a project for `crenel init`, and collects what is to be said of them."""

import os
from pathlib import Path

from ..util.errors import CrenelError
from ..util.text import clip
from ..util.text_files import as_text, read_bytes
from .withheld import WithheldValues

# Compose files that extend and include one another could otherwise be read without end.
READ_LIMIT = 500


class ProjectFiles:
    """Reads only within the workspace: a cloned file may name, or link to, any of the user's."""

    def __init__(self, workspace: Path) -> None:
        self.workspace = Path(os.path.realpath(workspace))
        self.withheld = WithheldValues()
        self.sources: list[str] = []
        """The names of the `devcontainer.json` and the Compose files that were read."""
        self.notes: dict[str, None] = {}
        """What was left out or changed, each once."""
        self._reads = 0

    def note(self, subject: str, text: str) -> None:
        self.notes[clip(self.withheld.shown(f"{subject}: {text}"), 400)] = None

    def path(self, folder: Path, text: str) -> Path:
        """Returns where a path leads. One in a home folder, or with a withheld part, leads out."""
        if text.startswith("~") or not text.isprintable() or text[1:3] in (":\\", ":/"):
            return Path("/")
        return Path(os.path.realpath(folder / text))

    def has(self, path: Path) -> bool:
        """Says whether a resolved path is in the workspace, and not in a git directory."""
        if not path.is_relative_to(self.workspace):
            return False
        return ".git" not in map(str.lower, path.relative_to(self.workspace).parts)

    def has_file(self, path: Path) -> bool:
        return self.has(path) and os.path.isfile(path)

    def name(self, path: Path) -> str:
        return str(path.relative_to(self.workspace)) if self.has(path) else "a path elsewhere"

    def read(self, path: Path) -> str:
        if not self.has(Path(os.path.realpath(path))):
            raise CrenelError(f"{path} leads out of this folder, so it is not read")
        self._reads += 1
        if self._reads > READ_LIMIT:
            raise CrenelError(f"an import reads at most {READ_LIMIT} files")
        return as_text(read_bytes(path), self.name(path)).replace("\r\n", "\n")

    def read_source(self, path: Path) -> str:
        text = self.read(path)
        if self.name(path) not in self.sources:
            self.sources.append(self.name(path))
        return text
