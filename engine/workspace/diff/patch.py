"""Writes diffs in the form that `git apply` takes."""

import base64
import hashlib
import os
import re
import stat
import zlib
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from string import ascii_lowercase, ascii_uppercase

from ..checkpoints.changes import FileState, file_type
from ..git.config import HostGit
from .lines import diff_lines, is_binary
from .review import FileDiff

_NEEDS_ESCAPE = re.compile(rb'[^ -~]|["\\]')
_ESCAPES = {b'"': b'\\"', b"\\": b"\\\\", b"\t": b"\\t", b"\n": b"\\n"}
# A line of a binary patch starts with the letter that says how many bytes it holds.
_LENGTHS = (ascii_uppercase + ascii_lowercase).encode()


def patch(file: FileDiff, workspace: Path) -> Iterator[bytes]:
    """Yields the lines of a file's patch. There are none if it is unread.

    Of the permissions, a patch holds only whether the owner may execute the file.
    """
    if file.is_unread:
        return
    path, (before, after) = os.fsencode(file.path), file.texts()
    if file.old and file.new and file_type(file.old) != file_type(file.new):
        yield from _section(workspace, path, file.old, before, None, b"")
        yield from _section(workspace, path, None, b"", file.new, after)
    else:
        yield from _section(workspace, path, file.old, before, file.new, after)


def _section(
    workspace: Path,
    path: bytes,
    old: FileState | None,
    before: bytes,
    new: FileState | None,
    after: bytes,
) -> Iterator[bytes]:
    old_mode, new_mode = _mode(old), _mode(new)
    if old_mode == new_mode and before == after:
        return
    old_name, new_name = _quote(b"a/" + path), _quote(b"b/" + path)
    yield b"diff --git %s %s\n" % (old_name, new_name)
    if not old:
        yield b"new file mode %s\n" % new_mode
    elif not new:
        yield b"deleted file mode %s\n" % old_mode
    elif old_mode != new_mode:
        yield b"old mode %s\n" % old_mode
        yield b"new mode %s\n" % new_mode
        if before == after:
            return
    binary = is_binary(before) or is_binary(after)
    # Git checks only a binary patch against the ids, which must then be whole.
    algorithm, digits = (_object_format(workspace), None) if binary else ("sha1", 7)
    ids = _blob_id(algorithm, old, before)[:digits], _blob_id(algorithm, new, after)[:digits]
    yield b"index %s..%s%s\n" % (*ids, b" " + new_mode if old_mode == new_mode else b"")
    if binary:
        yield b"GIT binary patch\n"
        yield from _literal(after)
        yield from _literal(before)
    elif before != after:
        end = b"\t\n" if b" " in path else b"\n"
        yield b"--- " + (old_name + end if old else b"/dev/null\n")
        yield b"+++ " + (new_name + end if new else b"/dev/null\n")
        yield from (line.sign + line.data + b"\n" for line in diff_lines(before, after))


def _mode(state: FileState | None) -> bytes:
    if state is None:
        return b""
    return b"120000" if state.is_link else b"100755" if state.mode & stat.S_IXUSR else b"100644"


def _quote(name: bytes) -> bytes:
    escaped = _NEEDS_ESCAPE.sub(lambda m: _ESCAPES.get(m[0], b"\\%03o" % m[0][0]), name)
    return name if escaped == name else b'"%s"' % escaped


@cache
def _object_format(workspace: Path) -> str:
    """Returns the hash of the repository in which `git apply` would find itself there."""
    places = (folder / ".git" for folder in (workspace, *workspace.parents))
    settings = HostGit(workspace).settings(next(filter(os.path.exists, places), None))
    is_sha256 = any(each[2:] == ("extensions.objectformat", "sha256") for each in settings)
    return "sha256" if is_sha256 else "sha1"


def _blob_id(algorithm: str, state: FileState | None, data: bytes) -> bytes:
    blob = hashlib.new(algorithm, b"blob %d\0" % len(data), usedforsecurity=False)
    blob.update(data)
    return blob.hexdigest().encode() if state else b"00" * blob.digest_size


def _literal(data: bytes) -> Iterator[bytes]:
    yield b"literal %d\n" % len(data)
    packed = zlib.compress(data, 1)
    for start in range(0, len(packed), len(_LENGTHS)):
        piece = packed[start : start + len(_LENGTHS)]
        yield b"%c%s\n" % (_LENGTHS[len(piece) - 1], base64.b85encode(piece, pad=True))
    yield b"\n"
