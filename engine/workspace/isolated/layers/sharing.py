"""Chooses the dependency folders that a new or recycled copy shares, and gives it their layers."""

import os
import stat
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path

from ....guest.exclusions import REBUILDABLE, marks_of
from ....process import spawn
from ....util import paths
from ....util.errors import CrenelError
from ....util.paths import closing_fd
from ..file_copy import has_reflinks
from ..manifest import remove
from ..mirror import CheckRoom
from . import availability, store, versions, xattrs
from .overlay import Overlay
from .store import DependencyLayer

_REAL_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


class DependencySharing:
    """Checks the known layers on another core, while the caller copies the other files."""

    def __init__(self, workspace: Path, backend: str) -> None:
        """Call it before any thread is started."""
        self._workspace = workspace
        self._is_available = availability.is_available(backend)
        known = [*store.newest_layers(workspace).values()] if self._is_available else []
        self._checked: Callable[[], dict[DependencyLayer, bool]] = (
            spawn.compute(partial(_check, workspace, known)) if known else dict
        )

    def attach(self, files: Path, folders: Iterable[str], check_room: CheckRoom) -> set[str]:
        """Gives a copy a layer for each of its dependency folders that is large, and returns those.

        `files` has the folders above them already. Whatever it had of a shared folder goes, and the
        caller copies the others.
        """
        checked, overlay = self._checked(), Overlay(files)
        overlay.reset()
        wanted = [path for path in folders if os.access((files / path).parent, os.W_OK)]
        if not wanted or not self._is_available:
            return set()
        with store.locked(self._workspace):
            newest = store.newest_layers(self._workspace)
            for path in sorted(wanted, key=lambda path: (path.count("/"), path)):
                if not overlay.has_room_for(DependencyLayer.new(self._workspace, path)):
                    break
                earlier = newest.get(path)
                if layer := self._current_layer(path, earlier, checked, check_room):
                    overlay.add(layer)
                    _make_upper_folder(files, layer)
        return {layer.path for layer in overlay.layers}

    def _current_layer(
        self,
        path: str,
        earlier: DependencyLayer | None,
        checked: dict[DependencyLayer, bool],
        check_room: CheckRoom,
    ) -> DependencyLayer | None:
        """Returns a layer of the folder as it is now, or None if it is better copied."""
        workspace = self._workspace
        # A run that started at the same time may have made one since the check.
        if earlier and (checked if earlier in checked else _check(workspace, [earlier]))[earlier]:
            return earlier
        if os.path.lexists(workspace / path / ".git"):  # It needs a private git directory.
            return None
        folder = store.layers_dir()
        if not versions.is_large(workspace, path) or not xattrs.are_kept(folder):
            return None
        try:
            if has_reflinks(workspace, folder):
                return None
            return versions.make_layer(workspace, path, earlier, check_room)
        except OSError as error:
            raise CrenelError(f"cannot copy {workspace / path}: {error.strerror}") from None


def _check(workspace: Path, layers: list[DependencyLayer]) -> dict[DependencyLayer, bool]:
    return {layer: versions.is_current(workspace, layer) for layer in layers}


def _make_upper_folder(files: Path, layer: DependencyLayer) -> None:
    """Puts a layer's folder in the copy, with only the files by which checkpoints leave it out."""
    folder, shared = files / layer.path, layer.root / layer.path
    with closing_fd(os.open(folder.parent, _REAL_FOLDER)) as parent:
        remove(folder, parent)
    folder.mkdir(paths.PRIVATE)
    made = {Path()}
    for mark in map(Path, [] if folder.name in REBUILDABLE else marks_of(folder.name)):
        with (
            suppress(FileNotFoundError, NotADirectoryError),
            closing_fd(os.open(shared / mark.parent, _REAL_FOLDER)) as source,
            closing_fd(os.open(paths.make_private(folder / mark.parent), _REAL_FOLDER)) as target,
        ):
            made.add(mark.parent)
            versions.copy_entry(mark.name, os.lstat(mark.name, dir_fd=source), source, target)
    for way in sorted(made, reverse=True):
        found = os.lstat(shared / way)
        xattrs.mark_as_merged(folder / way)
        os.utime(folder / way, ns=(found.st_atime_ns, found.st_mtime_ns))
        os.chmod(folder / way, stat.S_IMODE(found.st_mode))
