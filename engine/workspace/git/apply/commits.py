"""Puts the commits that a run made in one checkout on the user's current branch."""

from contextlib import suppress
from pathlib import Path

from ....util.text import first_few
from ..changes import OPERATIONS
from ..sync import refs
from ..sync.state import GitState, Key
from .sides import MergeReport, Sides
from .tree_merge import TreeConflict, TreeMerger


class CommitConflict(Exception):
    """Says why the run's commits cannot go on the user's branch."""


class CommitLanding:
    """Fast-forwards where it can. Else it replays each commit, or makes one for them all."""

    def __init__(
        self, sides: Sides, git_dir: Path, merger: TreeMerger, report: MergeReport
    ) -> None:
        self._sides, self._git_dir, self._merger, self._report = sides, git_dir, merger, report
        self._scratch = sides.scratch
        self._branch, self._runs = sides.head(sides.user, git_dir), sides.head(sides.run, git_dir)
        self._name = refs.short(self._branch.name)
        self._base, self._run, self._user = (
            sides.tip(state, git_dir) for state in (sides.base, sides.run, sides.user)
        )
        self._has_switched = self._runs != sides.head(sides.base, git_dir)
        if self._has_switched and self._runs == self._branch:  # And so has the user.
            self._base = sides.base.get(self._runs) or self._base

    def land(self, message: str) -> str | None:
        """Adds the branch's move to the updates, and returns its tip. Raises CommitConflict."""
        sides, run = self._sides, self._run
        operation = operation_in(sides.run, self._git_dir)
        if operation and operation != operation_in(sides.base, self._git_dir):
            raise CommitConflict(f"the run has left a {operation} unfinished")
        if not run or run == self._base:
            return self._user
        if run != self._user:
            self._check_branches(run)
        try:
            tip = self._new_tip(run, message)
        except TreeConflict as conflict:
            paths = first_few(conflict.paths, 5)
            raise CommitConflict(
                f"the run's commits and those on {self._name} conflict in {paths}"
            ) from None
        sides.brought.append(run)
        if tip and tip != self._user:
            sides.updates[self._branch] = tip
            self._report.commits += self._scratch.describe(self._scratch.walk(tip, [self._user]))
        if tip and tip != run:
            self._report.replaced[run] = tip
        return tip

    def _check_branches(self, run: str) -> None:
        if operation := operation_in(self._sides.user, self._git_dir):
            raise CommitConflict(
                f"you have a {operation} under way, so {self._name} cannot take commits"
            )
        if self._runs == self._branch or not self._has_switched:
            return
        is_users = self._runs.name != "HEAD" and self._runs in self._sides.start.values
        was_elsewhere = is_users and not self._leads_to(
            self._base, self._sides.base.get(self._runs)
        )
        is_submodule_update = self._branch.name == "HEAD" and self._user == self._base
        if (was_elsewhere or not self._leads_to(run, self._base)) and not is_submodule_update:
            place = run[:7] if self._runs.name == "HEAD" else refs.short(self._runs.name)
            raise CommitConflict(
                f"the run has switched to {place}, which has other commits than {self._name}"
            )

    def _new_tip(self, run: str, message: str) -> str | None:
        base, user, notes = self._base, self._user, self._report.notes
        is_added_to = self._leads_to(run, base)
        if user == run or (is_added_to and self._leads_to(user, run)):
            return user
        is_behind = user == base or (self._leads_to(user, base) and self._leads_to(run, user))
        if is_behind and not self._merger.has_replaced_gitlink(base, run):
            if (
                user
                and (dropped := self._scratch.walk(user, [run]))
                and self._branch.name != "HEAD"
            ):
                which = first_few(self._scratch.describe(dropped), 3)
                notes.append(f"the run rewrote {self._name}, which loses {which}")
            return run
        commits = self._scratch.walk(run, [base, user])
        can_merge = bool(user) and is_added_to and self._leads_to(user, base)
        is_linear = is_added_to and all(len(parents) < 2 for parents in commits.values())
        if is_linear and not (can_merge and self._has_shared_commit(run, len(commits))):
            with suppress(TreeConflict):  # A later commit may take back what conflicts.
                return self._replay(commits)
        tree = self._merger.merge(base, run, user)
        identity = self._sides.identity
        if can_merge:
            notes.append(
                f"the run's commits keep their ids, and a merge joins them to {self._name}"
            )
            return self._scratch.new_commit(tree, [user, run], identity, f"Merge: {message}")
        if tree == self._scratch.tree_of(user):
            return user
        notes.append(f"the run's history no longer fits {self._name}, so it comes as one commit")
        if len(commits) == 1:
            return self._scratch.copy_commit(run, tree, user)
        subjects = (line.partition(" ")[2] for line in self._scratch.describe(commits))
        body = "".join(f"\n* {subject}" for subject in subjects)
        return self._scratch.new_commit(tree, [user], identity, f"{message}\n{body}")

    def _replay(self, commits: dict[str, list[str]]) -> str | None:
        """Copies each commit, less those whose changes the user's branch has already."""
        scratch, tip = self._scratch, self._user
        for commit, parents in commits.items():
            parent = parents[0] if parents else None
            tree = self._merger.merge(parent, commit, tip)
            if tree != scratch.tree_of(tip) or not scratch.diff(parent, commit):
                tip = scratch.copy_commit(commit, tree, tip)
        return tip

    def _has_shared_commit(self, run: str, count: int) -> bool:
        """Tells whether a new commit is on a server or another branch, and must keep its id."""
        sides = self._sides
        pushed = (key for key in sides.run.values if _is_ref(key, "refs/remotes/"))
        users = (key for key in sides.start.values if _is_ref(key, "refs/heads/"))
        others = sides.run.objects(pushed) | sides.start.objects(users)
        present = self._scratch.git.look_up(others)
        return len(self._scratch.walk(run, [self._base, self._user, *present])) < count

    def _leads_to(self, newer: str | None, older: str | None) -> bool:
        return not older or bool(newer and self._scratch.is_ancestor(older, newer))


def _is_ref(key: Key, prefix: str) -> bool:
    return key.kind == "ref" and key.name.startswith(prefix)


def operation_in(state: GitState, git_dir: Path) -> str | None:
    """Returns the name of the merge, rebase or the like that is under way in a checkout."""
    names = OPERATIONS | {"CHERRY_PICK_HEAD": "cherry-pick", "REVERT_HEAD": "revert"}
    present = {*state.of_kind(git_dir, "operation"), *state.of_kind(git_dir, "ref")}
    return next((name for file, name in names.items() if file in present), None)
