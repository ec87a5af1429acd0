"""Makes commits in a temporary repository, which has no hook, filter or merge driver to run."""

import io
import os
import re
import stat
import tempfile
import time
import weakref
from collections.abc import Iterable, Mapping
from itertools import batched
from pathlib import Path

from ....util import paths
from ...checkpoints.changes import FileState
from ...checkpoints.store import FILE_LIMIT
from ...diff.merge import Contents
from ..command import Git, GitError, borrow_objects, init_repository, lines
from ..directory import Directory
from ..isolated.mirror import Mirror
from ..renames import ONLY_RENAMES, parse_renames
from ..sync.host_repository import HostRepository
from ..sync.staging import StagingRepository
from ..sync.state import SavedRepository

type TreeEntry = str | None
"""A path's `MODE OID` in a tree, or None if the tree lacks it."""

_KEPT_HEADERS = ("author ", "encoding ")


class ScratchRepository(StagingRepository):
    """Sees the objects of a mirror and of the user's repository, and writes to neither.

    Only `transfer` gives the user any, through the checks that a sandbox's objects pass.
    """

    _pack_options = ()

    def __init__(self, mirror: Mirror, user: HostRepository, shallow: Iterable[str]) -> None:
        self.folder = Path(tempfile.mkdtemp(dir=mirror.common.parent))
        weakref.finalize(self, paths.remove_tree, self.folder)
        source = SavedRepository(user.layout, Directory(mirror.common), b"", self.folder, ())
        super().__init__(source, user.git())
        init_repository(self.git.git_dir, user.layout.algorithm, None)
        borrow_objects(
            self.git.git_dir, [user.layout.common / "objects", mirror.common / "objects"]
        )
        self.set_shallow(boundary := sorted(shallow))
        if boundary:
            (self.git.git_dir / "shallow").write_text(lines(boundary))
        self._empty_tree = self.git.run("mktree").strip()

    def at(self, work_tree: Path) -> Git:
        """Returns a git that has a folder of Crenel's own for its work tree."""
        return self.git._replace(is_bare=False, work_tree=work_tree)

    def diff(self, old: str | None, new: str | None) -> dict[str, tuple[TreeEntry, TreeEntry]]:
        """Returns both entries of each path that differs between two commits or trees."""
        trees = (each or self._empty_tree for each in (old, new))
        options = "-r", "-z", "--no-renames", "--ignore-submodules=none"
        found: dict[str, tuple[TreeEntry, TreeEntry]] = {}
        for line, path in batched(self.git.run("diff-tree", *options, *trees).split("\0")[:-1], 2):
            old_mode, new_mode, old_oid, new_oid, _ = line[1:].split()
            found[path] = _entry(old_mode, old_oid), _entry(new_mode, new_oid)
        return found

    def renames(self, old: str | None, new: str | None) -> dict[str, str]:
        """Returns the new path of each file that was renamed between two commits or trees."""
        trees = (each or self._empty_tree for each in (old, new))
        return parse_renames(self.git.run("diff-tree", "-r", *ONLY_RENAMES, *trees))

    def entries(self, commit: str | None) -> dict[str, TreeEntry]:
        return {path: entry for path, (_, entry) in self.diff(None, commit).items()}

    def read_blob(self, oid: str) -> bytes:
        return os.fsencode(self.git.run("cat-file", "blob", oid))

    def file_states(self, entries: Iterable[str], contents: Contents) -> dict[str, FileState]:
        """Returns the state of each `MODE OID` that is a link, or a file within the size limit."""
        oids = {entry: entry.partition(" ")[2] for entry in entries}
        asked = lines(sorted({*oids.values()}))
        listing = self.git.run("cat-file", "--batch-check", stdin=asked) if asked else ""
        blobs = (line.split() for line in listing.splitlines() if " blob " in line)
        sizes = {oid: int(size) for oid, _, size in blobs if int(size) <= FILE_LIMIT}
        output = io.BytesIO(os.fsencode(self.git.run("cat-file", "--batch", stdin=lines(sizes))))
        data: dict[str, bytes] = {}
        for oid, size in sizes.items():
            output.readline()
            data[oid] = output.read(size + 1)[:-1]
        modes = {entry: int(entry.split()[0], 8) for entry, oid in oids.items() if oid in data}
        return {
            entry: FileState(mode | 0o777, os.fsdecode(data[oids[entry]]))
            if stat.S_ISLNK(mode)
            else contents.hold(mode, data[oids[entry]])
            for entry, mode in modes.items()
        }

    def write_blob(self, content: bytes) -> str:
        options = "-w", "--no-filters", "--stdin"
        return self.git.run("hash-object", *options, stdin=os.fsdecode(content)).strip()

    def fill_index(self, base: str | None, updates: Mapping[str, TreeEntry]) -> None:
        """Makes this repository's index hold a commit or tree with some entries replaced."""
        self.git.run("read-tree", base or self._empty_tree)
        absent = f"0 {'0' * len(self._empty_tree)}"
        ordered = sorted(updates, key=lambda path: bool(updates[path]))
        listing = "".join(f"{updates[path] or absent}\t{path}\0" for path in ordered)
        self.git.run("update-index", "-z", "--index-info", stdin=listing)

    def write_tree(self) -> str:
        return self.git.run("write-tree", "--missing-ok").strip()

    def tree_of(self, commit: str | None) -> str:
        return self.git.run("rev-parse", f"{commit or self._empty_tree}^{{tree}}").strip()

    def walk(self, tip: str, without: Iterable[str | None]) -> dict[str, list[str]]:
        """Returns the commits that only `tip` leads to, oldest first, with their parents."""
        revisions = lines([tip, *(f"^{each}" for each in without if each)])
        options = "--reverse", "--topo-order", "--parents", "--stdin"
        listing = self.git.run("rev-list", *options, stdin=revisions)
        return {oid: parents for oid, *parents in map(str.split, listing.splitlines())}

    def describe(self, commits: Iterable[str]) -> list[str]:
        """Returns the short id and the subject of each commit."""
        if not (listing := lines(commits)):
            return []
        options = "--no-walk=unsorted", "-z", "--format=%h %<(200,trunc)%s", "--stdin"
        return [*map(str.strip, self.git.run("log", *options, stdin=listing).split("\0")[:-1])]

    def copy_commit(self, commit: str, tree: str, parent: str | None) -> str:
        """Makes a commit with another's author, committer and message, and with no signature."""
        head, _, message = self.git.run("cat-file", "commit", commit).partition("\n\n")
        kept = [line for line in head.split("\n") if line.startswith(_KEPT_HEADERS)]
        if not (kept and (committer := re.search(r"^committer (.*>)", head, re.M))):
            raise GitError(f"the commit {commit[:7]} is malformed")
        kept.insert(1, f"committer {committer[1]} {_now()}")
        return self._commit(tree, [parent], kept, message)

    def new_commit(self, tree: str, parents: list[str | None], who: str, message: str) -> str:
        """Makes a commit by `who`, which is `NAME <ADDRESS>`."""
        people = [f"{role} {who} {_now()}" for role in ("author", "committer")]
        return self._commit(tree, parents, people, f"{message.strip()}\n")

    def _commit(self, tree: str, parents: list[str | None], rest: list[str], message: str) -> str:
        head = lines([f"tree {tree}", *(f"parent {each}" for each in parents if each), *rest])
        options = "-w", "-t", "commit", "--stdin"
        return self.git.run("hash-object", *options, stdin=f"{head}\n{message}").strip()


def _entry(mode: str, oid: str) -> TreeEntry:
    return f"{mode} {oid}" if int(mode) else None


def _now() -> str:
    return f"{int(time.time())} {time.strftime('%z')}"
