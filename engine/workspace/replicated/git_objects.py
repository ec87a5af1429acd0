"""Packs a repository's objects for a sandbox, without the content of any file that is denied.

Each such blob gives way to a short note under the same object id. So git there can still commit,
diff and switch branches, and only a check of hashes, as by `git fsck` or a push, finds the gap.
Blobs that no commit and no index names are left out too, since nothing says whose they were.
"""

import hashlib
import os
import re
import stat
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from ...util import paths
from ...util.errors import CrenelError
from ...util.text import escape_controls
from ..git.command import Git, GitError, lines, reason
from ..git.isolated.mirror import Mirror
from ..git.isolated.session import IsolatedGit
from ..git.sync.index import GITLINK
from ..git.sync.private_clone import LFS_FOLDER
from ..transfer.client import Tree
from .denied import DeniedPaths

_NOTE = "This file is denied, so its content was not sent to the sandbox (blob {}).\n"
_CHANGE = re.compile(r":\d+ (\d+) \w+ (\w+) \w+\0([^\0]*)\0")
_INDEX_ENTRY = re.compile(r"(\d+) (\w+) \d\t([^\0]*)\0")
_LFS_ID = re.compile(r"^oid sha256:([0-9a-f]{64})$", re.MULTILINE)
# Git LFS takes no larger blob for a pointer.
_POINTER_LIMIT = 1024
# To go through more objects than this takes long enough to deserve a word.
_SLOW_OBJECTS = 50_000


class _Stored(NamedTuple):
    kind: str
    size: int


class AllowedTrees:
    """Puts packs without denied content in the place of the objects that would be sent."""

    def __init__(
        self, denied: DeniedPaths, git: IsolatedGit, scratch: Path, say: Callable[[str], None]
    ) -> None:
        """Makes the packs in `scratch`, for each repository in which a rule may cover a file."""
        self._instead: dict[Path, Path | None] = {}
        self._filtered: list[_AllowedObjects] = []
        self._private: list[str] = []
        self._lfs_folders: list[str] = []
        self._lfs_files: set[str] = set()
        for number, (mirror, program, private) in enumerate(git.repositories()):
            tops = [top for _, top, _ in mirror.original.checkouts if top]
            if not any(map(denied.may_cover_some_of, tops)):
                continue
            lfs = [each / LFS_FOLDER for each in (private, *(at.parent for at in mirror.pins))]
            try:
                allowed = _AllowedObjects(program, mirror, denied.covers, say)
                allowed.write(folder := scratch / str(number))
                self._lfs_files |= allowed.lfs_files() if any(map(Path.exists, lfs)) else set()
            except (GitError, OSError) as error:
                raise CrenelError(
                    f"nothing was run, since the history of {mirror.original.common} may hold a "
                    f"denied file and cannot be searched for it: {escape_controls(reason(error))}"
                ) from None
            self._filtered.append(allowed)
            self._instead |= dict.fromkeys(mirror.pins) | {mirror.pins[0]: folder}
            # The mirror has all the commits of earlier runs, so the pack has them too.
            self._private.append(f"{private}/objects/")
            self._lfs_folders += (f"{each}/" for each in lfs)

    def of(self, trees: list[Tree]) -> list[Tree]:
        return [*map(self._allowed, trees)]

    def with_committed_notes(self) -> list[Path]:
        """Returns the user's git directories for which the run has committed a note as a file."""
        with suppress(GitError):
            return [it.mirror.original.common for it in self._filtered if it.has_committed_note()]
        return []

    def _allowed(self, tree: Tree) -> Tree:
        if tree.source in self._instead:
            return tree._replace(source=self._instead[tree.source])
        folders = (*self._private, *self._lfs_folders)
        if any(folder.startswith(f"{tree.source}/") for folder in folders):
            return tree._replace(skip=partial(self._is_skipped, f"{tree.source}/"))
        return tree

    def _is_skipped(self, top: str, name: str, found: os.stat_result) -> bool:
        if not stat.S_ISREG(found.st_mode):
            return False
        if (path := top + name).startswith((*self._lfs_folders,)):
            return os.path.basename(path) not in self._lfs_files
        return path.startswith((*self._private,)) and not path.endswith("/info/alternates")


class _AllowedObjects:
    """Works out which objects of a mirror, its own and the pinned ones, may be sent."""

    def __init__(
        self,
        program: Path,
        mirror: Mirror,
        is_denied: Callable[[str], bool],
        say: Callable[[str], None],
    ) -> None:
        """`is_denied` takes a path in the user's folder. Raises GitError if history is damaged."""
        self._git, self.mirror = Git(program, mirror.common), mirror
        tops = [top for _, top, _ in mirror.original.checkouts if top]
        listing = self._git.run("cat-file", "--batch-all-objects", "--batch-check", "--unordered")
        rows = map(str.split, listing.splitlines())
        self._stored = {oid: _Stored(kind, int(size)) for oid, kind, size in rows}
        if len(self._stored) > _SLOW_OBJECTS:
            say(f"searching {len(self._stored):,} git objects for the content of denied files")
        indexed = [*self._indexed()]
        versions = {*self._committed(), *indexed}
        denied = {
            path
            for path in {path for _, path in versions}
            if any(is_denied(f"{top}/{path}") for top in tops)
        }
        # The same content under another name of the index is in the workspace for all to read.
        shown = {oid for oid, path in indexed if path not in denied}
        blobs = {oid for oid, path in versions if path in denied and oid in self._stored} - shown
        self._denied = {oid for oid in blobs if self._stored[oid].size}
        others = [oid for oid, each in self._stored.items() if each.kind != "blob"]
        named = {*(oid for oid, _ in versions), *self._tagged()} & self._stored.keys()
        self._sent = [*others, *(named - self._denied)]

    def write(self, folder: Path) -> None:
        """Makes a folder of objects that can take the place of the pinned ones."""
        packs = paths.make_private(folder / "pack")
        options = "--quiet", "--delta-base-offset", "--window=0", "--non-empty"
        names = self._git.run("pack-objects", *options, f"{packs}/pack", stdin=lines(self._sent))
        for name in names.split() if self.mirror.original.is_partial else ():
            (packs / f"pack-{name}.promisor").touch()
        for oid in self._denied:
            paths.write_private(folder / oid[:2] / oid[2:], zlib.compress(_note(oid)))

    def has_committed_note(self) -> bool:
        """Says whether the mirror has a note under its true id, as git adds it from a checkout."""
        algorithm = self.mirror.original.algorithm
        return bool(
            self._git.look_up(
                hashlib.new(algorithm, _note(oid)).hexdigest() for oid in self._denied
            )
        )

    def lfs_files(self) -> set[str]:
        """Returns the names of the Git LFS files to which a blob that is sent points."""
        small = (
            oid
            for oid in self._sent
            if self._stored[oid].kind == "blob" and self._stored[oid].size <= _POINTER_LIMIT
        )
        return {*_LFS_ID.findall(self._git.run("cat-file", "--batch", stdin=lines(small)))}

    def _committed(self) -> Iterator[tuple[str, str]]:
        """Yields the id and path of each file that any commit has, even an unreachable one."""
        commits = lines(oid for oid, each in self._stored.items() if each.kind == "commit")
        options = "--stdin", "-r", "-m", "--root", "-z", "--no-renames", "--no-commit-id"
        for mode, oid, path in _CHANGE.findall(self._git.run("diff-tree", *options, stdin=commits)):
            if mode != GITLINK:
                yield oid, path

    def _indexed(self) -> Iterator[tuple[str, str]]:
        for checkout in self.mirror.layout().shown:
            index = {"GIT_INDEX_FILE": os.fspath(checkout.git_dir / "index")}
            listing = self._git.run("ls-files", "--stage", "-z", env=index)
            yield from (
                (oid, at) for mode, oid, at in _INDEX_ENTRY.findall(listing) if mode != GITLINK
            )

    def _tagged(self) -> list[str]:
        """Returns what the refs lead to, which may be a blob, such as a maintainer's key."""
        return self._git.run("for-each-ref", "--format=%(objectname) %(*objectname)").split()


def _note(oid: str) -> bytes:
    """Returns the object that takes a denied blob's place."""
    text = _NOTE.format(oid).encode()
    return b"blob %d\0%s" % (len(text), text)
