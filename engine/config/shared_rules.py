"""Reads the files of rules that a project's file names, as in `use ./team.rules`.

A sandbox can write them. So each is read once, with the project's file, and trusted with it.
"""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from ..model.project import repositories_around
from ..util.errors import CrenelError, error_context
from ..util.text_files import SIZE_LIMIT, read_bytes
from .fragment_lines import DEPTH_LIMIT, FragmentLine, parse_fragment
from .layers import Layer
from .policy_lines import Use
from .values import ValueSource

FILE_LIMIT = 64


class SharedFile(NamedTuple):
    """Stands in for a `use` line, with what its file held."""

    name: str
    """The path from the workspace, with every link resolved."""
    content: bytes
    lines: "tuple[FragmentLine | SharedFile, ...]"


class SharedFiles:
    def __init__(self, workspace: Path) -> None:
        self.files: dict[str, SharedFile] = {}
        self._workspace = workspace
        self._open: list[str] = []
        self._count = self._size = 0

    def read_into(self, layer: Layer) -> None:
        """Replaces each `use` of a path in the layer's policy with that file."""
        if "policy" in layer:
            layer["policy"] = [*self._with_files(layer["policy"], self._workspace)]

    def _with_files(
        self, lines: Iterable[FragmentLine], folder: Path
    ) -> Iterator[FragmentLine | SharedFile]:
        for line in lines:
            yield self._file(line, folder) if isinstance(line, Use) and line.path else line

    def _file(self, use: Use, folder: Path) -> SharedFile:
        with error_context(use.origin):
            path = self._locate(use.name, folder)
            name = os.path.relpath(path, self._workspace)
            name = name if name.startswith("../") else f"./{name}"
            if name in self.files:
                return self.files[name]
            content = self._read(path, name)
        self._open.append(name)
        parsed = parse_fragment(content, ValueSource(name, self._workspace))
        self.files[name] = SharedFile(name, content, tuple(self._with_files(parsed, path.parent)))
        return self.files[self._open.pop()]

    def _locate(self, text: str, folder: Path) -> Path:
        if not text.startswith("."):
            raise CrenelError("give the path from this file's folder, as in: use ./team.rules")
        is_top = os.path.lexists(self._workspace / ".git")
        top = [*([] if is_top else repositories_around(self._workspace)), self._workspace][0]
        path = Path(os.path.realpath(folder / text))
        if not path.is_relative_to(top):
            raise CrenelError(
                f"{text} leads to {path}, outside {top}. Keep shared rules in the repository, "
                "and your own in a fragment"
            )
        return path

    def _read(self, path: Path, name: str) -> bytes:
        if name in self._open:
            cycle = [*self._open[self._open.index(name) :], name]
            raise CrenelError(f"these files use one another: {' → '.join(cycle)}")
        if len(self._open) == DEPTH_LIMIT:
            raise CrenelError(f"files of rules nest at most {DEPTH_LIMIT} deep")
        content = read_bytes(path)
        self._count += 1
        self._size += len(content)
        if self._count > FILE_LIMIT or self._size > SIZE_LIMIT:
            raise CrenelError(
                f"a project uses at most {FILE_LIMIT} files of rules, "
                f"of {SIZE_LIMIT // 1024} KB together"
            )
        return content
