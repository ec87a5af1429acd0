"""Makes a change again, by a three-way merge, on a file that was edited in the meantime."""

import hashlib
import os
from typing import NamedTuple

from ..checkpoints.changes import FileChange, FileState, file_type, is_unread, same_content
from ..checkpoints.store import Store
from .lines import edits, is_binary, split

# What can have happened to a file that cannot be merged.
DELETED, MADE_AGAIN, CHANGED = "was deleted later", "was made again later", "was changed later"
BINARY, SAME_LINES = "is binary, and was changed later", "was changed later in the same lines"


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


class MergeConflict(Exception):
    """Says what has happened to a file that cannot be merged, as in "was deleted later"."""


class _Replacement(NamedTuple):
    start: int
    end: int
    lines: tuple[bytes, ...]


def merge(
    old: FileState | None, new: FileState | None, onto: FileState | None, contents: Contents
) -> FileState | None:
    """Returns `onto` with the change from `old` to `new` made in it, or raises MergeConflict."""
    if same_content(onto, new) or same_content(old, new):
        result = onto
    elif same_content(onto, old):
        result = new
    elif old and not (new and onto) and (new or onto or old).is_folder != old.is_folder:
        result = new or onto  # Both removed it, and one has swapped a file and a folder there.
    elif onto is None:
        raise MergeConflict(DELETED)
    elif old is None:
        raise MergeConflict(MADE_AGAIN)
    elif new is None or not all(s.is_file and contents.has(s) for s in (old, new, onto)):
        raise MergeConflict(CHANGED)
    else:
        texts = contents.read(old), contents.read(new), contents.read(onto)
        result = contents.hold(onto.mode, merge_texts(*texts))
    if result and old and new and onto and file_type(old) == file_type(new) == file_type(onto):
        changed = old.mode ^ new.mode
        return result._replace(mode=onto.mode & ~changed | new.mode & changed)
    return result


def revert(chain: list[FileChange], onto: FileState | None, contents: Contents) -> FileState | None:
    """Returns `onto` with one path's changes taken back, newest first, or raises MergeConflict."""
    for change in reversed(chain):
        onto = merge(change.new, change.old, onto, contents)
    return onto


def merge_texts(base: bytes, one: bytes, other: bytes) -> bytes:
    """Returns `base` with the edits of both sides, or raises MergeConflict."""
    if any(map(is_binary, (base, one, other))):
        raise MergeConflict(BINARY)
    lines = split(base)
    replacements = {
        _Replacement(edit.start, edit.end, tuple(side[edit.new_start : edit.new_end]))
        for side in (split(one), split(other))
        for edit in edits(lines, side)
    }
    merged: list[bytes] = []
    previous, at = None, 0
    for each in sorted(replacements):
        if previous and _collide(previous, each, lines):
            raise MergeConflict(SAME_LINES)
        merged += (*lines[at : each.start], *each.lines)
        previous, at = each, each.end
    merged += lines[at:]
    if not all(line.endswith(b"\n") for line in merged[:-1]):
        raise MergeConflict(SAME_LINES)
    return b"".join(merged)


def _collide(first: _Replacement, second: _Replacement, base: list[bytes]) -> bool:
    """Returns whether two edits overlap, or touch in a way that leaves the result in doubt."""
    if first.end != second.start:
        return first.end > second.start
    if first.start == second.end:  # Two insertions at one place have no order.
        return True
    # Where they have a line in common, they may be one edit that was aligned in two ways.
    touched = {*base[first.start : first.end], *first.lines}
    return not touched.isdisjoint((*base[second.start : second.end], *second.lines))
