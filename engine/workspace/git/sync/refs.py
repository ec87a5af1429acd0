"""Reads refs and reflogs in git's `files` format, which every private git directory has."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress

from ....guest.nofollow import settled_time
from ....util.patterns import lazy_pattern
from ..directory import Directory, read_at

type Cache = dict[tuple[Directory, str], tuple[int, dict[str, str]]]

SYMBOLIC = "ref: "
STASH = "refs/stash"
PSEUDO_REFS = (
    "ORIG_HEAD",
    "AUTO_MERGE",
    "CHERRY_PICK_HEAD",
    "REVERT_HEAD",
    "REBASE_HEAD",
    "MERGE_AUTOSTASH",
    "BISECT_HEAD",
    "BISECT_EXPECTED_REV",
)
PER_WORKTREE = ("refs/bisect/", "refs/rewritten/", "refs/worktree/")
PACKED_HEADER = b"# pack-refs with:"

_VALUE = lazy_pattern(r"[0-9a-f]{40}([0-9a-f]{24})?|ref: refs/[^\0- ]+")
_PACKED = lazy_pattern(r"^([0-9a-f]{40,64}) (refs/.+)$", re.M)
_LOG_ENTRY = lazy_pattern(r"^[0-9a-f]{40,64} ([0-9a-f]{40,64}) [^\t\n]*(?:\t(.*))?$", re.M)
# The rules of `git check-ref-format`, and the longest name that a file system takes.
_BAD_NAME = r"[\0- \x7f~^:?*\[\\]|\.\.|@\{|/[./]|\.lock(/|$)|[./]$|[^/]{251}|.{900}"
_URL_CREDENTIALS = lazy_pattern(rb"(?<=://)[^/\s]*@")


def is_valid_name(name: str) -> bool:
    return name.startswith("refs/") and not re.search(_BAD_NAME, name)


def is_shared(name: str) -> bool:
    """Tells whether all worktrees of a repository have this ref in common."""
    return name.startswith("refs/") and not name.startswith(PER_WORKTREE)


def target(value: str | None) -> str | None:
    """Returns the ref that a symbolic ref's value names, or None for any other value."""
    return value.removeprefix(SYMBOLIC) if value and value.startswith(SYMBOLIC) else None


def short(name: str) -> str:
    return re.sub(r"^refs/(heads/|tags/|remotes/)", "", name)


def parents(name: str) -> Iterator[str]:
    """Yields the folders above a ref's name, such as `refs/heads` and `refs`."""
    while name := name.rpartition("/")[0]:
        yield name


def read_one(directory: Directory, name: str) -> str | None:
    """Returns the value of a loose ref, or None if it is missing or malformed."""
    return value if _VALUE.fullmatch(value := directory.line(name)) else None


def read_loose(directory: Directory, cache: Cache | None = None) -> dict[str, str]:
    """Returns the value of each loose ref, by name.

    Git renames each ref into place, so a folder that has not changed is taken from `cache`.
    """
    found: dict[str, str] = {}
    cache = {} if cache is None else cache
    for folder, _ in directory.walk("refs"):
        with suppress(FileNotFoundError), directory.opened(folder) as fd:
            changed_at, key = settled_time(os.fstat(fd)), (directory, folder)
            if not changed_at or cache.get(key, (0,))[0] != changed_at:
                names = (name for name, inner in directory.names(folder).items() if not inner)
                values = {f"{folder}/{name}": _read_in(fd, name) for name in names}
                cache[key] = changed_at, {name: value for name, value in values.items() if value}
            found |= cache[key][1]
    return found


def _read_in(folder: int, name: str) -> str | None:
    if not name.endswith(".lock"):
        with suppress(FileNotFoundError):
            value = os.fsdecode(read_at(folder, name, 8192)).strip()
            return value if _VALUE.fullmatch(value) else None
    return None


def parse_packed(content: bytes | None) -> dict[str, str]:
    return {name: oid for oid, name in _PACKED.findall(os.fsdecode(content or b""))}


def render_packed(refs: Mapping[str, str]) -> bytes:
    ordered = sorted((os.fsencode(name), oid.encode()) for name, oid in refs.items())
    # Git passes over a trait that it does not know. GitPython refuses a header without "peeled" in
    # it, and that trait itself would say that no ref here is an annotated tag.
    header = PACKED_HEADER + b" unpeeled sorted \n"
    return header + b"".join(b"%s %s\n" % (o, name) for name, o in ordered)


def parse_log(content: bytes) -> list[tuple[str, str]]:
    """Returns the new object id and the message of each entry, oldest first."""
    return _LOG_ENTRY.findall(os.fsdecode(content.replace(b"\0", b"")))


def without_credentials(log: bytes) -> bytes:
    """Removes the tokens that `git pull URL` leaves in a reflog."""
    return _URL_CREDENTIALS.sub(b"", log)
