"""Reads and writes one repository's private git directories, which the host's git never opens.

Every ref that has been synced is kept in `packed-refs`. Only git deletes a ref from that file, so
removing files from the directory can never look like the deletion or the rewinding of a branch.
"""

import os
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

from ..command import GitError, lines, reason
from ..config import HostGit, render
from ..directory import Busy, Directory, is_malformed
from . import refs
from .base_repository import BaseRepository
from .index import Index
from .state import GitState, Key, SavedRepository, Updates, select

_LOGGED = ("refs/heads/", "refs/remotes/", "HEAD")


class Damaged(GitError):
    """Says that the directory is no longer a repository. The command may yet mend it."""


class Removed(Damaged):
    """Says that the directory was emptied or made anew, so what it lacks was not deleted by git."""


class PrivateRepository(BaseRepository):
    """Stands for the sandbox's side of a sync. It trusts nothing that it reads."""

    def __init__(self, saved: SavedRepository, git: HostGit, stage: Callable[[], Path]) -> None:
        """Takes `stage`, which copies the sandbox's objects out and returns their folder."""
        super().__init__(saved.layout, git, saved.folder)
        self._common, self._alternates, self._stage = saved.private_dir, saved.alternates, stage
        self.moved: dict[Path, Directory] = {}
        """The worktrees that have another name here than on the host."""
        self.missing: set[Path] = set()
        """The worktrees in which `read` last found no `HEAD`."""

    def directory(self, git_dir: Path) -> Directory:
        inner = str(git_dir)[len(str(self.layout.common)) :]
        return self.moved.get(git_dir) or self._common.below(inner.strip("/"))

    def read(self) -> GitState:
        try:
            self._check_intact()
            state = super().read()
            self._check_intact()
        except OSError as error:
            if is_malformed(error):
                raise Damaged(f"it cannot be read ({reason(error)})") from None
            raise
        git_dirs = (checkout.git_dir for checkout in self.layout.checkouts)
        self.missing = {each for each in git_dirs if Key(each, "ref", "HEAD") not in state.values}
        for git_dir in self.missing:  # A spoilt `HEAD` changes nothing.
            self._keep_earlier_state(git_dir, state)
        return state

    def _keep_earlier_state(self, git_dir: Path, state: GitState) -> None:
        if git_dir == self.layout.common:
            raise Damaged("its `HEAD` is missing or malformed")
        state.values = {key: value for key, value in state.values.items() if key.git_dir != git_dir}
        state.values |= {key: v for key, v in self.state.values.items() if key.git_dir == git_dir}
        if git_dir in self.state.indexes:
            state.indexes[git_dir] = self.state.indexes[git_dir]

    def _check_intact(self) -> None:
        if not self._alternates:  # The sandbox made this repository.
            return
        names = self._common.names()
        borrowed = self._common.read("objects/info/alternates") or b""
        if "packed-refs" not in names or "reftable" in names or self._alternates not in borrowed:
            raise Removed("it was removed or made anew")
        if not names.get("refs"):
            raise Damaged("its `refs` folder is missing")

    def _packed(self, directory: Directory) -> dict[str, str]:
        content = directory.read("packed-refs") or b""
        if self._alternates and not content.startswith(refs.PACKED_HEADER):
            raise Removed("its `packed-refs` file was removed or overwritten")
        return refs.parse_packed(content)

    def _read_index(self, git_dir: Path) -> Index:
        """Returns the index, or the earlier one if it is missing or malformed."""
        earlier = self.state.indexes.get(git_dir) or Index(b"", self.layout.algorithm)
        try:
            index = super()._read_index(git_dir)
            if index is not earlier:
                len(index.entries)  # Parses it.
            return index if index.content else earlier
        except GitError:
            return earlier
        except OSError as error:
            if is_malformed(error):
                return earlier
            raise

    def _object_folder(self) -> Path:
        return self._stage()

    def pack_refs(self) -> None:
        """Moves loose refs into `packed-refs`, as `git pack-refs` does."""
        loose = {n: v for n, v in refs.read_loose(self._common).items() if _is_packable(n, v)}
        if loose:
            with suppress(Busy), self._common.locked("packed-refs"):
                # With that lock held, no ref can be deleted any more.
                loose = {n: v for n, v in loose.items() if refs.read_one(self._common, n) == v}
                packed = self._packed(self._common) | loose
                self._common.write("packed-refs", refs.render_packed(packed))
                for name, value in loose.items():
                    with self._common.locked(name):
                        if refs.read_one(self._common, name) == value:
                            self._common.remove(name, keep=2)

    def apply(self, updates: Updates, source: GitState, messages: dict[Key, str]) -> None:
        """Replaces what `read` last found, or raises `Busy` with no ref or index changed."""
        stash = select(updates, "stash", self.layout.common)
        with ExitStack() as locks:
            indexes: dict[Path, Index] = {}
            for git_dir, index in self.state.indexes.items():
                if entries := select(updates, "index", git_dir):
                    locks.enter_context(self.directory(git_dir).locked("index"))
                    if self._read_index(git_dir) is not index:
                        raise Busy("the index is changing")
                    indexes[git_dir] = index.changed(entries, source.indexes[git_dir])
            moves = {key: value for key, value in updates.items() if key.kind == "ref"}
            if stash:
                locks.enter_context(self._common.locked(refs.STASH))
            self.mark_changed()
            self._write_refs(moves, stash)
            for git_dir, index in indexes.items():
                self.directory(git_dir).write("index", index.content, index.modified_ns)
                self.state.indexes[git_dir] = index
        for key in moves:
            with suppress(OSError):
                self._append_to_reflog(
                    key, source, messages.get(key, "update from outside the sandbox")
                )
        for key, value in updates.items():
            if key.kind in ("ref", "stash"):
                self.state.put(key, value)
        self._write_files(updates)

    def _write_refs(self, moves: Updates, stash: dict[str, str | None]) -> None:
        if not moves and not stash:
            return
        with ExitStack() as locks:
            locks.enter_context(self._common.locked("packed-refs"))
            packed = self._packed(self._common)
            loose_files: list[tuple[Directory, str, str | None]] = []
            for key, value in moves.items():
                directory, name = self.directory(key.git_dir), key.name
                is_packed = _is_packable(name, value or "")
                locks.enter_context(directory.locked(name))
                if (loose := refs.read_one(directory, name)) or not is_packed:
                    loose_files.append((directory, name, None if is_packed else value))
                earlier = packed.pop(name, None) if refs.is_shared(name) else None
                if (loose or earlier) != self.state.get(key):
                    raise Busy(f"{name} is changing")
                if is_packed and value:
                    packed[name] = value
            if stash:
                packed.pop(refs.STASH, None)
                if commits := self._write_stash(stash):
                    packed[refs.STASH] = commits[-1]
                loose_files.append((self._common, refs.STASH, None))
            self._common.write("packed-refs", refs.render_packed(packed))
            for directory, name, value in loose_files:
                if value:
                    directory.write(name, os.fsencode(f"{value}\n"))
                else:
                    directory.remove(name, keep=2)

    def _write_stash(self, changes: dict[str, str | None]) -> list[str]:
        """Rewrites the stash's reflog, and returns the commits that it then has, oldest first."""
        log = os.fsdecode(self._common.read("logs/refs/stash") or b"").split("\n")
        entries = [line.partition(" ")[2] for line in log if " " in line]
        entries = [entry for entry in entries if entry.partition(" ")[0] not in changes]
        entries += [_reflog_entry(oid, text) for oid, text in changes.items() if text is not None]
        commits = [entry.partition(" ")[0] for entry in entries]
        olds = ["0" * len(next(iter(changes))), *commits]
        chained = [f"{old} {entry}" for old, entry in zip(olds, entries, strict=False)]
        self._common.write("logs/refs/stash", os.fsencode(lines(chained)))
        return commits

    def _append_to_reflog(self, key: Key, source: GitState, message: str) -> None:
        git_dir, _, name = key
        if not name.startswith(_LOGGED) or self.layout.is_bare:
            return None
        if not (new := self._resolve(source, key)):
            return self.directory(git_dir).remove(f"logs/{name}", keep=3)
        line = f"{self._resolve(self.state, key) or '0' * len(new)} {_reflog_entry(new, message)}\n"
        self.directory(git_dir).append(f"logs/{name}", os.fsencode(line))
        for checkout in self.layout.shown:
            if self.state.get(Key(checkout.git_dir, "ref", "HEAD")) == refs.SYMBOLIC + name:
                self.directory(checkout.git_dir).append("logs/HEAD", os.fsencode(line))
        return None

    def _resolve(self, state: GitState, key: Key) -> str | None:
        if target := refs.target(value := state.get(key)):
            value = state.get(Key(self.layout.common, "ref", target))
        return None if refs.target(value) else value

    def _write_files(self, updates: Updates) -> None:
        """Writes the updates that are not to a ref, the stash or an index."""
        if select(updates, "shallow", self.layout.common):
            self._write_shallow(updates)
        configs: dict[tuple[Path, str], Updates] = {}
        for key, value in updates.items():
            if key.kind == "config":
                configs.setdefault((key.git_dir, key.name.partition(":")[0]), {})[key] = value
            if key.kind in ("operation", "file"):
                self._write_file(key, value)
            if key.kind in ("operation", "file", "shallow"):
                self.state.put(key, value)
        for (git_dir, file), changes in configs.items():
            self._write_config(git_dir, file, changes)

    def _write_config(self, git_dir: Path, file: str, changes: Updates) -> None:
        settings = {key.name.partition(":")[2]: value for key, value in changes.items()}
        with self.directory(git_dir).locked(file):
            entries = [entry for entry in self.config(git_dir, file) if entry[0] not in settings]
            for setting, value in settings.items():
                entries += [] if value is None else [(setting, each) for each in value.split("\0")]
            self.directory(git_dir).write(file, render(entries))
        for key, value in changes.items():
            self.state.put(key, value)


def _is_packable(name: str, value: str) -> bool:
    return refs.is_shared(name) and not value.startswith(refs.SYMBOLIC) and refs.is_valid_name(name)


def _reflog_entry(oid: str, message: str) -> str:
    return f"{oid} Crenel <crenel@localhost> {int(time.time())} +0000\t{message}"
