"""Keeps private copies of the work tree's hooks and config files, which a sandbox may write."""

import hashlib
import stat
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from ... import files

# A folder with more than this holds more than hooks, and is not copied.
_ENTRY_LIMIT = 1000
_COPY, _BYPASSED = "private-copy", "bypassed"


def note_bypass(source: Path) -> None:
    """Tells the monitor that the sandbox can write round the mount of `source`, if it is a copy."""
    if source.name == _COPY:
        source.with_name(_BYPASSED).touch()


@dataclass
class PrivateCopy:
    """Mirrors one file or folder. The host's changes reach the copy, and the copy's go nowhere."""

    original: Path
    folder: Path
    """Holds the copy, out of the sandbox's sight."""
    unapplied: Path
    """Where what the command wrote is kept, under the same names."""
    inode: int = 0
    made: list[Path] = field(default_factory=list[Path])
    """The folders that were made on the host for the mount to stand on, innermost first."""
    copied: dict[Path, str] = field(default_factory=dict[Path, str])
    """What was last put into the copy, by path within it."""
    stamps: files.Stamps = field(default_factory=dict[Path, files.FileStamp | None])
    kept: list[Path] = field(default_factory=list[Path])

    @property
    def copy(self) -> Path:
        return self.folder / _COPY

    def is_bypassed(self) -> bool:
        """Tells whether the sandbox can write the original by another spelling of its path."""
        return (self.folder / _BYPASSED).exists()

    def create(self, is_folder: bool) -> bool:
        """Makes the copy, and a missing folder. Returns False if there can be none."""
        try:
            if is_folder:
                self.made = files.create_folders(self.original)
            found = self.original.lstat()
            entries = _entries(self.original, _ENTRY_LIMIT + 1)
            sizes = (path.lstat().st_size for path in entries.values())
            if len(entries) > _ENTRY_LIMIT or max(sizes, default=0) > files.SIZE_LIMIT:
                return False
            self.folder.mkdir(parents=True, exist_ok=True)
            if stat.S_ISDIR(found.st_mode):
                self.copy.mkdir()
            elif stat.S_ISREG(found.st_mode):
                self.copy.touch()
                self.copied[Path()] = _digest(self.copy)
            else:
                return False
        except OSError:
            return False
        self.inode = found.st_ino
        self.update()
        return True

    def is_mounted(self) -> bool:
        """Tells whether the mount stands. It goes if the host removes or replaces the file."""
        with suppress(OSError):
            if self.original.lstat().st_ino == self.inode:
                return True
        self.inode = 0
        return False

    def update(self) -> None:
        """Brings the host's changes into the copy."""
        entries = _entries(self.original, _ENTRY_LIMIT)
        for name in sorted({*entries, *self.copied}):
            source, target = self.original / name, self.copy / name
            stamp, earlier = files.stamp(source), self.stamps.get(name)
            if stamp == earlier and files.is_settled(earlier):
                continue
            # The command can stand in the way, as with a link in place of a folder.
            with suppress(OSError):
                if (digest := _digest(source)) != self.copied.get(name, ""):
                    if _digest(target) not in (digest, self.copied.get(name, "")):
                        self._keep(name)
                    _copy(source, target, in_place=name == Path())
                    self.copied[name] = digest
                self.stamps[name] = stamp

    def finish(self) -> list[Path]:
        """Keeps what the command wrote, and returns the originals that it changed or removed."""
        for name in sorted({*_entries(self.copy), *self.copied}):
            digest = _digest(self.copy / name)
            if digest not in (self.copied.get(name, ""), _digest(self.original / name)):
                self._keep(name)
        for folder in self.made:
            with suppress(OSError):
                files.remove_folder(folder)
        return [self.original / name for name in self.kept]

    def _keep(self, name: Path) -> None:
        source, target = self.copy / name, self.unapplied / name
        if name not in self.kept:
            self.kept.append(name)
        with suppress(OSError):
            target.parent.mkdir(0o700, parents=True, exist_ok=True)
            if name == Path():
                _copy(source, target, in_place=False)
            else:
                files.move(source, target)


def _entries(top: Path, limit: int | None = None) -> dict[Path, Path]:
    """Returns all but the folders at or under `top`, by their paths within it."""
    found: dict[Path, Path] = {} if top.is_dir() else {Path(): top}
    for folder, _, names in top.walk():
        found |= {(folder / name).relative_to(top): folder / name for name in names}
        if limit and len(found) >= limit:
            break
    return found


def _digest(path: Path) -> str:
    """Returns a digest of a link, or of a file and its executable bit. It is empty for neither."""
    if (content := files.read(path)) is None:
        return ""
    if text := files.link_at(path):
        return f"link {text}"
    is_executable = False
    with suppress(OSError):
        is_executable = bool(path.lstat().st_mode & stat.S_IXUSR)
    return f"{hashlib.sha256(content).hexdigest()} {is_executable}"


def _copy(source: Path, target: Path, in_place: bool) -> None:
    content = files.read(source)
    if content is None:
        files.remove(target)
    elif text := files.link_at(source):
        files.put_link(target, text)
    elif not files.is_unreadable(content):
        mode = stat.S_IMODE(source.lstat().st_mode) & 0o777 | 0o600
        (files.overwrite if in_place else files.put)(target, content, mode)
