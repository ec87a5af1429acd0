"""Gives each side the linked worktrees that the other adds, moves or removes during a run.

Only the entry in `worktrees` is handled here. An ordinary sync then fills in its `HEAD` and index.
"""

import os
import re
import shutil
from itertools import count
from pathlib import Path

from ... import files
from ...checkpoints.changes import GitChange
from ..directory import Directory, if_readable
from ..repositories import is_work_tree_of, linked_work_tree, write_pointer
from . import refs
from .private_clone import entry_files
from .repository_sync import RepositorySync
from .state import UNBORN, Checkout, Key, objects_of

_ENTRY_NAME = re.compile(r"\w[^\0- ]*")
_ENTRY_FILES = ("HEAD", "commondir", "gitdir")
# The host gets no more of a sandbox's worktrees than this until the run ends.
_LIVE_LIMIT = 100


class WorktreeSync:
    """Keeps the `worktrees` folders of a repository's two sides in step."""

    def __init__(self, owner: RepositorySync) -> None:
        self.owner, self.host, self.private = owner, owner.host, owner.private
        self.saved, self.workspace = owner.saved, owner.workspace
        self._layout, self._private_dir = owner.layout, owner.saved.private_dir
        self._seen: dict[str, files.FileStamp | None] = {}
        self._is_changed = False

    def sync(self, pointers: dict[Path, Path] | None = None) -> bool:
        """Syncs, and tells whether a checkout changed. `pointers` is given at the run's end."""
        seen = self._stamps()
        if seen == self._seen and pointers is None:
            return False
        self._is_changed = False
        common = self._layout.common
        inner = _entries(self._private_dir)
        for checkout in [each for each in self._layout.checkouts if each.git_dir != common]:
            with if_readable():
                self._follow(checkout, inner)
        taken = {self.private.directory(each.git_dir) for each in self._layout.checkouts}
        inner = _entries(self._private_dir)
        for name in inner:
            if (private := self._private_dir.below(f"worktrees/{name}")) not in taken:
                self._give_host(name, private, pointers)
        known = {each.git_dir for each in self._layout.checkouts}
        for name in _entries(Directory(common)):
            if (real := common / "worktrees" / name) not in known and name not in inner:
                with if_readable():
                    self._give_sandbox(real)
        self._seen = seen
        return self._is_changed

    def _stamps(self) -> dict[str, files.FileStamp | None]:
        tops = self._layout.common / "worktrees", self._private_dir.path / "worktrees"
        entries = (f"{top}/{name}" for top in tops for name in files.names_in(top))
        paths = (f"{entry}/{file}" for entry in entries for file in _ENTRY_FILES)
        return {path: files.stamp(path) for path in paths}

    def _follow(self, checkout: Checkout, inner: list[str]) -> None:
        """Follows the removal or move of a known worktree. A sandbox removes only its own."""
        real, private = checkout.git_dir, self.private.directory(checkout.git_dir)
        here, there = linked_work_tree(Directory(real), real), linked_work_tree(private, real)
        is_vacated = here == checkout.work_tree and not os.path.lexists(f"{here}/.git")
        if not os.path.lexists(real):
            if head := refs.read_one(private, "HEAD"):
                self.owner.unnamed.update(objects_of(Key(real, "ref", "HEAD"), head))
            self._drop(checkout)
            self._private_dir.move_out(f"worktrees/{private.path.name}", self.saved.folder)
        elif private.path.name not in inner:
            if is_vacated and real in self.saved.own_worktrees and _is_disposable(real):
                self._remove_from_host(checkout)
            self._drop(checkout)
        elif here and there and here != there:
            if is_vacated and is_work_tree_of(self.workspace, there, real):
                Directory(real).write("gitdir", os.fsencode(f"{there}/.git\n"))
                self._put(checkout._replace(work_tree=there))
            else:
                private.write("gitdir", os.fsencode(f"{here}/.git\n"))
                self._put(checkout._replace(work_tree=here) if checkout.is_shown else checkout)

    def _remove_from_host(self, checkout: Checkout) -> None:
        real, state = checkout.git_dir, self.host.read()
        self.host.mark_changed()
        others = [index for git_dir, index in state.indexes.items() if git_dir != real]
        index = state.indexes[real]
        staged = index.differences(others[0]) if others else map(os.fsdecode, index.entries)
        keys = [Key(real, "index", path) for path in staged]
        keys.append(Key(real, "ref", "HEAD"))
        self.owner.unnamed |= state.objects(keys)
        shutil.rmtree(real)
        head = state.get(keys[-1]), refs.SYMBOLIC + UNBORN
        self.owner.changes.append(GitChange(str(real), "ref", "HEAD", *head))
        for path in map(os.fsdecode, index.entries):
            self.owner.changes.append(GitChange(str(real), "index", path, index.value(path), None))

    def _give_sandbox(self, real: Path) -> None:
        entry = Directory(real)
        if not (work_tree := linked_work_tree(entry, real)) or not _is_complete(entry):
            return
        is_shown = is_work_tree_of(self.workspace, work_tree, real)
        private = self._private_dir.below(f"worktrees/{real.name}")
        for name, content in entry_files(real, is_shown).items():
            private.write(name, content)
        self._put(Checkout(real, work_tree if is_shown else None, is_shown))

    def _give_host(self, name: str, private: Directory, pointers: dict[Path, Path] | None) -> None:
        expected = self._layout.common / "worktrees" / name
        if not (head := refs.read_one(private, "HEAD")) or not _is_complete(private):
            return
        work_tree = linked_work_tree(private, expected)
        if not (
            work_tree
            and _ENTRY_NAME.fullmatch(name)
            and is_work_tree_of(self.workspace, work_tree, expected, pointers)
        ):
            if pointers is not None:
                self.owner.unnamed.update(objects_of(Key(expected, "ref", "HEAD"), head))
            return
        choices = (expected.with_name(f"{name}{number or ''}") for number in count())
        real = next(
            each
            for each in choices
            if not os.path.lexists(each) or linked_work_tree(Directory(each), each) == work_tree
        )
        if pointers is None and (real != expected or not self._may_be_live()):
            return
        self._make_entry(real, work_tree)
        self.saved.own_worktrees.add(real)
        self.private.moved[real] = private
        self._put(Checkout(real, work_tree))
        if pointers is not None and (real != expected or work_tree in pointers):
            write_pointer(self.workspace, work_tree, str(real))

    def _may_be_live(self) -> bool:
        """Tells whether the host may be given a new worktree before the run ends.

        With submodules, its index would lack each gitlink until then, and a commit would drop them.
        """
        has_gitlinks = any(index.gitlinks() for index in self.host.state.indexes.values())
        return not has_gitlinks and len(self.saved.own_worktrees) < _LIVE_LIMIT

    def _make_entry(self, real: Path, work_tree: Path) -> None:
        entry = Directory(self._layout.common, f"worktrees/{real.name}")
        entry.write("gitdir", os.fsencode(f"{work_tree}/.git\n"))
        entry.write("commondir", b"../..\n")
        if "HEAD" not in entry.names():
            branch = "refs/heads/.invalid" if self._layout.is_reftable else UNBORN
            entry.write("HEAD", f"ref: {branch}\n".encode())
            if self._layout.is_reftable:
                entry.write("reftable/tables.list", b"")
                self.host.git(real).run("symbolic-ref", "HEAD", UNBORN)
        self.host.state.put(Key(real, "ref", "HEAD"), refs.SYMBOLIC + UNBORN)

    def _put(self, checkout: Checkout) -> None:
        checkouts = {each.git_dir: each for each in (*self._layout.checkouts, checkout)}
        self._layout.checkouts[:] = checkouts.values()
        self._note_change()

    def _drop(self, checkout: Checkout) -> None:
        real, saved = checkout.git_dir, self.saved
        self._layout.checkouts.remove(checkout)
        self.private.moved.pop(real, None)
        saved.own_worktrees.discard(real)
        self.host.state.drop(real)
        self.private.state.drop(real)
        for owed in (saved.incoming, saved.outgoing):
            owed -= {key for key in owed if key.git_dir == real}
        self._note_change()

    def _note_change(self) -> None:
        self._is_changed = True
        self.host.mark_changed()
        self.private.mark_changed()


def _entries(common: Directory) -> list[str]:
    names = common.names("worktrees") if common.names().get("worktrees") else {}
    return sorted(name for name, is_folder in names.items() if is_folder)


def _is_complete(entry: Directory) -> bool:
    """Tells whether git has finished adding a worktree. Until then `HEAD` is missing or zeros."""
    return bool(entry.line("commondir") and entry.line("HEAD").strip("0"))


def _is_disposable(real: Path) -> bool:
    """Tells whether the user has neither locked a worktree nor given it submodules."""
    return not any(os.path.lexists(real / name) for name in ("locked", "modules"))
