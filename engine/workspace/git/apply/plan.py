"""Plans what an apply does to the user's repositories, and writes nothing to them."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ....record.events import RunEvent
from ....util.errors import CrenelError
from ....util.text import escape_controls, first_few
from ...checkpoints.changes import FileChange, GitChange
from ...checkpoints.history import History
from ...checkpoints.store import Store
from ...diff.merge import Contents
from ..changes import REPOSITORY, for_paths, work_tree_of
from ..command import GitError, reason
from ..config import HostGit
from ..directory import Busy
from ..isolated.mirror import Mirror, SavedMirrors
from ..repositories import is_repository
from ..sync import index
from . import new_repositories
from .planner import RepositoryPlanner
from .run_files import RunFiles
from .secret_search import SecretSearch
from .sides import Sides

# Paths that are named in a note.
_NAMED = 20


@dataclass(frozen=True, kw_only=True)
class GitPlan:
    """Holds the changes to refs and indexes, and lines for the user that are safe to show."""

    changes: list[GitChange]
    commits: list[str]
    conflicts: list[str]
    """Any one of these stops the apply."""
    notes: list[str]
    left_out: set[str]
    """The changed paths that a new branch does not hold, relative to the workspace."""
    rebuilt: set[str]
    """Each `.git` that the run made and whose history comes, relative to the workspace."""
    mark: str
    """Stands for the run's present state. The next plan brings only what is newer."""
    repositories: list[Sides]
    workspace: Path

    def files_in(self, folders: list[Path], contents: Contents) -> list[FileChange]:
        """Returns the files in these folders that the plan adds to an index, or changes there."""
        found: list[FileChange] = []
        for sides in self.repositories:
            if not (entries := for_paths(sides.changes(), folders)):
                continue
            values = (index.tree_entry(value) for each in entries for value in (each.old, each.new))
            states = sides.scratch.file_states(filter(None, values), contents)
            for each in entries:
                path = (work_tree_of(Path(each.git_dir)) / each.name).relative_to(self.workspace)
                old, new = (states.get(index.tree_entry(v) or "") for v in (each.old, each.new))
                found += [FileChange(str(path), old, new)] if new else []
        return found

    def prepare(self) -> list[GitChange]:
        """Gives the user the objects, saves the mark, and returns what `revert.apply` is to do."""
        assert not self.conflicts
        try:
            for sides in self.repositories:
                sides.transfer()
                sides.mirror.save_mark(self.mark, sides.run)
        except (GitError, OSError, Busy) as error:
            why = escape_controls(reason(error))
            raise CrenelError(
                f"nothing was applied, as git cannot take the commits: {why}"
            ) from None
        return self.changes


def plan_git(
    git_folder: Path,
    marks: Sequence[str],
    work: Sequence[FileChange],
    store: Store,
    *,
    branch: str | None = None,
    message: str,
    histories: Sequence[History] = (),
) -> GitPlan:
    """Plans to bring what a copy's repositories have gained since the last of the `marks`.

    `work` has the run's changes to files. With `branch` they are committed under `message`, less
    those with a secret, of which the runs' `histories` know some. Raises CrenelError if the branch
    cannot be made.
    """
    saved = SavedMirrors.load(git_folder)
    if branch is not None and not saved.mirrors:
        raise CrenelError("--branch needs a git repository, and the run began with none")
    workspace, git, notes = saved.workspace, HostGit(saved.workspace), list[str]()
    if saved.mirrors and not git.program:
        raise CrenelError("git is needed to apply this run, and none was found")
    made = (
        _mirror_new(saved, work, git_folder, git, notes) if branch is None and git.program else []
    )
    missing = [mirror for mirror in made if not is_repository(mirror.original.common)]
    places = {mirror.common: str(mirror.original.common.relative_to(workspace)) for mirror in made}
    saved.mirrors += made
    planner = RepositoryPlanner(workspace, RunFiles(saved, work, store), message)
    told, repositories, created = planner.report, list[Sides](), list[GitChange]()
    secrets = SecretSearch(workspace, histories, store)
    # A submodule comes before the repository that must name its new commit.
    for mirror in sorted(saved.mirrors, key=lambda each: -each.depth):
        try:
            repositories.append(sides := Sides(mirror, marks, git))
            if mirror in missing:
                original, place = str(mirror.original.common), places[mirror.common]
                created.append(GitChange(original, REPOSITORY, place, None, str(mirror.common)))
            elif branch is None:
                planner.onto_current_branches(sides)
            else:
                planner.onto_new_branch(sides, branch, secrets)
        except (GitError, OSError) as error:
            told.conflicts.append(f"{mirror.original.common}: {reason(error)}")
    if left_out := set[str]() if branch is None else planner.left_out:
        notes.append(
            "not on the branch, being ignored, secret, filtered or outside git; a plain apply "
            f"brings them: {first_few(sorted(left_out), _NAMED)}"
        )
    return GitPlan(
        changes=[*created, *(change for sides in repositories for change in sides.changes())],
        commits=[*map(escape_controls, told.commits)],
        conflicts=[*map(escape_controls, told.conflicts)],
        notes=[*map(escape_controls, notes + told.notes)],
        left_out=left_out,
        rebuilt={*places.values()},
        mark=os.urandom(8).hex(),
        repositories=repositories,
        workspace=workspace,
    )


def _mirror_new(
    saved: SavedMirrors, work: Sequence[FileChange], folder: Path, git: HostGit, notes: list[str]
) -> list[Mirror]:
    """Returns a mirror of each repository that the run has made. One that fails gets a note."""

    def report(event: RunEvent) -> None:
        notes.append(event.msg)

    made: list[Mirror] = []
    for top, private in new_repositories.find(saved, folder, (each.path for each in work)).items():
        try:
            made.append(new_repositories.update_mirror(top, private, folder, git, report))
        except (GitError, OSError, Busy) as error:
            notes.append(f"the history of {top} stays in the copy: {reason(error)}")
    return made
