"""Keeps the layers, each of which is one version of one dependency folder and never changes.

A copy refers to a layer by a hard link to the layer's reference file. So the count of that file's
links tells whether the layer is in use, however a copy is moved or removed.
"""

import hashlib
import json
import os
import time
from collections.abc import Iterable
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import NamedTuple, Self

from ....model.backends import BACKENDS
from ....util import paths

# Seconds for which a folder's newest layer waits for another run.
KEPT_UNUSED = 14 * 86400

_REFERENCE = "reference"


class DependencyLayer(NamedTuple):
    name: str
    """Its workspace's key, then the time at which it was made. So later ones sort last."""
    path: str
    """The dependency folder's, relative to the workspace."""

    @classmethod
    def new(cls, workspace: Path, path: str) -> Self:
        return cls(f"{_key(workspace)}-{time.time_ns():x}", path)

    @property
    def folder(self) -> Path:
        return layers_dir() / self.name

    @property
    def root(self) -> Path:
        """Stands for the workspace, and holds nothing but the dependency folder."""
        return self.folder / "files"

    @property
    def reference(self) -> Path:
        return self.folder / _REFERENCE

    def publish(self) -> None:
        """Marks the layer as complete."""
        paths.write_private(self.reference, json.dumps(self).encode())


def layers_dir() -> Path:
    return paths.state_dir() / "layers"


def refusal_file(backend: str) -> Path:
    """Returns the file whose time says when a back end last failed to mount an overlay."""
    return layers_dir() / f"{backend}.refused"


def read_references(files: Iterable[Path]) -> list[DependencyLayer]:
    """Returns the layers that reference files name, oldest first, less any that has gone."""
    layers: list[DependencyLayer] = []
    for file in files:
        with suppress(OSError, ValueError, TypeError):
            layers.append(DependencyLayer(*json.loads(file.read_bytes())))
    return sorted(layer for layer in layers if layer.reference.exists())


def newest_layers(workspace: Path) -> dict[str, DependencyLayer]:
    """Returns the newest layer of each of a workspace's dependency folders, by its path."""
    return {layer.path: layer for layer in _layers(_key(workspace))}


def locked(workspace: Path) -> AbstractContextManager[None]:
    """Keeps other processes from making or removing the workspace's layers."""
    return _locked(_key(workspace), wait=True)


def remove_unused(*, everything: bool = False) -> int:
    """Removes the layers that no copy refers to, and returns their number.

    Without `everything`, a folder's newest stays until no run has taken it for `KEPT_UNUSED`.
    With it, a back end that has refused an overlay is tried again too.
    """
    count = 0
    for backend in BACKENDS if everything else ():
        refusal_file(backend).unlink(missing_ok=True)
    for key in {folder.name.partition("-")[0] for folder in layers_dir().glob("*-*")}:
        with suppress(OSError), _locked(key, wait=False):
            newest = {layer.path: layer.name for layer in _layers(key)}.values()
            for folder in [*layers_dir().glob(f"{key}-*")]:
                if not _is_needed(folder, may_wait=not everything and folder.name in newest):
                    (folder / _REFERENCE).unlink(missing_ok=True)
                    paths.remove_tree(folder)
                    count += 1
    return count


def _is_needed(folder: Path, *, may_wait: bool) -> bool:
    try:
        found = os.stat(folder / _REFERENCE)
    except FileNotFoundError:  # Its maker was killed.
        return False
    # The change time moves whenever a link comes or goes.
    return found.st_nlink > 1 or (may_wait and time.time() - found.st_ctime < KEPT_UNUSED)


def _layers(key: str) -> list[DependencyLayer]:
    return read_references(layers_dir().glob(f"{key}-*/{_REFERENCE}"))


def _locked(key: str, *, wait: bool) -> AbstractContextManager[None]:
    return paths.locked(paths.make_private(layers_dir()) / f"{key}.lock", wait=wait)


def _key(workspace: Path) -> str:
    return hashlib.sha256(bytes(workspace)).hexdigest()[:16]
