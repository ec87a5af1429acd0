"""Keeps the host's git from running what a sandbox writes outside the private git directories."""

import hashlib
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from ....guest.exclusions import is_in_rebuildable
from ....model.mount import Mount
from ....record.events import NotApplied, Report
from ....util.text import first_few
from ... import files
from .. import state_file
from ..command import Git, GitError
from ..repositories import (
    common_dir_of,
    config_sources,
    configs_of,
    enclosing,
    git_dir_of,
    hooks_in,
    hooks_root,
)
from ..user_setup.settings import user_setup
from .private_copies import PrivateCopy
from .scan import Baseline, MadeByUser, Scanner

# Seconds after which a repository is read again, since a write through a mapping leaves no stamp.
_REREAD = 5
# Seconds for which a hooks folder that the user has just named may still be filled.
_INSTALLING = 2
# A message names this many files at most.
_NAMED = 3
# An earlier command may have committed these, for a repository that a later one makes of them.
_OF_A_GIT_DIR = ("config", "config.worktree", "commondir")


class BranchTips(NamedTuple):
    """Recognises a file that the user has checked out, by the branches' commits at the start."""

    git: tuple[Path, Path, bool]
    """The arguments of `Git`. They are stored, so their number must not grow with that class."""
    tips: list[str]

    @classmethod
    def now(cls, git: Git) -> "BranchTips":
        tips = ""
        with suppress(GitError, OSError):
            tips = git.run("for-each-ref", "--format=%(objectname)", "refs/heads", "refs/remotes")
        return cls((git.program, git.git_dir, git.is_bare), sorted(set(tips.split())))

    def holds(self, path: Path) -> bool:
        """Tells whether one of the commits has this file, with the content that it has now.

        The file may lie in another worktree, or in a clone.
        """
        link = files.link_at(path)
        content = files.read(path) if link is None else os.fsencode(link)
        found = enclosing(path.parent)
        if not self.tips or content is None or not found or path.name in _OF_A_GIT_DIR:
            return False
        blob = b"blob %d\0%b" % (len(content), content)
        name = hashlib.new("sha1" if len(self.tips[0]) == 40 else "sha256", blob).hexdigest()
        asked = (f"{tip}:{path.relative_to(found[0])}" for tip in self.tips)
        with suppress(GitError, OSError):
            git = Git(*self.git)
            return "\n" not in str(path) and (name, "blob") in git.look_up(asked).values()
        return False


@dataclass
class SavedGuard:
    """Holds what another process needs in order to finish the guard's work after a crash."""

    workspace: Path
    work_trees: dict[Path, Path]
    baseline: Baseline = field(default_factory=Baseline)
    copies: list[PrivateCopy] = field(default_factory=list[PrivateCopy])
    branch_tips: list[BranchTips] = field(default_factory=list[BranchTips])
    settings: dict[Path, list[Path]] = field(default_factory=dict[Path, list[Path]])
    """The config files and hook folders that each of the work trees is known to have."""
    began: float = field(default_factory=time.time)


class WorkTreeGuard:
    """Mounts private copies over hooks and config in the work tree, and quarantines the rest."""

    def __init__(self, state: SavedGuard, folder: Path, report: Report) -> None:
        self.mounts: list[Mount] = []
        self.notes: list[str] = []
        self.system_config = ""
        self._state, self._folder, self._report = state, folder, report
        self._scanner = Scanner(state.workspace, state.baseline, report)
        self._scanner.set_synced(state.work_trees)
        self._git = self._scanner.git
        self._still_synced: dict[Path, Path] | None = None
        """The sync's own map of work trees, from which it drops those that the user replaces."""
        self._checked: dict[Path, tuple[float, files.Stamps]] = {}
        self._installing: dict[Path, float] = {}
        self._finished: dict[Path, list[Path]] = {}
        self._saved = b""

    @classmethod
    def create(
        cls,
        workspace: Path,
        work_trees: dict[Path, Path],
        candidates: list[Path],
        folder: Path,
        report: Report,
        unapplied: Path,
    ) -> "WorkTreeGuard":
        """Makes the private copies, and notes which hooks and settings are the user's.

        The folder `unapplied` is to take what the command writes to the private copies.
        """
        # The workspace may be a subfolder that holds the hooks of its repository.
        above = [found for found in [enclosing(workspace)] if found and found[0] != workspace]
        guard = cls(SavedGuard(workspace, dict(above) | work_trees), folder, report)
        guard._still_synced = work_trees
        setup = user_setup(workspace)
        guard.system_config = os.fsdecode(setup.system_config())
        named, guard.notes = setup.share_named_files([*work_trees.values()], folder / "named")
        guard._make_copies(unapplied)
        guard.mounts = [Mount(each.copy, each.original, False) for each in guard._state.copies]
        guard.mounts += named
        # What another run's sandbox has just written must not pass for the user's.
        is_users = guard._update_copies(lambda path: not setup.is_unchecked(path))
        for candidate in guard._folders(candidates):
            guard._scan(candidate, is_users, final=False)
        guard._installing.clear()
        guard._save()
        return guard

    @classmethod
    def reopen(cls, folder: Path, report: Report) -> "WorkTreeGuard":
        """Returns the guard of a run whose processes were all killed, for `finish`."""
        return cls(state_file.load(folder, SavedGuard), folder, report)

    def check(self, candidates: list[Path], made_by_user: MadeByUser) -> bool:
        """Updates the private copies and checks what changed. It costs a `stat` for each file.

        Returns whether it quarantined anything.
        """
        self._release_replaced()
        is_users = self._update_copies(made_by_user)
        now, previous, self._checked = time.monotonic(), self._checked, {}
        has_scanned, earlier = False, self._scanner.quarantined
        for folder in self._folders(candidates):
            due, seen = previous.get(folder, (0, {}))
            if now >= due or any(files.stamp(path) != stamp for path, stamp in seen.items()):
                self._scan(folder, is_users, final=False)
                has_scanned, seen = True, self._scanner.seen
                due = now + _REREAD if all(map(files.is_settled, seen.values())) else now
            self._checked[folder] = due, seen
        if has_scanned:
            self._save()
        return self._scanner.quarantined > earlier

    def finish(self, candidates: list[Path], made_by_user: MadeByUser) -> None:
        """Checks everything once more, and reports what the command wrote to the private copies."""
        self._release_replaced()
        is_users = self._update_copies(made_by_user)
        for folder in self._folders(candidates):
            self._scan(folder, is_users, final=True)
            self._finished[folder] = _git_dirs_of(folder)
        for copy in self._state.copies:
            if written := copy.finish():
                self._report_unapplied(copy, written)
        self._state.copies.clear()
        self._save()

    def check_rebuilt(self, candidates: list[Path]) -> None:
        """Checks the command's worktrees and submodules that became repositories after `finish`."""
        for folder in self._folders(candidates):
            if self._finished.get(folder) != _git_dirs_of(folder):
                self._scan(folder, self._is_committed, final=True)

    def _save(self) -> None:
        self._saved = state_file.save(self._folder, self._state, unless=self._saved)

    def _folders(self, candidates: list[Path]) -> list[Path]:
        others = (each for each in candidates if not self._scanner.in_real_git_dir(each))
        return list(dict.fromkeys([*self._state.work_trees, *others]))

    def _scan(self, folder: Path, is_users: MadeByUser, final: bool) -> None:
        """Scans one folder. Of a synced repository, it scans only what lies in the work tree."""
        state, scanner = self._state, self._scanner
        scanner.begin(is_users, final)
        git_dir = state.work_trees.get(folder)
        if git_dir and not os.path.isdir(folder / ".git"):
            scanner.depend_on([folder / ".git"])
        # A `.git` link cannot have a mount on it. Once it leads elsewhere, the repository is new.
        if not git_dir or git_dir not in (folder, git_dir_of(folder)):
            if self._was_moved_in(folder, is_users):
                scanner.is_users = lambda path: self._is_old(path) or is_users(path)
            scanner.check_repository(folder)
            return
        own, common = config_sources(configs_of(git_dir), self._git), common_dir_of(git_dir)
        known = state.settings.setdefault(folder, [])
        # What the user has just named in the repository's own config is theirs as it stands.
        direct = config_sources(configs_of(git_dir), self._git, follow=False)
        now = time.monotonic()
        for new in {*direct.configs, *(folder / at for at in direct.hooks_paths)}.difference(known):
            known.append(new)
            root, links = files.route(hooks_root(new))
            self._installing |= dict.fromkeys([root, *links], now + _INSTALLING)
        roots = [root for root, until in self._installing.items() if now <= until]
        scanner.is_users = lambda path: files.within(path, roots) or is_users(path)
        scanner.check_sources(own, common, folder)

    def _was_moved_in(self, folder: Path, is_users: MadeByUser) -> bool:
        """Tells whether the user has brought the repository here whole, which renews no file."""
        if not os.path.isdir(folder / ".git") or not self._is_old(folder / ".git"):
            return False
        moved = next((at for at in (folder, *folder.parents) if not self._is_old(at)), folder)
        return self._state.workspace in moved.parents and is_users(moved)

    def _is_old(self, path: Path) -> bool:
        stamp = files.stamp(path)
        return bool(stamp and stamp.is_settled and stamp.changed_ns < self._state.began * 1e9)

    def _is_committed(self, path: Path) -> bool:
        return any(commits.holds(path) for commits in self._state.branch_tips)

    def _release_replaced(self) -> None:
        """Takes a repository that the user has replaced as it stands, and checks it from now on.

        Its private directory is no longer mounted, and its owner has dropped it from `work_trees`.
        """
        state, synced = self._state, self._still_synced
        inside = (top for top in state.work_trees if top.is_relative_to(state.workspace))
        for top in [top for top in inside if synced is not None and top not in synced]:
            del state.work_trees[top]
            self._scanner.set_synced(state.work_trees)
            self._checked.pop(top, None)
            self._scan(top, lambda _: True, final=False)

    def _make_copies(self, unapplied: Path) -> None:
        state = self._state
        for number, (path, is_folder) in enumerate(sorted(set(self._obeyed()))):
            if state.workspace not in path.parents or self._scanner.in_real_git_dir(path):
                continue
            taken = files.within(path, (copy.original for copy in state.copies))
            holds_repository = any(top.is_relative_to(path) for top in state.work_trees)
            name = path.relative_to(state.workspace)
            # A mount among dependencies would stop the tools that install them afresh.
            if not (taken or holds_repository or is_in_rebuildable(str(name))):
                copy = PrivateCopy(path, self._folder / "copies" / str(number), unapplied / name)
                state.copies += [copy] if copy.create(is_folder) else []
        for top, git_dir in state.work_trees.items():
            if self._git.program and any(top in copy.original.parents for copy in state.copies):
                state.branch_tips.append(BranchTips.now(Git(self._git.program, git_dir)))

    def _obeyed(self) -> Iterator[tuple[Path, bool]]:
        """Yields the real paths that git runs or reads as config, and whether each is a folder."""
        yield from ((files.route(config)[0], False) for config in self._scanner.user.configs)
        for top, git_dir in self._state.work_trees.items():
            own = config_sources(configs_of(git_dir), self._git)
            yield from ((files.route(config)[0], False) for config in own.configs)
            for folder in self._scanner.hook_folders(own, common_dir_of(git_dir), top):
                yield files.route(hooks_root(folder))[0], True
                for hook in hooks_in(folder):
                    yield files.route(hook)[0], False

    def _update_copies(self, made_by_user: MadeByUser) -> MadeByUser:
        """Updates the copies, and returns `made_by_user` widened to mounted and committed files."""
        covered: list[Path] = []
        for copy in self._state.copies:
            was_mounted = bool(copy.inode)
            if copy.is_mounted():
                copy.update()
            # Only the host can replace a file that has a mount on it.
            replaced = was_mounted and not copy.inode and copy.copy.is_file()
            if (replaced or copy.inode) and not copy.is_bypassed():
                covered.append(copy.original)
        return lambda path: (
            files.within(path, covered)
            # To quarantine a file changes the time of its other hard links too.
            or (not files.has_hard_link(path) and made_by_user(path))
            or self._is_committed(path)
        )

    def _report_unapplied(self, copy: PrivateCopy, written: list[Path]) -> None:
        names = [str(path.relative_to(self._state.workspace)) for path in written]
        message = f"{first_few(names, _NAMED)}: not applied, since your git would run or obey it"
        if kept := os.path.lexists(copy.unapplied):
            message += f". The command's version is in {copy.unapplied}"
        folder = str(copy.unapplied) if kept else None
        self._report(NotApplied(msg=message.replace("\n", "\\n"), paths=names[:100], kept=folder))


def _git_dirs_of(folder: Path) -> list[Path]:
    git_dir = git_dir_of(folder)
    return [git_dir, common_dir_of(git_dir)] if git_dir and os.path.isdir(git_dir) else []
