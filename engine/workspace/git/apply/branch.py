"""Leaves all of a run's work in one checkout on a new branch, with a commit for what had none."""

import hashlib
import os
import shutil
import stat
import tempfile
from contextlib import suppress
from itertools import batched
from pathlib import Path

from ....guest.secret_file_names import holds_secrets
from ... import files
from ...checkpoints.changes import FileChange
from ...diff.merge import MergeConflict, merge_texts
from ..config import ignore_file
from ..directory import Directory
from ..sync import refs
from ..sync.index import GITLINK, is_valid
from ..sync.private_clone import LFS_FOLDER
from .run_files import RunFiles
from .scratch import TreeEntry
from .secret_search import SecretSearch
from .sides import Sides

_LFS_POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:{}\nsize {}\n"
_CONVERSIONS = ("core.autocrlf", "core.eol", "core.filemode")


class UncommittedWork:
    """Adds the run's changed files to its last commit, as `git add` would with no program run."""

    def __init__(self, sides: Sides, git_dir: Path, top: Path, run_files: RunFiles) -> None:
        self._sides, self._scratch, self._top, self._files = sides, sides.scratch, top, run_files
        self._git_dir, self._head = git_dir, sides.tip(sides.run, git_dir)
        self._committed = self._scratch.entries(self._head)
        self._changes = run_files.under(top)
        self.left_out: set[str] = set()
        """The paths, relative to the workspace, that the tree does not hold."""

    def tree(self, secrets: SecretSearch, submodules: dict[str, str]) -> str:
        """Returns the tree. `submodules` has the commit that holds the work in each of those."""
        links = {path for path, entry in self._committed.items() if f"{entry}".startswith(GITLINK)}
        new = [path for path in self._changes if path not in self._committed]
        barred = self._ignored(new) | {p for p in new if links.intersection(refs.parents(p))}
        updates: dict[str, TreeEntry] = {
            p: f"{GITLINK} {submodules[p]}" for p in links & {*submodules}
        }
        wanted: dict[str, FileChange] = {}
        for path, change in self._changes.items():
            if not change.new:
                if path in self._committed and path not in links:
                    updates[path] = None
                elif not self._sides.start.indexes[self._git_dir].value(path):
                    self.left_out.add(change.path)  # No commit can say that it has gone.
            elif path in barred or not is_valid(
                path, "120000 0" if change.new.is_link else "100644 0"
            ):
                self.left_out.add(change.path)
            elif holds_secrets(path):
                self._leave_out_unless_committed(path, change)
            else:
                wanted[path] = change
        self._scratch.fill_index(self._head, updates)
        self._add(wanted, secrets)
        return self._scratch.write_tree()

    def _leave_out_unless_committed(self, path: str, change: FileChange) -> None:
        committed = self._committed_file(path)
        if committed is None or committed != (change.new and self._files.read(change.new)):
            self.left_out.add(change.path)

    def _committed_file(self, path: str) -> bytes | None:
        mode, _, oid = (self._committed.get(path) or "").partition(" ")
        return self._scratch.read_blob(oid) if mode.startswith("100") else None

    def _gains_secret(self, folder: Directory, path: str, secrets: SecretSearch) -> bool:
        if os.path.islink(folder.path / path):
            return False
        with folder.open(path) as file:
            found = secrets.in_file(file)
        committed = (self._committed_file(path) or b"") if found else b""
        return any(secret not in committed for secret in found)

    def _ignored(self, paths: list[str]) -> set[str]:
        """Returns the paths that the user's rules ignore, or the run's, which may differ."""
        sides, found = self._sides, set[str]()
        if not paths:
            return found
        own = ignore_file(sides.setting("core.excludesfile"))
        folders = {"", *(f"{folder}/" for path in paths for folder in refs.parents(path))}
        for state, top in (
            (sides.user, Directory(self._top)),
            (sides.run, self._files.copy_of(self._top)),
        ):
            rules = Path(tempfile.mkdtemp(dir=self._scratch.folder))
            for name in (f"{folder}.gitignore" for folder in folders):
                with suppress(OSError):
                    if content := top.read(name, files.SIZE_LIMIT):
                        Directory(rules).write(name, content)
            text = state.of_kind(sides.common, "file").get("info/exclude", "")
            Directory(self._scratch.git.git_dir).write("info/exclude", os.fsencode(text))
            ask = "-c", f"core.excludesFile={self._top / own}", "check-ignore", "--no-index"
            listing = "".join(f"./{path}\0" for path in paths)
            answer = self._scratch.at(rules).run(*ask, "-z", "--stdin", stdin=listing, allow=1)
            found.update(path[2:] for path in answer.split("\0")[:-1])
        return found

    def _add(self, changes: dict[str, FileChange], secrets: SecretSearch) -> None:
        """Writes the files in a folder of their own, from which git adds them to the index."""
        folder = Directory(Path(tempfile.mkdtemp(dir=self._scratch.folder)))
        git, sides = self._scratch.at(folder.path), self._sides
        committed_since = self._scratch.diff(sides.tip(sides.start, self._git_dir), self._head)
        written: list[str] = []
        for path, change in changes.items():
            with suppress(FileNotFoundError):  # A large file has gone from a live run's copy.
                self._write(folder, path, change, is_as_at_start=path not in committed_since)
                written += [] if self._gains_secret(folder, path, secrets) else [path]
        self.left_out.update(changes[path].path for path in changes.keys() - written)
        text = sides.user.of_kind(sides.common, "file").get("info/attributes", "")
        Directory(git.git_dir).write("info/attributes", os.fsencode(text))
        listing = "".join(f"{path}\0" for path in written)
        filters = git.run("check-attr", "-z", "--stdin", "filter", stdin=listing).split("\0")[:-1]
        added: list[str] = []
        for path, _, name in batched(filters, 3):
            is_link = os.path.islink(folder.path / path)
            if name == "lfs" and not is_link:
                self._store_in_lfs(folder, path)
            if name in ("lfs", "unspecified", "unset") or is_link:
                added.append(path)
            else:  # The filter may be one that encrypts it.
                self.left_out.add(changes[path].path)
        settings = (f"{key}={value}" for key in _CONVERSIONS if (value := sides.setting(key)))
        options = [word for each in ("core.safecrlf=false", *settings) for word in ("-c", each)]
        listing = "".join(f"{path}\0" for path in added)
        git.run(*options, "update-index", "--add", "--replace", "-z", "--stdin", stdin=listing)

    def _write(
        self, folder: Directory, path: str, change: FileChange, is_as_at_start: bool
    ) -> None:
        assert change.new
        if change.new.is_link:
            with folder.opened(os.path.dirname(path), create=True) as fd:
                return os.symlink(change.new.content, os.path.basename(path), dir_fd=fd)
        content = self._files.read(change.new)
        with folder.replacing(path) as file:
            if content is None:
                with self._files.copy_of(self._top).open(path) as large:
                    shutil.copyfileobj(large, file)
            else:
                file.write(self._without_users_edits(path, content) if is_as_at_start else content)
            os.fchmod(file.fileno(), 0o700 if change.new.mode & stat.S_IXUSR else 0o600)
        return None

    def _without_users_edits(self, path: str, content: bytes) -> bytes:
        """Takes out what the user had not committed at the start, if the run's edits allow it."""
        found = self._files.as_found(self._top, path)
        if found is not None and (committed := self._committed_file(path)) not in (None, found):
            with suppress(MergeConflict):
                return merge_texts(found, content, committed or b"")
        return content

    def _store_in_lfs(self, folder: Directory, path: str) -> None:
        """Replaces a file by its pointer. Its content goes to the user with the mirror's others."""
        with folder.open(path) as file:
            if not (found := os.fstat(file.fileno())).st_size:
                return
            if file.read(len(start := _LFS_POINTER.partition("{")[0])) == start.encode():
                return
        with (folder.path / path).open("rb") as file:
            oid = hashlib.file_digest(file, "sha256").hexdigest()
        place = f"{LFS_FOLDER}/{oid[:2]}/{oid[2:4]}"
        with Directory(self._sides.mirror.common).opened(place, create=True) as fd:
            os.rename(folder.path / path, oid, dst_dir_fd=fd)
        folder.write(path, _LFS_POINTER.format(oid, found.st_size).encode())
        (folder.path / path).chmod(stat.S_IMODE(found.st_mode))
