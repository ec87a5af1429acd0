"""Mounts the host's files within the sandbox's home, out of reach of other runs that share it.

bubblewrap finds a mount point by its path, so a link that another run has left could make it create
a path of the host, or part a guard from the mount that it guards. So bubblewrap builds each tree of
mounts in a staging folder, and a helper binds it, in one step, to a place that it holds open.
"""

import ctypes
import os
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ....guest.nofollow import OPEN_PATH, open_folder
from ....model import guest_paths
from ....model.mount import Mount
from ....util.paths import closing_fd
from ...home import Kind, outermost_in_home

STAGING = guest_paths.ROOT / "staging"
STAGED = re.compile(rf"{STAGING}/\d+")

# The folders within a merged one that installers add to as well.
_MERGED_WITHIN = re.compile(r"python[\d.]+t?|site-packages|node_modules")
_MS_BIND, _MS_REC, _MNT_DETACH = 0x1000, 0x4000, 2


class _Bind(NamedTuple):
    stage: Path
    target: Path
    kind: Kind


class HomeMounts:
    def __init__(self, mounts: Sequence[Mount], merged: Collection[Mount]) -> None:
        """The `merged` folders are shown entry by entry, so that a sandbox can add its own."""
        self._mounts = {mount.target: mount for mount in mounts}
        self._home = f"{guest_paths.host_home()}/"
        tops = outermost_in_home(self._mounts)
        folders = {top for top in tops if self._mounts[top] in merged}
        tops += (target for target in self._mounts if target.parent in folders)
        self._stages = {top: STAGING / str(number) for number, top in enumerate(tops)}
        self._binds: list[_Bind] = []
        for top, stage in self._stages.items():
            source = self._mounts[top].source
            if top in folders:
                self._binds += self._entries(stage, source, top)
            else:
                self._binds.append(_Bind(stage, top, "folder" if source.is_dir() else "file"))

    def places(self) -> dict[Path, Kind]:
        return {bind.target: bind.kind for bind in self._binds}

    def staged(self, target: Path) -> str:
        """Returns where bubblewrap is to put the mount that has this target."""
        if not str(target).startswith(self._home):
            return str(target)
        stages = filter(None, map(self._stages.get, (target, *target.parents)))
        return f"{next(stages, '')}{target}"

    def attach(self, namespace: int) -> None:
        """Binds each tree to its place, and takes the staging folder away.

        The caller is a child that has all rights in the sandbox's user namespace.
        """
        inside = f"/proc/self/fd/{enter(namespace)}/."
        libc = ctypes.CDLL(None, use_errno=True)
        for stage, target, _ in self._binds:
            with (
                suppress(_Gone),
                closing_fd(_hold(inside, f"{stage}{target}", _Gone)) as source,
                closing_fd(_hold(inside, str(target), FileNotFoundError)) as place,
            ):
                flags = ctypes.c_ulong(_MS_BIND | _MS_REC)
                if libc.mount(_named(source), _named(place), None, flags, None):
                    raise OSError(code := ctypes.get_errno(), os.strerror(code), str(target))
        if libc.umount2(os.fsencode(f"{inside}{STAGING}"), _MNT_DETACH):
            raise OSError(code := ctypes.get_errno(), os.strerror(code), str(STAGING))

    def _entries(self, stage: Path, source: Path, folder: Path) -> Iterator[_Bind]:
        for entry in os.scandir(source):
            if (target := folder / entry.name) in self._stages:
                continue
            if not entry.is_dir(follow_symlinks=False):
                yield _Bind(stage, target, "file")
            elif _MERGED_WITHIN.fullmatch(entry.name) and target not in self._mounts:
                yield from self._entries(stage, Path(entry), target)
            else:
                yield _Bind(stage, target, "folder")


class _Gone(Exception):
    """An entry of a merged folder has been removed from the host since it was listed."""


def enter(namespace: int) -> int:
    """Enters a mount namespace and returns its root, but keeps the host's root as its own.

    Otherwise a late import could load what a sandbox wrote.
    """
    with closing_fd(os.open("/", os.O_RDONLY)) as host:
        os.setns(namespace, os.CLONE_NEWNS)
        root = os.open("/", OPEN_PATH)
        os.fchdir(host)
        os.chroot(".")
    return root


def _hold(root: str, path: str, if_missing: type[Exception]) -> int:
    """Opens whatever is at a path, even a link, and follows none on the way."""
    folder, _, name = path.rpartition("/")
    try:
        with closing_fd(open_folder(root + folder, start=root)) as parent:
            return os.open(name, OPEN_PATH | os.O_NOFOLLOW, dir_fd=parent)
    except FileNotFoundError:
        raise if_missing(f"{path} has gone") from None


def _named(fd: int) -> bytes:
    return b"/proc/self/fd/%d" % fd
