"""Reads and writes git's index file.

Git's plumbing can set neither an entry's stat data nor its intent-to-add flag, and without the stat
data `git merge --abort` refuses to work. No extension is ever written: each is a cache, and one
from a sandbox could make the host's next commit differ from what `git status` shows.
"""

import hashlib
import os
import re
import struct
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

from ..command import GitError

# Room for about four million entries.
SIZE_LIMIT = 512 << 20
GITLINK = "160000"
_STAT_SIZE, _MODE_AT = 40, 24
_ASSUME_VALID, _EXTENDED, _STAGE, _NAME_LENGTH = 0x8000, 0x4000, 0x3000, 0x0FFF
_STAGE_BYTE = _STAGE >> 8
_SKIP_WORKTREE, _INTENT_TO_ADD = 0x4000, 0x2000
_KEPT_FLAGS = (_ASSUME_VALID | _STAGE) << 16 | _SKIP_WORKTREE | _INTENT_TO_ADD
_PATH_LIMIT = 4096
# HFS+ ignores these characters, and NTFS ignores dots and spaces at a name's end.
_IGNORED = "[\u200c-\u200f\u202a-\u202e\u206a-\u206f\ufeff]"
_BAD_PATH = r"(?i)(^|/)\.{0,2}(/|\Z)|(^|[/\\])(\.git|git~1)[. ]*([/\\:]|\Z)|\0"
_MODES = ("100644", "100755", "120000", GITLINK)


@dataclass(eq=False)
class Index:
    """Holds one index file, which is parsed only when its entries are needed."""

    content: bytes
    algorithm: str
    modified_ns: int = 0
    expanded: bytes | None = None
    """The same index as one full file, if it is split or sparse."""

    def __post_init__(self) -> None:
        self._oid_size = hashlib.new(self.algorithm).digest_size
        self._flags_at = _STAT_SIZE + self._oid_size

    @cached_property
    def entries(self) -> dict[bytes, bytes]:
        """Maps each path to its entry, or one for each stage, as a version 3 file has them."""
        try:
            return self._parse(self.expanded or self.content) if self.content else {}
        except (ValueError, IndexError, struct.error):
            raise GitError("the index is malformed") from None

    def is_abridged(self) -> bool:
        """Tells whether the index is split or sparse, and so does not list every entry."""
        end = len(self.content) - self._oid_size
        # Extensions follow one another up to the checksum, which a path is unlikely to mimic.
        for name in (b"link", b"sdir"):
            start = len(self.content)
            while (at := (start := self.content.rfind(name, 0, start))) >= 0:
                while at < end and self.content[at : at + 4].isalpha():
                    at += 8 + int.from_bytes(self.content[at + 4 : at + 8])
                if at == end:
                    return True
        return False

    def value(self, path: str) -> str | None:
        """Returns `MODE OID FLAGS` for each stage of a path, joined by commas."""
        return self._describe(self.entries.get(os.fsencode(path)))

    def differences(self, other: "Index") -> list[str]:
        """Returns the paths whose entries differ in more than their stat data."""
        if self.content == other.content:
            return []
        ours, theirs = self.entries, other.entries
        touched = [path for path, record in ours.items() if theirs.get(path) != record]
        touched += theirs.keys() - ours.keys()
        return [
            os.fsdecode(path)
            for path in touched
            if self._describe(ours.get(path)) != self._describe(theirs.get(path))
        ]

    def gitlinks(self) -> list[str]:
        """Returns the paths of the entries that stand for submodules."""
        mode = int(GITLINK, 8).to_bytes(4)
        # This finds the mode's bytes more quickly than `in`.
        if not re.search(rb"\xe0(?<=\0\0\xe0)\0", self.expanded or self.content):
            return []
        likely = (os.fsdecode(path) for path, entry in self.entries.items() if mode in entry)
        return [path for path in likely if is_gitlink(self.value(path))]

    def changed(self, values: Mapping[str, str | None], source: "Index | None") -> "Index":
        """Returns this index with new values. Their stat data comes from `source`, if any."""
        entries = dict(self.entries)
        version = (self.expanded or self.content)[7] if self.content else 2
        for name, value in values.items():
            if value is None:
                entries.pop(os.fsencode(name), None)
                continue
            path = os.fsencode(name)
            known = source.entries[path] if source and source.value(name) == value else b""
            entries[path] = b"".join(
                _entry(path, each, known[:_STAT_SIZE]) for each in value.split(",")
            )
            if any(len(head) > self._flags_at + 2 for head in self._heads(entries[path])):
                version = max(version, 3)
        # Git distrusts stat data that is no older than the index, so the file must not look newer.
        times = [each.modified_ns for each in (self, source) if each and each.modified_ns]
        index = Index(self._render(entries, version), self.algorithm, min(times, default=0))
        index.entries = entries
        return index

    def clashes(self, values: Mapping[str, str | None]) -> set[str]:
        """Returns the new paths that would be both a file and a folder among the merged entries."""
        added = {
            os.fsencode(name) for name, value in values.items() if value and not self.value(name)
        }
        if not added:
            return set()
        merged = {
            path
            for path, record in self.entries.items()
            if not record[self._flags_at] & _STAGE_BYTE
        }
        for name, value in values.items():
            is_merged = value and not is_unmerged(value)
            (merged.add if is_merged else merged.discard)(os.fsencode(name))
        direct = {path.rpartition(b"/")[0] for path in merged}
        both = merged & {folder for each in direct for folder in _with_parents(each)}
        return {os.fsdecode(path) for path in added if both.intersection(_with_parents(path))}

    def _describe(self, entry: bytes | None) -> str | None:
        if entry is None:
            return None
        stages: list[str] = []
        for head in self._heads(entry):
            flags = int.from_bytes(head[self._flags_at :].ljust(4, b"\0")) & _KEPT_FLAGS
            mode = int.from_bytes(head[_MODE_AT : _MODE_AT + 4])
            stages.append(f"{mode:o} {head[_STAT_SIZE : self._flags_at].hex()} {flags:x}")
        return ",".join(stages)

    def _heads(self, entry: bytes) -> Iterator[bytes]:
        """Yields what stands before the path in each stage's entry."""
        while entry:
            name_at = self._flags_at + (4 if entry[self._flags_at] & _EXTENDED >> 8 else 2)
            yield entry[:name_at]
            entry = entry[(entry.index(0, name_at) + 8) & ~7 :]

    def _parse(self, data: bytes) -> dict[bytes, bytes]:
        signature, version, count = struct.unpack_from(">4sII", data)
        end, checksum = len(data) - self._oid_size, data[-self._oid_size :]
        if signature != b"DIRC" or version not in (2, 3, 4):
            raise ValueError
        body = memoryview(data)[:end]
        if any(checksum) and hashlib.new(self.algorithm, body).digest() != checksum:
            raise ValueError
        entries: dict[bytes, bytes] = {}
        at, path, flags_at = 12, b"", self._flags_at
        for _ in range(count):
            start, name_at = at, at + flags_at + (4 if data[at + flags_at] & _EXTENDED >> 8 else 2)
            if version == 4:
                dropped, rest_at = _varint(data, name_at)
                at = data.index(0, rest_at) + 1
                path = (path[: len(path) - dropped] + data[rest_at : at - 1])[:_PATH_LIMIT]
                entry = _padded(data[start:name_at] + path)
            else:
                name_end = data.index(0, name_at)
                at += (name_end - at + 8) & ~7
                path, entry = data[name_at:name_end], data[start:at]
            if path in entries and path:  # Its stages must rise from 1.
                *_, last = self._heads(entries[path])
                if not 0 < last[flags_at] & _STAGE_BYTE < entry[flags_at] & _STAGE_BYTE:
                    raise ValueError
                entry = entries[path] + entry
            entries[path] = entry
        while at < end:
            if not data[at : at + 1].isupper():  # An extension that a reader must understand.
                raise ValueError
            at += 8 + int.from_bytes(data[at + 4 : at + 8])
        if at != end:
            raise ValueError
        return entries

    def _render(self, entries: dict[bytes, bytes], version: int) -> bytes:
        parts: list[bytes] = []
        previous, flags_at = 0, self._flags_at
        for path in sorted(entries):
            entry = entries[path]
            if version < 4 and not entry[flags_at] & _STAGE_BYTE:
                parts.append(entry)
                continue
            for head in self._heads(entry):
                compressed = head + _to_varint(previous) + path + b"\0"
                parts.append(compressed if version == 4 else _padded(head + path))
                previous = len(path)
        body = struct.pack(">4sII", b"DIRC", version, len(parts)) + b"".join(parts)
        return body + hashlib.new(self.algorithm, body).digest()


def stages(value: str | None) -> list[tuple[str, str]]:
    """Returns the mode and the object id of each stage in an entry's value."""
    return [(each.split()[0], each.split()[1]) for each in value.split(",")] if value else []


def is_gitlink(value: str | None) -> bool:
    return any(mode == GITLINK for mode, _ in stages(value))


def is_unmerged(value: str | None) -> bool:
    return bool(value and int(value.split(",")[0].split()[2], 16) >> 16 & _STAGE)


def tree_entry(value: str | None) -> str | None:
    """Returns the `MODE OID` that a commit would have for a merged entry, if it would have one."""
    entry, _, flags = (value or "").rpartition(" ")
    return entry if value and not int(flags, 16) & _INTENT_TO_ADD else None


def with_flags(entry: str, model: str | None) -> str:
    """Returns the value for a `MODE OID` that git is to pass over wherever it does `model`."""
    flags = int(model.rpartition(" ")[2], 16) if model else 0
    return f"{entry} {flags & (_ASSUME_VALID << 16 | _SKIP_WORKTREE):x}"


def is_valid(path: str, value: str) -> bool:
    """Tells whether git would accept the entry, on any file system."""
    plain, modes = re.sub(_IGNORED, "", path), {mode for mode, _ in stages(value)}
    if "120000" in modes and plain.rpartition("/")[2].lower() == ".gitmodules":
        return False
    return (
        len(os.fsencode(path)) < _PATH_LIMIT
        and modes.issubset(_MODES)
        and not re.search(_BAD_PATH, plain)
    )


def _entry(path: bytes, stage: str, stat_data: bytes) -> bytes:
    mode, oid, text = stage.split()
    stat_data = stat_data or bytes(_STAT_SIZE)
    flags = int(text, 16) | min(len(path), _NAME_LENGTH) << 16
    tail = (flags | _EXTENDED << 16).to_bytes(4) if flags & 0xFFFF else (flags >> 16).to_bytes(2)
    head = stat_data[:_MODE_AT] + int(mode, 8).to_bytes(4) + stat_data[_MODE_AT + 4 :]
    return _padded(head + bytes.fromhex(oid) + tail + path)


def _padded(entry: bytes) -> bytes:
    return entry + bytes(8 - len(entry) % 8)


def _with_parents(path: bytes) -> Iterator[bytes]:
    while path:
        yield path
        path = path.rpartition(b"/")[0]


def _varint(data: bytes, at: int) -> tuple[int, int]:
    number = -1
    for end in range(at, at + 4):
        number = (number + 1) << 7 | data[end] & 0x7F
        if data[end] < 0x80:
            return number, end + 1
    raise ValueError


def _to_varint(number: int) -> bytes:
    digits = [number & 0x7F]
    while number := number >> 7:
        number -= 1
        digits.append(number & 0x7F | 0x80)
    return bytes(reversed(digits))
