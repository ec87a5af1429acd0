"""Holds what one end knows of a tree: the state of each path when both ends last agreed on it.

A path here begins with a slash and the name of the tree's top, which is a folder or a single file.
The empty path is the folder that holds the top. On the wire, a path lacks that beginning.
"""

import errno
import hashlib
import os
import stat
from collections.abc import Callable, Iterable, Iterator

from .wire import BLOCK_SIZE

type Stamp = tuple[int, int, int, int, int]
"""The mode, inode, size, modification time and change time."""
type Children = dict[bytes, IndexEntry]
MODE, INODE, SIZE, MODIFIED = range(4)
TYPES = stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK
"""The types of file that travel."""
NOT_HASHED = b"?"
"""Stands for the digests of a file whose content was not hashed, and equals no file's."""

# The type and the permissions. No set-id bit travels.
_KEPT_BITS = 0o171777
_OFFSET_SIZE, _DIGEST_SIZE = 8, 28
_ZEROS = bytes(BLOCK_SIZE)


class IndexEntry:
    __slots__ = ("children", "digests", "is_final", "is_settled", "stamp", "was_sent")

    def __init__(
        self, stamp: Stamp, digests: bytes = b"", children: Children | None = None
    ) -> None:
        self.stamp, self.children = stamp, children
        self.digests = digests
        """The result of `digest` for each block that is not all zeros, or a link's text."""
        self.is_settled = True
        """Whether the content cannot have changed while the stamp is the same."""
        self.was_sent = False
        self.is_final = False
        """Whether the content of this folder is sent only in the final batch."""


class TreeIndex:
    def __init__(self, number: int, top: bytes, *, is_guest: bool, writable: bool) -> None:
        """`top` is the tree's absolute path on this end, with no link on the way."""
        self.number, self.is_guest, self.writable = number, is_guest, writable
        self.is_in_use = is_guest and writable
        """Whether the command may write this end at any moment."""
        self.base, slash, name = top.rpartition(b"/")
        self.top = slash + name
        self.unread: set[bytes] = set()
        """The paths whose changes this end never sends."""
        self.unwritten: set[bytes] = set()
        """The paths for which this end takes no changes."""
        self.skip: Callable[[str, os.stat_result], bool] | None = None
        """Takes a path within the tree and its state, and says whether to exclude it."""
        self._root = IndexEntry((stat.S_IFDIR, 0, 0, 0, 0), children={})

    def paths(self, relative: Iterable[str]) -> set[bytes]:
        """Converts paths that are relative to the top."""
        return {os.path.normpath(self.top + b"/" + os.fsencode(path)) for path in relative}

    def stamp(self, found: os.stat_result) -> Stamp:
        """Returns what changes whenever a file does.

        The host leaves the change time out, since Crenel moves it by making hard links.
        """
        changed = found.st_ctime_ns if self.is_guest else 0
        return found.st_mode & _KEPT_BITS, found.st_ino, found.st_size, found.st_mtime_ns, changed

    def find(self, path: bytes) -> IndexEntry | None:
        entry = self._root
        for name in path.split(b"/")[1:]:
            if not entry.children or name not in entry.children:
                return None
            entry = entry.children[name]
        return entry

    def is_final(self, folder: bytes) -> bool:
        """Says whether the content of a folder is sent only in the final batch."""
        entry: IndexEntry | None = self._root
        for name in folder.split(b"/")[1:]:
            if (
                not (entry := entry.children.get(name) if entry.children else None)
                or entry.is_final
            ):
                return bool(entry)
        return False

    def children(self, folder: bytes) -> Children | None:
        """Returns the entries in a folder, or None if no folder is known at that path."""
        entry = self.find(folder)
        return entry and entry.children


def walk(path: bytes, entry: IndexEntry) -> Iterator[tuple[bytes, IndexEntry]]:
    """Yields an entry and all below it, each folder before its content."""
    waiting = [(path, entry)]
    while waiting:
        path, entry = waiting.pop()
        yield path, entry
        if entry.children:
            waiting += ((path + b"/" + name, each) for name, each in entry.children.items())


def ancestors(path: bytes) -> Iterator[bytes]:
    """Yields a path and each folder above it, up to the top."""
    while path:
        yield path
        path = path.rpartition(b"/")[0]


def digest(offset: int, block: bytes | memoryview) -> bytes:
    """Returns a block's offset and hash, or nothing for zeros. A CRC would miss some edits."""
    if _ZEROS.startswith(block):
        return b""
    return offset.to_bytes(_OFFSET_SIZE) + hashlib.sha1(block, usedforsecurity=False).digest()


def by_offset(digests: bytes) -> dict[int, bytes]:
    each = (digests[at : at + _DIGEST_SIZE] for at in range(0, len(digests), _DIGEST_SIZE))
    return {int.from_bytes(one[:_OFFSET_SIZE]): one for one in each}


def read_blocks(fd: int, size: int) -> Iterator[tuple[int, bytes]]:
    """Yields each block of a file that is not all zeros, with its offset. Holes cost nothing."""
    offset = 0
    while offset < size:
        wanted = min(BLOCK_SIZE, size - offset)
        block = os.pread(fd, wanted, offset)
        if not _ZEROS.startswith(block):
            yield offset, block.ljust(wanted, b"\0")  # The file may have just shrunk.
            offset += BLOCK_SIZE
        else:
            try:
                offset = os.lseek(fd, offset + BLOCK_SIZE, os.SEEK_DATA) // BLOCK_SIZE * BLOCK_SIZE
            except OSError as error:
                if error.errno != errno.ENXIO:
                    raise
                return  # The rest is a hole.


def read_digests(fd: int, size: int) -> bytes:
    return b"".join(digest(offset, block) for offset, block in read_blocks(fd, size))
