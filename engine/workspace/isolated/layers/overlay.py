"""Describes the overlay that shows a copy with its layers, for a back end to mount.

It covers the whole workspace, so that a dependency folder is no mount point and can be removed.
The copy is its upper folder. So the host finds all other files there as ordinary ones, but of a
shared folder only what the sandbox has changed.
"""

import math
import os
import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

from ....guest.nofollow import open_folder
from ....util import paths
from ....util.paths import closing_fd
from . import xattrs
from .store import DependencyLayer, read_references

# mount(2) reads one page of options.
OPTIONS_LIMIT = 4095


class Overlay:
    """Keeps which layers one copy has, in a folder beside the copy's files."""

    def __init__(self, upper: Path) -> None:
        self.upper = upper
        self.work = upper.parent / "overlay" / "work"
        """The kernel's own, in which it prepares files."""
        self.flattened = self.work.with_name("flattened")
        """A file whose time says when a layer was last copied into the upper folder."""
        self._references = self.work.with_name("layers")
        self.layers = read_references(self._references.glob("*"))

    def options(self, more: Iterable[DependencyLayer] = ()) -> str:
        """Returns the mount's options. Any user may give them in a user namespace."""
        lower = ":".join(_escaped(layer.root) for layer in (*self.layers, *more))
        upper, work = _escaped(self.upper), _escaped(self.work)
        # A kernel may have `index` on by default, which would tie the copy to one set of layers.
        return f"lowerdir={lower},upperdir={upper},workdir={work},userxattr,index=off"

    def has_room_for(self, layer: DependencyLayer) -> bool:
        return len(os.fsencode(self.options([layer]))) <= OPTIONS_LIMIT

    def add(self, layer: DependencyLayer) -> None:
        """Refers to a layer, which keeps it from being removed. Hold the lock of the store."""
        paths.make_private(self.work)
        os.link(layer.reference, paths.make_private(self._references) / layer.name)
        self.layers.append(layer)

    def drop(self, layers: Collection[DependencyLayer]) -> None:
        """Stops referring to some layers."""
        for layer in layers:
            (self._references / layer.name).unlink(missing_ok=True)
        self.layers = [layer for layer in self.layers if layer not in layers]

    def reset(self) -> None:
        """Drops all layers, and whatever an earlier mount has left."""
        paths.remove_tree(self.work.parent)
        self.layers = []

    def mark_way_to(self, path: str) -> None:
        """Marks as merged the folders that the host has made for a mount in a shared folder."""
        at = self.upper / path
        for folder in (at, *at.parents) if self.layers_near(at) else ():
            if self.upper in folder.parents:
                with suppress(OSError), closing_fd(open_folder(folder, os.O_RDONLY)) as fd:
                    xattrs.mark_as_merged(fd)

    def without_flattening(self, changed: set[str], since: float) -> set[str]:
        """Returns the changed paths, less those last written by a flattening since then."""
        if not changed or (ended := paths.modified(self.flattened)) < since:
            return changed
        return {path for path in changed if _changed_at(path) > ended}

    def layers_near(self, path: Path) -> list[DependencyLayer]:
        """Returns the layers whose folder is at, above or below a path of the copy."""
        folders = ((layer, self.upper / layer.path) for layer in self.layers)
        return [
            layer for layer, at in folders if paths.is_within(at, path) or paths.is_within(path, at)
        ]


def _changed_at(path: str) -> float:
    try:
        return os.lstat(path).st_ctime
    except OSError:
        return math.inf


def _escaped(path: Path) -> str:
    return re.sub(r"[\\,:]", r"\\\g<0>", str(path))
