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
from functools import cached_property

from .program import GitError

# Room for about four million entries.
SIZE_LIMIT = 512 << 20
GITLINK = "160000"
_STAT_SIZE, _MODE_AT = 40, 24
_ASSUME_VALID, _EXTENDED, _STAGE, _NAME_LENGTH = 0x8000, 0x4000, 0x3000, 0x0FFF
_SKIP_WORKTREE, _INTENT_TO_ADD = 0x4000, 0x2000
_PATH_LIMIT = 4096
# HFS+ ignores these characters, and NTFS ignores dots and spaces at a name's end.
_IGNORED = re.compile("[\u200c-\u200f\u202a-\u202e\u206a-\u206f\ufeff]")
_BAD_PATH = re.compile(r"(^|/)\.{0,2}(/|\Z)|(^|[/\\])(\.git|git~1)[. ]*([/\\:]|\Z)|\0", re.I)
_MODES = ("100644", "100755", "120000", GITLINK)


class Index:
    """One index file. It is parsed only when its entries are needed."""

    def __init__(self, content: bytes, algorithm: str, modified_ns: int = 0) -> None:
        self.content, self.algorithm, self.modified_ns = content, algorithm, modified_ns
        self.expanded: bytes | None = None
        """The same index as one full file, if it is split or sparse."""
        self._oid_size = hashlib.new(algorithm).digest_size
        self._flags_at = _STAT_SIZE + self._oid_size

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "entries"}

    @cached_property
    def entries(self) -> dict[bytes, bytes]:
        """Maps each path to a record for each stage: stat data, object id, and four flag bytes."""
        try:
            return self._parse(self.expanded or self.content) if self.content else {}
        except (ValueError, IndexError, struct.error):
            raise GitError("the index is malformed") from None

    def is_abridged(self) -> bool:
        """Tells whether the index is split or sparse, and so does not list every entry."""
        end = len(self.content) - self._oid_size
        # Extensions follow one another up to the checksum, which a path is unlikely to mimic.
        for found in re.finditer(rb"link|sdir", self.content):
            at = found.start()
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
        mode = int(GITLINK, 8).to_bytes(4)
        if mode not in (self.expanded or self.content):
            return []
        return [
            os.fsdecode(p)
            for p, record in self.entries.items()
            if record.startswith(mode, _MODE_AT)
        ]

    def changed(self, values: Mapping[str, str | None], source: "Index | None") -> "Index":
        """Returns this index with new values. Their stat data comes from `source`, if any."""
        entries = dict(self.entries)
        for name, value in values.items():
            if value is None:
                entries.pop(os.fsencode(name), None)
            elif source and source.value(name) == value:
                entries[os.fsencode(name)] = source.entries[os.fsencode(name)]
            else:
                entries[os.fsencode(name)] = b"".join(map(self._record, value.split(",")))
        # Git distrusts stat data that is no older than the index, so the file must not look newer.
        times = [each.modified_ns for each in (self, source) if each and each.modified_ns]
        index = Index(self._render(entries), self.algorithm, min(times, default=0))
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
            path for path, record in self.entries.items() if not record[self._flags_at] & 0x30
        }
        for name, value in values.items():
            is_merged = value and not int(value.split(",")[0].split()[2], 16) >> 16 & _STAGE
            (merged.add if is_merged else merged.discard)(os.fsencode(name))
        direct = {path.rpartition(b"/")[0] for path in merged}
        both = merged & {folder for each in direct for folder in _with_parents(each)}
        return {os.fsdecode(path) for path in added if both.intersection(_with_parents(path))}

    def _describe(self, records: bytes | None) -> str | None:
        if records is None:
            return None
        stages: list[str] = []
        for record in self._split(records):
            flags = int.from_bytes(record[-4:]) & (
                (_ASSUME_VALID | _STAGE) << 16 | _SKIP_WORKTREE | _INTENT_TO_ADD
            )
            mode = int.from_bytes(record[_MODE_AT : _MODE_AT + 4])
            stages.append(f"{mode:o} {record[_STAT_SIZE:-4].hex()} {flags:x}")
        return ",".join(stages)

    def _split(self, records: bytes) -> list[bytes]:
        size = self._flags_at + 4
        return [records[start : start + size] for start in range(0, len(records), size)]

    def _record(self, stage: str) -> bytes:
        mode, oid, flags = stage.split()
        stat_data = bytes(_MODE_AT) + int(mode, 8).to_bytes(4) + bytes(_STAT_SIZE - _MODE_AT - 4)
        return stat_data + bytes.fromhex(oid) + int(flags, 16).to_bytes(4)

    def _parse(self, data: bytes) -> dict[bytes, bytes]:
        signature, version, count = struct.unpack_from(">4sII", data)
        end, checksum = len(data) - self._oid_size, data[-self._oid_size :]
        if signature != b"DIRC" or version not in (2, 3, 4):
            raise ValueError
        if (
            any(checksum)
            and hashlib.new(self.algorithm, memoryview(data)[:end]).digest() != checksum
        ):
            raise ValueError
        entries: dict[bytes, bytes] = {}
        at, path, flags_at = 12, b"", self._flags_at
        for _ in range(count):
            is_extended = data[at + flags_at] & 0x40
            name_at = at + flags_at + (4 if is_extended else 2)
            record = data[at:name_at] if is_extended else data[at:name_at] + b"\0\0"
            if version == 4:
                dropped, name_at = _varint(data, name_at)
                at = data.index(0, name_at, name_at + _PATH_LIMIT) + 1
                path = path[: len(path) - dropped] + data[name_at : at - 1]
                if len(path) > _PATH_LIMIT:
                    raise ValueError
            else:
                name_end = data.index(0, name_at, name_at + _PATH_LIMIT)
                path = data[name_at:name_end]
                at += (name_end - at + 8) & ~7
            if path in entries and path:  # Its stages must rise from 1.
                if not 0 < entries[path][-4] & 0x30 < record[-4] & 0x30:
                    raise ValueError
                record = entries[path] + record
            entries[path] = record
        while at < end:
            if not data[at : at + 1].isupper():  # An extension that a reader must understand.
                raise ValueError
            at += 8 + int.from_bytes(data[at + 4 : at + 8])
        return entries

    def _render(self, entries: dict[bytes, bytes]) -> bytes:
        version = 4 if self.content[7:8] == b"\4" else 2
        parts: list[bytes] = []
        previous, size = b"", self._flags_at + 4
        for path in sorted(entries):
            records = entries[path]
            for record in (records,) if len(records) == size else self._split(records):
                flags = record[-4] << 8 & (_ASSUME_VALID | _STAGE) | min(len(path), _NAME_LENGTH)
                if more := record[-2] << 8 & (_SKIP_WORKTREE | _INTENT_TO_ADD):
                    head = record[:-4] + struct.pack(">HH", flags | _EXTENDED, more)
                    version = max(version, 3)
                else:
                    head = record[:-4] + flags.to_bytes(2)
                if version == 4:
                    parts.append(head + _to_varint(len(previous)) + path + b"\0")
                    previous = path
                else:
                    parts.append(head + path + bytes(8 - (len(head) + len(path)) % 8))
        body = struct.pack(">4sII", b"DIRC", version, len(parts)) + b"".join(parts)
        return body + hashlib.new(self.algorithm, body).digest()


def stages(value: str | None) -> list[tuple[str, str]]:
    """Returns the mode and the object id of each stage in an entry's value."""
    return [(each.split()[0], each.split()[1]) for each in value.split(",")] if value else []


def is_valid(path: str, value: str) -> bool:
    """Tells whether git would accept the entry, on any file system."""
    plain, modes = _IGNORED.sub("", path), {mode for mode, _ in stages(value)}
    if "120000" in modes and plain.rpartition("/")[2].lower() == ".gitmodules":
        return False
    return modes.issubset(_MODES) and not _BAD_PATH.search(plain)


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
