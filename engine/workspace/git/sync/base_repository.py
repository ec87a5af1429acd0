"""Reads and writes one side of a sync, as far as the two sides are alike."""

import os
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from ... import files
from ..command import Git, GitError, init_repository, lines
from ..config import ConfigEntry, HostGit
from ..directory import Directory
from . import index, operations, refs
from .index import Index
from .state import INFO_FILES, Checkout, GitState, Key, Layout, Updates

_STATE_NAMES = frozenset(
    (
        *("HEAD", "index", "config", "config.worktree", "packed-refs", "shallow"),
        *("refs", "reftable", "info"),
        *refs.PSEUDO_REFS,
        *operations.TOP_FILES,
        *operations.FOLDERS,
    )
)
_SWITCHES = ("checkout:", "rebase", "Branch:")
_LOCKS = ("index.lock", "HEAD.lock", "packed-refs.lock")
# Bytes, for all the files of one unfinished operation. `git am` keeps its patches there.
_OPERATION_LIMIT = 64 << 20
# A sync carries the reflog messages of this many refs, each from so many bytes at its log's end.
_MESSAGE_COUNT, _MESSAGE_TAIL = 256, 4096


class BaseRepository:
    """Reads a repository's state, and tells cheaply whether it has changed."""

    def __init__(self, layout: Layout, git: HostGit, scratch: Path | None) -> None:
        assert git.program
        self.layout, self.host_git = layout, git
        self._program, self._scratch = git.program, scratch
        self.state = GitState()
        """As last read or written."""
        self._stamps: dict[str, files.FileStamp | None] = {}
        self._listed: dict[Path, frozenset[str]] = {}
        self._is_settled = False
        self._loose: refs.Cache | None = None
        self._configs: dict[tuple[Path, str], tuple[bytes, list[ConfigEntry]]] = {}

    def directory(self, git_dir: Path) -> Directory:
        """Returns what this side has for one of the real git directories."""
        raise NotImplementedError

    def has_changed(self) -> bool:
        """Tells whether `read` may find something new. It takes about ten calls of `stat`."""
        return not self._is_settled or self._stamps_differ()

    def age(self) -> float:
        """Returns the seconds since git last changed or locked something here."""
        tops = [self.directory(checkout.git_dir).path for checkout in self.layout.shown]
        locks = filter(None, (files.stamp(f"{top}/{name}") for top in tops for name in _LOCKS))
        # A lock that is a second old is stale, or held by a git that waits for an editor.
        if any(abs(time.time_ns() - lock.changed_ns) < 1e9 for lock in locks):
            return 0
        stamps = filter(None, map(files.stamp, self._stamps))
        return abs(time.time_ns() - max((each.changed_ns for each in stamps), default=0)) / 1e9

    def read(self) -> GitState:
        """Returns the present state, which the caller stores in `state` once it has compared."""
        self._is_settled = False
        self._listed = {}
        self._stamps = {path: files.stamp(path) for path in self._state_files()}
        state = GitState()
        for checkout in self.layout.checkouts:
            self._read_refs(checkout, state)
        for checkout in self.layout.shown:
            self._read_checkout(checkout, state)
        common = self.layout.common
        shallow = os.fsdecode(self.directory(common).read("shallow") or b"").split()
        state.values |= {Key(common, "shallow", oid): "" for oid in shallow}
        self._read_config(common, "config", state)
        for name in INFO_FILES[1:]:
            self._read_info(common, name, state)
        self._is_settled = all(map(files.is_settled, self._stamps.values()))
        return state

    def mark_changed(self) -> None:
        """Makes `has_changed` true until the next `read`."""
        self._is_settled = False

    def config(self, git_dir: Path, name: str) -> list[ConfigEntry]:
        """Returns the entries of a config file, as the sandbox is to see them."""
        content = self.directory(git_dir).read(name, files.SIZE_LIMIT) or b""
        if self._configs.get((git_dir, name), (None,))[0] != content:
            if (entries := self.host_git.parse(content)) is None:
                raise GitError(f"git cannot read the file `{name}`")
            self._configs[git_dir, name] = content, self._filter_config(entries, git_dir / name)
        return self._configs[git_dir, name][1]

    def log(self, git_dir: Path, name: str, size: int) -> bytes:
        """Returns about the last `size` bytes of a reflog, in the format of a file in `logs`."""
        return self.directory(git_dir).tail(f"logs/{name}", size)

    def reflog_messages(self, keys: Iterable[Key]) -> dict[Key, str]:
        """Returns what the reflogs give as the reason for the latest move of each ref."""
        messages: dict[Key, str] = {}
        for key in islice((key for key in keys if key.kind == "ref"), _MESSAGE_COUNT):
            log = refs.without_credentials(self.log(key.git_dir, key.name, _MESSAGE_TAIL))
            said = [text for _, text in refs.parse_log(log)]
            if refs.target(self.state.get(key)):  # `git switch -` reads these.
                said = [text for text in said if text.startswith(_SWITCHES)]
            if said:
                messages[key] = said[-1][:500]
        return messages

    def _write_file(self, key: Key, text: str | None) -> None:
        """Writes or removes a file in `info`, or one of an unfinished operation."""
        if text is None:
            self.directory(key.git_dir).remove(key.name, keep=0 if key.kind == "operation" else 1)
        else:
            self.directory(key.git_dir).write(key.name, os.fsencode(text))

    def _write_shallow(self, updates: Updates) -> None:
        directory = self.directory(self.layout.common)
        if commits := sorted(self.state.merged(self.layout.common, "shallow", updates)):
            directory.write("shallow", lines(commits).encode())
        else:
            directory.remove("shallow")

    def _filter_config(self, entries: list[ConfigEntry], config_file: Path) -> list[ConfigEntry]:
        return entries

    def _stamps_differ(self) -> bool:
        if any(files.stamp(path) != earlier for path, earlier in self._stamps.items()):
            return True
        return any(_state_names(top) != names for top, names in self._listed.items())

    def _state_files(self) -> Iterator[str]:
        """Yields the paths of which one changes with any state, and fills in `_listed`."""
        for checkout in self.layout.checkouts:
            directory = self.directory(checkout.git_dir)
            top = directory.path
            if not checkout.is_shown and checkout.git_dir != self.layout.common:
                yield f"{top}/HEAD"
                continue
            names = self._listed[top] = _state_names(top)
            yield from (f"{top}/{name}" for name in (*names, *INFO_FILES, "logs/refs/stash"))
            for name in names.intersection(("refs", *operations.FOLDERS)):
                for folder, inner in directory.walk(name):
                    yield f"{top}/{folder}"
                    if name != "refs":  # Git renames a ref into place, which changes its folder.
                        yield from (f"{top}/{folder}/{each}" for each in inner)

    def _read_refs(self, checkout: Checkout, state: GitState) -> None:
        git_dir, found = checkout.git_dir, self._list_refs(checkout)
        is_main = git_dir == self.layout.common
        if found.pop(refs.STASH, None) and is_main:
            # If the log is missing, it was removed, which is not how git drops an entry.
            for oid, message in self._stash_log() or self.state.of_kind(git_dir, "stash").items():
                state.put(Key(git_dir, "stash", oid), message)
        for name, value in found.items():
            if is_main if refs.is_shared(name) else checkout.is_shown or name == "HEAD":
                state.values[Key(git_dir, "ref", name)] = value

    def _list_refs(self, checkout: Checkout) -> dict[str, str]:
        directory = self.directory(checkout.git_dir)
        is_main = checkout.git_dir == self.layout.common
        found = refs.read_loose(directory, self._loose) if checkout.is_shown or is_main else {}
        if is_main:  # In this order, a ref that is being packed is never missed.
            found = self._packed(directory) | found
        for name in ("HEAD", *(refs.PSEUDO_REFS if checkout.is_shown else ())):
            if value := refs.read_one(directory, name):
                found[name] = value
        return found

    def _packed(self, directory: Directory) -> dict[str, str]:
        return refs.parse_packed(directory.read("packed-refs"))

    def _stash_log(self) -> list[tuple[str, str]]:
        return refs.parse_log(self.directory(self.layout.common).read("logs/refs/stash") or b"")

    def _read_checkout(self, checkout: Checkout, state: GitState) -> None:
        git_dir, directory = checkout.git_dir, self.directory(checkout.git_dir)
        state.indexes[git_dir] = self._read_index(git_dir)
        present = self._listed[directory.path]
        names = sorted(present.intersection(operations.TOP_FILES))
        for folder in present.intersection(operations.FOLDERS):
            names += (f"{folder}/{n}" for n, inner in directory.names(folder).items() if not inner)
        room = _OPERATION_LIMIT
        for name in names:
            if not name.endswith(".lock") and (content := directory.read(name, room)) is not None:
                state.values[Key(git_dir, "operation", name)] = os.fsdecode(content)
                room -= len(content)
        self._read_info(git_dir, INFO_FILES[0], state)
        self._read_config(git_dir, "config.worktree", state)

    def _read_info(self, git_dir: Path, name: str, state: GitState) -> None:
        with suppress(OSError):  # A link may lead to a secret, so its target is not copied.
            if (content := self.directory(git_dir).read(name)) is not None:
                state.values[Key(git_dir, "file", name)] = os.fsdecode(content)

    def _read_config(self, git_dir: Path, name: str, state: GitState) -> None:
        try:
            entries = self.config(git_dir, name)
        except (OSError, GitError):  # Someone is editing it. Commits need not wait for that.
            earlier = self.state.of_kind(git_dir, "config").items()
            own = ((key, value) for key, value in earlier if key.startswith(f"{name}:"))
            state.values |= {Key(git_dir, "config", key): value for key, value in own}
            return
        for setting, value in entries:
            key = Key(git_dir, "config", f"{name}:{setting}")
            before = f"{state.values[key]}\0" if key in state.values else ""
            state.values[key] = before + ("true" if value is None else value)

    def _read_index(self, git_dir: Path) -> Index:
        directory, algorithm = self.directory(git_dir), self.layout.algorithm
        earlier = self.state.indexes.get(git_dir)
        try:
            with directory.open("index") as file:
                found = os.fstat(file.fileno())
                if found.st_size > index.SIZE_LIMIT:
                    raise GitError("the index is too large")
                content = file.read(found.st_size)
        except FileNotFoundError:
            return Index(b"", algorithm)
        if earlier and earlier.content == content:
            return earlier
        read = Index(content, algorithm, found.st_mtime_ns)
        if read.is_abridged():
            read.expanded = self._expand(directory, content)
        return read

    def _object_folder(self) -> Path:
        """Returns a folder with all of this side's objects, in which the host's git may look."""
        return self.layout.common / "objects"

    def _expand(self, directory: Directory, content: bytes) -> bytes:
        """Has git write a split or sparse index in full, in an otherwise empty repository."""
        import tempfile

        with tempfile.TemporaryDirectory(dir=self._scratch) as name:
            folder = Path(name)
            init_repository(folder, self.layout.algorithm, self._object_folder(), is_bare=False)
            (folder / "index").write_bytes(content)
            for shared in directory.names():
                oid = shared.removeprefix("sharedindex.")
                with suppress(ValueError):
                    if oid != shared and bytes.fromhex(oid) in content:
                        part = directory.read(shared, index.SIZE_LIMIT)
                        (folder / shared).write_bytes(part or b"")
            git = Git(self._program, folder)
            options = "--no-split-index", "--force-write-index"
            git.run(f"--work-tree={folder}", "update-index", *options)
            return (folder / "index").read_bytes()


def _state_names(top: Path) -> frozenset[str]:
    return _STATE_NAMES.intersection(files.names_in(top))
