"""Reads the state of one side of a sync, and tells cheaply whether it has changed."""

import os
import time
from contextlib import suppress
from pathlib import Path

from ... import files
from ...nofollow import settled_time
from ..command import Git, GitError, make_skeleton
from ..config import ConfigEntry, HostGit
from ..directory import Directory
from . import index, operations, refs
from .index import Index
from .state import INFO_FILES, Checkout, GitState, Key, Layout

_STATE_NAMES = frozenset(
    (
        *("HEAD", "index", "config", "config.worktree", "packed-refs", "shallow"),
        *("refs", "reftable", "info"),
        *refs.PSEUDO_REFS,
        *operations.TOP_FILES,
        *operations.FOLDERS,
    )
)
_LOCKS = ("index.lock", "HEAD.lock", "packed-refs.lock")
# Bytes, for all the files of one unfinished operation. `git am` keeps its patches there.
_OPERATION_LIMIT = 64 << 20

type Stamp = tuple[int, int, int] | None


class RepositoryReader:
    """A repository's real git directories, or the private ones that stand in for them."""

    def __init__(self, layout: Layout, git: HostGit, scratch: Path | None) -> None:
        assert git.program
        self.layout, self._git, self._program, self._scratch = layout, git, git.program, scratch
        self.state = GitState()
        """As last read or written."""
        self._stamps: dict[str, Stamp] = {}
        self._listed: dict[Path, set[str]] = {}
        self._is_settled = False
        self._loose: refs.Cache | None = None
        self._configs: dict[tuple[Path, str], tuple[bytes, list[ConfigEntry]]] = {}

    def directory(self, git_dir: Path) -> Directory:
        raise NotImplementedError

    def has_changed(self) -> bool:
        """Tells whether `read` may find something new. It takes about ten calls of `stat`."""
        return not self._is_settled or self._differs()

    def age(self) -> float:
        """Returns the seconds since git last changed or locked something here."""
        tops = [self.directory(checkout.git_dir).path for checkout in self.layout.shown]
        locks = filter(None, (stamp(f"{top}/{name}") for top in tops for name in _LOCKS))
        # A lock that is a second old is stale, or held by a git that waits for an editor.
        if any(abs(time.time_ns() - lock[1]) < 1e9 for lock in locks):
            return 0
        stamps = filter(None, map(stamp, self._stamps))
        return abs(time.time_ns() - max((each[1] for each in stamps), default=0)) / 1e9

    def read(self) -> GitState:
        """Returns the present state, which the caller stores in `state` once it has compared."""
        self._is_settled = False
        is_settled = self._take_stamps()
        state = GitState()
        self._read_refs(state)
        for checkout in self.layout.shown:
            self._read_checkout(checkout, state)
        common = self.layout.common
        shallow = os.fsdecode(self.directory(common).read("shallow") or b"").split()
        state.values |= {(common, "shallow", oid): "" for oid in shallow}
        self._read_config(common, "config", state)
        for name in INFO_FILES[1:]:
            self._read_info(common, name, state)
        self._is_settled = is_settled
        return state

    def forget(self) -> None:
        """Makes `has_changed` true until the next `read`."""
        self._is_settled = False

    def config(self, git_dir: Path, name: str) -> list[ConfigEntry]:
        content = self.directory(git_dir).read(name, files.SIZE_LIMIT) or b""
        if self._configs.get((git_dir, name), (None,))[0] != content:
            if (entries := self._git.parse(content)) is None:
                raise GitError(f"git cannot read the file `{name}`")
            self._configs[git_dir, name] = content, self._view(entries, git_dir / name)
        return self._configs[git_dir, name][1]

    def log(self, git_dir: Path, name: str, size: int) -> bytes:
        """Returns about the last `size` bytes of a reflog, in the format of a file in `logs`."""
        return self.directory(git_dir).tail(f"logs/{name}", size)

    def _view(self, entries: list[ConfigEntry], config_file: Path) -> list[ConfigEntry]:
        return entries

    def _differs(self) -> bool:
        if any(stamp(path) != earlier for path, earlier in self._stamps.items()):
            return True
        return any(_state_names(top) != names for top, names in self._listed.items())

    def _take_stamps(self) -> bool:
        """Returns whether any further change is sure to alter a stamp."""
        self._stamps, self._listed = {}, {}
        is_settled = True

        def add(path: str) -> None:
            nonlocal is_settled
            self._stamps[path] = None
            with suppress(OSError):
                found = os.lstat(path)
                self._stamps[path] = found.st_ino, found.st_ctime_ns, found.st_size
                is_settled = is_settled and bool(settled_time(found))

        for checkout in self.layout.checkouts:
            directory = self.directory(checkout.git_dir)
            top = directory.path
            if not checkout.is_shown and checkout.git_dir != self.layout.common:
                add(f"{top}/HEAD")
                continue
            names = self._listed[top] = _state_names(top)
            for name in (*names, *INFO_FILES, "logs/refs/stash"):
                add(f"{top}/{name}")
            for name in names.intersection(("refs", *operations.FOLDERS)):
                for folder, inner in directory.walk(name):
                    add(f"{top}/{folder}")
                    for each in () if name == "refs" else inner:  # Git renames a ref into place.
                        add(f"{top}/{folder}/{each}")
        return is_settled

    def _read_refs(self, state: GitState) -> None:
        common = self.layout.common
        for checkout in self.layout.checkouts:
            git_dir, directory = checkout.git_dir, self.directory(checkout.git_dir)
            has_refs = checkout.is_shown or git_dir == common
            found = refs.read_loose(directory, self._loose) if has_refs else {}
            if git_dir == common:  # In this order, a ref that is being packed is never missed.
                found = self._packed(directory) | found
                self._read_stash(directory, found.pop(refs.STASH, None), state)
            for name in ("HEAD", *(refs.PSEUDO_REFS if checkout.is_shown else ())):
                if value := refs.read_one(directory, name):
                    found[name] = value
            self._add_refs(checkout, found, state)

    def _add_refs(self, checkout: Checkout, found: dict[str, str], state: GitState) -> None:
        git_dir = checkout.git_dir
        is_main = git_dir == self.layout.common
        for name, value in found.items():
            if is_main if refs.is_shared(name) else checkout.is_shown or name == "HEAD":
                state.values[git_dir, "ref", name] = value

    def _packed(self, directory: Directory) -> dict[str, str]:
        return refs.parse_packed(directory.read("packed-refs"))

    def _read_stash(self, directory: Directory, top: str | None, state: GitState) -> None:
        common = self.layout.common
        entries = refs.parse_log(directory.read("logs/refs/stash") or b"") if top else []
        if top and not entries:  # The log was removed, which is not how git drops an entry.
            entries = self.state.of_kind(common, "stash").items()
        for oid, message in entries:
            state.put((common, "stash", oid), message)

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
                state.values[git_dir, "operation", name] = os.fsdecode(content)
                room -= len(content)
        self._read_info(git_dir, INFO_FILES[0], state)
        self._read_config(git_dir, "config.worktree", state)

    def _read_info(self, git_dir: Path, name: str, state: GitState) -> None:
        with suppress(OSError):  # A link may lead to a secret, so its target is not copied.
            if (content := self.directory(git_dir).read(name)) is not None:
                state.values[git_dir, "file", name] = os.fsdecode(content)

    def _read_config(self, git_dir: Path, name: str, state: GitState) -> None:
        try:
            entries = self.config(git_dir, name)
        except (OSError, GitError):  # Someone is editing it. Commits need not wait for that.
            earlier = self.state.of_kind(git_dir, "config").items()
            state.values |= {
                (git_dir, "config", k): v for k, v in earlier if k.startswith(f"{name}:")
            }
            return
        for setting, value in entries:
            key: Key = git_dir, "config", f"{name}:{setting}"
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

    def _object_folders(self) -> list[Path]:
        return [self.layout.common / "objects"]

    def _expand(self, directory: Directory, content: bytes) -> bytes:
        """Has git write a split or sparse index in full, in an otherwise empty repository."""
        import tempfile

        with tempfile.TemporaryDirectory(dir=self._scratch) as name:
            make_skeleton(folder := Path(name), self.layout.algorithm, is_bare=False)
            (folder / "objects/info/alternates").write_bytes(alternates(self._object_folders()))
            (folder / "index").write_bytes(content)
            for shared in directory.names():
                oid = shared.removeprefix("sharedindex.")
                with suppress(ValueError):
                    if oid != shared and bytes.fromhex(oid) in content:
                        (folder / shared).write_bytes(
                            directory.read(shared, index.SIZE_LIMIT) or b""
                        )
            git = Git(self._program, folder)
            options = "--no-split-index", "--force-write-index"
            git.run(f"--work-tree={folder}", "update-index", *options)
            return (folder / "index").read_bytes()


def alternates(folders: list[Path]) -> bytes:
    """Returns an alternates file. Git takes a quoted line whatever characters its path has."""
    escaped = (
        os.fsencode(folder).replace(b"\\", b"\\\\").replace(b'"', b'\\"') for folder in folders
    )
    return b"".join(b'"%s"\n' % path.replace(b"\n", b"\\n") for path in escaped)


def _state_names(top: Path) -> set[str]:
    with suppress(OSError):
        return set(os.listdir(top)) & _STATE_NAMES
    return set()


def stamp(path: str) -> Stamp:
    try:
        found = os.lstat(path)
    except OSError:
        return None
    return found.st_ino, found.st_ctime_ns, found.st_size
