"""Plans what an apply does to the user's repositories, and writes nothing to them."""

import os
from collections.abc import Collection, Sequence
from functools import partial
from pathlib import Path

from ....util.errors import CrenelError
from ....util.text import escape_controls, first_few
from ...checkpoints.changes import FileChange, GitChange
from ...checkpoints.store import Store
from ..command import GitError, reason
from ..config import HostGit
from ..isolated.mirror import SavedMirrors
from ..sync import index
from ..sync.incoming_checks import obstacle_to_branch
from ..sync.state import Key
from .branch import UncommittedWork
from .commits import CommitLanding, Refusal
from .other_refs import bring_other_refs, rescue_head
from .run_files import RunFiles
from .sides import Outcome, Sides
from .staged import update_index
from .tree_merge import TreeMerger


class GitPlan:
    """Holds the changes to refs and indexes, and lines for the user that are safe to show."""

    def __init__(self, repositories: list[Sides], outcome: Outcome, left_out: set[str]) -> None:
        self._repositories = repositories
        self.commits = [*map(escape_controls, outcome.commits)]
        self.conflicts = [*map(escape_controls, outcome.conflicts)]
        """Any one of these stops the apply."""
        self.notes = [*map(escape_controls, outcome.notes)]
        self.left_out = left_out
        """The changed paths that a new branch does not hold, relative to the workspace."""
        self.changes = [change for sides in repositories for change in sides.changes()]
        self.mark = os.urandom(8).hex()
        """Stands for the run's present state. The next plan brings only what is newer."""

    def prepare(self) -> list[GitChange]:
        """Gives the user the objects, saves the mark, and returns what `revert.apply` is to do."""
        assert not self.conflicts
        for sides in self._repositories:
            try:
                sides.transfer()
                sides.mirror.save_mark(self.mark, sides.run)
            except (GitError, OSError) as error:
                problem = f"{sides.common} cannot take the run's commits: {reason(error)}"
                raise CrenelError(escape_controls(f"{problem}. Nothing was changed")) from None
        return self.changes


def plan_git(
    git_folder: Path,
    marks: Sequence[str],
    work: Sequence[FileChange],
    store: Store,
    *,
    branch: str | None = None,
    message: str,
    withheld: Collection[str] = (),
) -> GitPlan:
    """Plans to bring what a copy's repositories have gained since the last of the `marks`.

    `work` has the run's changes to files. With `branch` they are committed under `message`, less
    the paths and content ids that are `withheld`. Raises CrenelError if the branch cannot be made.
    """
    try:
        saved = SavedMirrors.load(git_folder)
    except FileNotFoundError:
        saved = SavedMirrors(git_folder, git_folder)
    if branch is not None and not saved.mirrors:
        raise CrenelError("--branch needs a git repository, and the run began with none")
    git = HostGit(saved.workspace)
    if saved.mirrors and not git.program:
        raise CrenelError("git is needed to apply this run, and none was found")
    planner = _Planner(saved.workspace, RunFiles(saved, work, store), message)
    repositories: list[Sides] = []
    # A submodule comes before the repository that must name its new commit.
    for mirror in sorted(saved.mirrors, key=lambda each: -each.depth):
        try:
            repositories.append(sides := Sides(mirror, marks, git))
            if branch is None:
                planner.onto_current_branches(sides)
            else:
                planner.onto_new_branch(sides, branch, withheld)
        except (GitError, OSError) as error:
            planner.outcome.conflicts.append(f"{mirror.original.common}: {reason(error)}")
    if planner.left_out and branch is not None:
        paths = first_few(sorted(planner.left_out), 5)
        planner.outcome.notes.append(
            f"not on the branch, being ignored, secret or outside git: {paths}"
        )
    return GitPlan(repositories, planner.outcome, planner.left_out if branch is not None else set())


class _Planner:
    """Plans for one repository after another, and says which each line is about."""

    def __init__(self, workspace: Path, files: RunFiles, message: str) -> None:
        self._workspace, self._files, self._message = workspace, files, message
        self.outcome, self.left_out = Outcome(), set(files.outside)
        self._branch_tips: dict[Path, str] = {}
        """The commit that holds the work of each work tree."""

    def onto_current_branches(self, sides: Sides) -> None:
        if not sides.changed:
            return
        for git_dir, top, _ in sides.mirror.original.shown:
            own = Outcome(replaced=self.outcome.replaced)
            if top and git_dir in sides.user.indexes:
                merger = TreeMerger(sides.scratch, own.replaced, partial(self._files.as_found, top))
                try:
                    tip = CommitLanding(sides, git_dir, merger, own).land(self._message)
                    update_index(sides, git_dir, tip, merger)
                except Refusal as refusal:
                    own.conflicts.append(str(refusal))
            else:
                rescue_head(sides, git_dir, own)
            self._tell(own, top or git_dir)
        self._note_new_submodules(sides)
        self._bring_the_rest(sides)

    def onto_new_branch(self, sides: Sides, name: str, withheld: Collection[str]) -> None:
        checkouts = [(at, top) for at, top, _ in sides.mirror.original.shown if top]
        for number, (git_dir, top) in enumerate(checkouts):
            inner = {
                str(other.relative_to(top)): commit
                for other, commit in self._branch_tips.items()
                if top in other.parents
            }
            start, tip = sides.tip(sides.start, git_dir), sides.tip(sides.run, git_dir)
            if not (inner or self._files.under(top) or tip != start):
                continue
            scratch, uncommitted = sides.scratch, UncommittedWork(sides, git_dir, top, self._files)
            if (tree := uncommitted.tree(withheld, inner)) != scratch.tree_of(tip):
                tip = scratch.new_commit(tree, [tip], sides.identity, self._message)
            self.left_out |= uncommitted.left_out
            if tip and tip != start:
                self._branch_tips[top] = tip
                self._add_branch(sides, f"{name}-{git_dir.name}" if number else name, tip)
                self._tell(Outcome(scratch.describe(scratch.walk(tip, [start]))), top)
        if sides.changed:
            self._bring_the_rest(sides)

    def _add_branch(self, sides: Sides, name: str, tip: str) -> None:
        if why := obstacle_to_branch(name, sides.user, sides.common):
            raise CrenelError(escape_controls(f"cannot make the branch {name}: {why}"))
        sides.updates[Key(sides.common, "ref", f"refs/heads/{name}")] = tip
        sides.brought.append(tip)

    def _bring_the_rest(self, sides: Sides) -> None:
        bring_other_refs(sides, own := Outcome())
        tops = (top for _, top, _ in sides.mirror.original.shown if top)
        self._tell(own, next(tops, sides.common))

    def _note_new_submodules(self, sides: Sides) -> None:
        self.outcome.notes += (
            f"{key.name} is a new submodule, whose files come without its repository. "
            f"To get that, move the folder away and run `git submodule update --init`"
            for key, value in sides.updates.items()
            if key.kind == "index" and index.is_gitlink(value) and not sides.user.get(key)
        )

    def _tell(self, own: Outcome, place: Path) -> None:
        is_inner = self._workspace in place.parents
        prefix = f"{place.relative_to(self._workspace)}: " if is_inner else ""
        self.outcome.commits += (prefix + line for line in own.commits)
        self.outcome.conflicts += (prefix + line for line in own.conflicts)
        self.outcome.notes += (prefix + line for line in own.notes)
