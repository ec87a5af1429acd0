"""Packs a repository's objects for a sandbox, without the content of any file that is denied.

Each such blob gives way to a short note under the same object id, so git there can still commit
and diff. The note is not of the type blob, so git refuses to check it out or merge it: as a file it
would be committed in the denied one's place, and no diff would show that.
Blobs that no commit and no index names are left out too, since nothing says whose they were.
"""

import os
import re
import stat
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

from ...util import paths
from ...util.errors import CrenelError
from ...util.text import escape_controls, first_few
from ..git.command import Git, GitError, lines, reason
from ..git.directory import Directory
from ..git.isolated.mirror import Mirror
from ..git.isolated.session import IsolatedGit
from ..git.sync.index import GITLINK
from ..git.sync.private_clone import LFS_FOLDER
from ..transfer.client import Tree
from .denied import DeniedPaths

_NOTE = "This file is denied, so its content was not sent to the sandbox (blob {})."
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
        self._say = say
        self._denied: set[str] = set()
        """The ids of the blobs that stay behind."""
        self._private: list[str] = []
        self._lfs_folders: list[str] = []
        self._lfs_files: set[str] = set()
        # A clone has the denied blobs of its origin, under paths that no rule covers.
        repositories = sorted(git.repositories(), key=lambda it: not _is_near(denied, it[0]))
        for number, (mirror, program, private) in enumerate(repositories):
            reader = Git(program, mirror.common)
            try:
                if _is_near(denied, mirror) or reader.look_up(self._denied):
                    allowed = _AllowedObjects(reader, mirror, denied.covers, self._denied, say)
                    self._filter(allowed, mirror, private, scratch / str(number))
            except (GitError, OSError) as error:
                raise CrenelError(
                    f"nothing was run, since the history of {mirror.original.common} may hold a "
                    f"denied file and cannot be searched for it: {escape_controls(reason(error))}"
                ) from None

    def of(self, trees: list[Tree]) -> list[Tree]:
        return [*map(self._allowed, trees)]

    def _filter(
        self, allowed: "_AllowedObjects", mirror: Mirror, private: Path, folder: Path
    ) -> None:
        allowed.write(folder)
        self._denied |= allowed.denied
        self._instead |= dict.fromkeys(mirror.pins) | {mirror.pins[0]: folder}
        # The mirror has all the commits of earlier runs, so the pack has them too.
        self._private.append(f"{private}/objects/")
        lfs = [each / LFS_FOLDER for each in (private, *(at.parent for at in mirror.pins))]
        self._lfs_folders += (f"{each}/" for each in lfs)
        if any(map(Path.exists, lfs)):
            self._lfs_files |= allowed.lfs_files()
        if names := escape_controls(first_few(sorted(allowed.tracked))):
            self._say(f"git in the sandbox cannot check out or merge the denied files {names}")

    def _allowed(self, tree: Tree) -> Tree:
        if tree.source in self._instead:
            return tree._replace(source=self._instead[tree.source])
        if not (self._instead and tree.source):
            return tree
        return tree._replace(skip=partial(self._is_skipped, tree))

    def _is_skipped(self, tree: Tree, name: str, found: os.stat_result) -> bool:
        path = f"{tree.source}/{name}"
        if stat.S_ISREG(found.st_mode):
            if path.startswith((*self._lfs_folders,)):
                return os.path.basename(path) not in self._lfs_files
            if path.startswith((*self._private,)):
                return not path.endswith("/info/alternates")
        elif stat.S_ISDIR(found.st_mode) and self._has_denied_blob(path):
            self._say(f"not sent, as it holds a denied file: {escape_controls(path)}")
            return True
        return bool(tree.skip and tree.skip(name, found))

    def _has_denied_blob(self, folder: str) -> bool:
        """Says whether these are the objects of a repository with no mirror, and one is denied."""
        if not folder.endswith("/objects") or f"{folder}/" in self._private:
            return False
        objects = Path(folder)
        return objects.with_name("HEAD").exists() and _has_any(Directory(objects), self._denied)


class _AllowedObjects:
    """Works out which objects of a mirror, its own and the pinned ones, may be sent."""

    def __init__(
        self,
        git: Git,
        mirror: Mirror,
        is_denied: Callable[[str], bool],
        denied_elsewhere: set[str],
        say: Callable[[str], None],
    ) -> None:
        """`is_denied` takes a path in the user's folder. Raises GitError if history is damaged."""
        self._git, self._mirror = git, mirror
        tops = _tops(mirror)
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
        blobs = {*(oid for oid, path in versions if path in denied), *denied_elsewhere} - shown
        self.denied = {oid for oid in blobs & self._stored.keys() if self._stored[oid].size}
        self.tracked = {path for oid, path in indexed if oid in self.denied}
        others = [oid for oid, each in self._stored.items() if each.kind != "blob"]
        named = {*(oid for oid, _ in versions), *self._tagged()} & self._stored.keys()
        self._sent = [*others, *(named - self.denied)]

    def write(self, folder: Path) -> None:
        """Makes a folder of objects that can take the place of the pinned ones."""
        packs = paths.make_private(folder / "pack")
        options = "--quiet", "--delta-base-offset", "--window=0", "--non-empty"
        names = self._git.run("pack-objects", *options, f"{packs}/pack", stdin=lines(self._sent))
        for name in names.split() if self._mirror.original.is_partial else ():
            (packs / f"pack-{name}.promisor").touch()
        for oid in self.denied:
            paths.write_private(folder / oid[:2] / oid[2:], zlib.compress(_note(oid)))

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
        for checkout in self._mirror.layout().shown:
            index = {"GIT_INDEX_FILE": os.fspath(checkout.git_dir / "index")}
            listing = self._git.run("ls-files", "--stage", "-z", env=index)
            yield from (
                (oid, at) for mode, oid, at in _INDEX_ENTRY.findall(listing) if mode != GITLINK
            )

    def _tagged(self) -> list[str]:
        """Returns what the refs lead to, which may be a blob, such as a maintainer's key."""
        return self._git.run("for-each-ref", "--format=%(objectname) %(*objectname)").split()


def _tops(mirror: Mirror) -> list[Path]:
    return [top for _, top, _ in mirror.original.checkouts if top]


def _is_near(denied: DeniedPaths, mirror: Mirror) -> bool:
    return any(map(denied.may_cover_some_of, _tops(mirror)))


def _has_any(objects: Directory, oids: set[str]) -> bool:
    """Says whether a folder of objects has one of these. No git may open what a sandbox wrote."""
    if any(os.path.lexists(objects.path / oid[:2] / oid[2:]) for oid in oids):
        return True
    try:
        names = (name for name in objects.names("pack") if name.endswith(".idx"))
        indexes = (objects.read(f"pack/{name}") or b"" for name in names)
        # Each version of the format has the ids as plain bytes.
        return any(bytes.fromhex(oid) in index for index in indexes for oid in oids)
    except OSError:
        return bool(oids)


def _note(oid: str) -> bytes:
    """Returns the object that takes a denied blob's place. It is too long for Git LFS to read."""
    text = _NOTE.format(oid).encode().ljust(_POINTER_LIMIT) + b"\n"
    return b"tag %d\0%s" % (len(text), text)
