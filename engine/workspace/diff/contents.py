"""Reads what a `FileState` holds, and tells when two states hold the same."""

import hashlib
import os
import stat

from ..checkpoints.changes import FileState, is_unread
from ..checkpoints.store import Store


class Contents:
    """Reads contents from the store, and holds those that a merge has made."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self.unstored: dict[str, bytes] = {}

    def read(self, state: FileState | None) -> bytes:
        """Returns a file's bytes or a link's target. The state must not be of an unread file."""
        if state is None or not state.is_file:
            return os.fsencode(state.content) if state else b""
        if state.content in self.unstored:
            return self.unstored[state.content]
        return self.store.read(state.content)

    def has(self, state: FileState) -> bool:
        """Returns whether `read` can give this file's bytes."""
        if is_unread(state):
            return False
        return state.content in self.unstored or self.store.has(state.content)

    def hold(self, mode: int, data: bytes) -> FileState:
        """Returns the state of a file with these bytes, which `read` can give from now on."""
        content = hashlib.sha256(data).hexdigest()
        self.unstored[content] = data
        return FileState(mode, content, len(data))


def file_type(state: FileState | None) -> int:
    """Returns the type bits of the mode, or 0 where there is nothing."""
    return stat.S_IFMT(state.mode) if state else 0


def same_content(one: FileState | None, other: FileState | None) -> bool:
    """Returns whether they differ in their permissions at most."""
    if one is None or other is None or file_type(one) != file_type(other):
        return one is other
    return one.content == other.content


def same(one: FileState | None, other: FileState | None) -> bool:
    """Returns whether they are equal in all that can be restored, which a link's mode is not."""
    if one is None or other is None:
        return one is other
    return (one.mode == other.mode or one.is_link) and same_content(one, other)
