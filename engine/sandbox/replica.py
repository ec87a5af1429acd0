"""Plans the volume of a sandbox that shares no disk with the host, and has it filled.

The source of each outermost mount is a *tree*, which is sent into the volume. Every mount then
shows a path in that volume. What another mount covers, such as a denied file, is never sent: an
empty mount point takes its place.
"""

import os
import socket
import stat
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from ..model.mount import Mount
from ..util.errors import CrenelError
from ..workspace.messages import ReplicatedTree
from .host_python import belongs_to_init

type _Sender = Callable[[list[ReplicatedTree], socket.socket], None]

_EMPTY = "empty"


class VolumeMount(NamedTuple):
    path: str
    """A file or folder in the volume, relative to its top."""
    target: Path
    read_only: bool


class Replica:
    """Holds the mounts for a back end to make, and takes the stream that leads to their volume."""

    def __init__(self, mounts: Sequence[Mount], empty: Collection[Path], send: _Sender) -> None:
        """Takes `mounts` with the outer ones first. The sources in `empty` are sent as empty."""
        self._send = send
        self._empty = ReplicatedTree(name=_EMPTY, source="", writable=False, mount_points={})
        self._by_source: dict[Path, ReplicatedTree] = {}
        sent = [mount for mount in mounts if not belongs_to_init(mount.target)]
        self._covered = _covered(sent)
        places = {
            source: self._add_empty(source) if source in empty else self._add(source)
            for source in sorted({mount.source for mount in sent})
        }
        for mount in sent:
            if not mount.read_only and mount.source not in empty:
                self._by_source[self._top_of(mount.source)].writable = True
        self.mounts = [VolumeMount(places[source], target, ro) for source, target, ro in sent]
        """All but init's own code and Python, with the outer ones first."""

    @property
    def trees(self) -> list[ReplicatedTree]:
        return [self._empty, *self._by_source.values()]

    def send(self, stream: socket.socket) -> None:
        """Fills the volume through its file server's stream, which the caller must not use again.

        It blocks until every path in `mounts` is there, or raises CrenelError.
        """
        self._send(self.trees, stream)

    def _add_empty(self, source: Path) -> str:
        name = str(len(self._empty.mount_points))
        mode = source.stat().st_mode
        kind = stat.S_IFDIR if stat.S_ISDIR(mode) else stat.S_IFREG
        self._empty.mount_points[name] = kind | stat.S_IMODE(mode)
        return f"{_EMPTY}/{name}"

    def _add(self, source: Path) -> str:
        """Returns a source's path in the volume. It becomes a tree, unless one holds it already."""
        if not (source.is_dir() or source.is_file()):
            raise CrenelError(f"{source} cannot be sent to the sandbox: it is no file or folder")
        if (top := self._top_of(source)) not in self._by_source:
            inside = {at for at in self._covered if top in at.parents}
            points = {
                str(at.relative_to(top)): self._covered[at]
                for at in inside
                if inside.isdisjoint(at.parents)
            }
            self._by_source[top] = ReplicatedTree(
                name=str(len(self._by_source)), source=str(top), writable=False, mount_points=points
            )
        return str(self._by_source[top].name / source.relative_to(top))

    def _top_of(self, source: Path) -> Path:
        """Returns the source of the tree that holds a path, or the path itself if none does."""
        for step in (source, *source.parents):
            if step in self._by_source:
                return step
            if step in self._covered:
                break
        return source


def _covered(mounts: Sequence[Mount]) -> dict[Path, int]:
    """Returns the host's paths that a mount hides, each with the mode of its mount point."""
    by_target = {mount.target: mount for mount in mounts}
    covered: dict[Path, int] = {}
    for source, target, _ in mounts:
        if outer := next(filter(None, map(by_target.get, target.parents)), None):
            under = outer.source / target.relative_to(outer.target)
            if under != source:
                mode = stat.S_IFDIR | 0o755 if source.is_dir() else stat.S_IFREG | 0o644
                # An engine follows a link in the way, so what that leads to is hidden.
                covered[Path(os.path.realpath(under))] = mode
    return covered
