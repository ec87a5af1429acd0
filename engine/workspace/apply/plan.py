"""Plans an apply: a three-way merge of the base, the copy and the user's folder as it is now.

    with one_at_a_time():
        plan = plan_apply(run_id, store, ApplyRequest(paths=("src",)))
        if plan.has_work:
            show(execute.carry_out(plan))

The lock need not be held while a person reads the plan: `carry_out` refuses one that is stale.
"""

import os
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

from ...guest.exclusions import is_git
from ...record.runs import is_alive
from ...util import paths
from ...util.errors import CrenelError
from ...util.text import counted, escape_controls, first_few, first_lines, headed_lists
from ..checkpoints.changes import FileChange, GitChange
from ..checkpoints.store import Store
from ..diff.merge import Contents
from ..diff.timeline import Selection, Timeline
from ..git.changes import for_paths
from ..undo.plan import OnConflict, Plan, require_finished
from .cautions import LINKS, cautions
from .file_merge import add_committed_dependencies, merge_files
from .git_work import NO_GIT_WORK, GitWork, plan_git_work
from .held_back import obeyed_on_host
from .ignored_files import ignored_among, is_output
from .unapplied import CopyWork

# Paths that are named under each caution. JSON has them all.
_CAUTIONS = 40


class ApplyRequest(NamedTuple):
    """Says what to apply, and how. The default is all the work, into the folder."""

    paths: tuple[str, ...] = ()
    """Only the files at or under these paths, which are relative to the workspace."""
    branch: str | None = None
    on_conflict: OnConflict = "stop"


@dataclass(frozen=True, kw_only=True)
class ApplyPlan(Plan):
    """Holds all that an apply would change, and what it would leave in the copy."""

    actions: ClassVar = {"created": "create", "changed": "change", "deleted": "delete"}

    work: CopyWork
    request: ApplyRequest
    taken: list[FileChange]
    """The copy's changes that count as applied afterwards, each from the base."""
    git_work: GitWork
    held_back: list[str] = field(default_factory=list[str])
    """Git's hooks and settings, and Crenel's own files. They are never written to the folder."""
    by_products: list[str] = field(default_factory=list[str])
    """The ignored output that conflicts. The user's stays, and the run's counts as applied."""
    set_aside: list[str] = field(default_factory=list[str])
    """The other ignored files that conflict. They stop no apply, and stay unapplied."""
    renamed: dict[str, str] = field(default_factory=dict[str, str])
    """The new path of each file that one side renamed and the other edited."""

    @property
    def has_work(self) -> bool:
        """Returns whether to carry it out. One with no writes still marks the work as applied."""
        if self.request.branch:
            return not self.is_blocked and bool(self.git)
        is_partial = self.request.paths or self.files.conflicts or self.set_aside
        is_news = self.work.is_pending and not is_partial
        return not self.is_blocked and bool(self.taken or self.git or is_news)

    def tally(self) -> str:
        commits = self.git_work.commits
        files = [*self._file_counts(), *[counted(len(commits), "commit")] * bool(commits)]
        return ", ".join(files) if commits else super().tally()

    def change_lines(self, most: int | None = None) -> list[tuple[str, str]]:
        commits = first_lines([f"commit  {each}" for each in self.git_work.commits], most)
        return [*super().change_lines(most), *(("commit", escape_controls(c)) for c in commits)]

    def cautions(self) -> dict[str, list[str]]:
        """Returns the paths to look at before agreeing, under the reason."""
        found = cautions(self.work.workspace, self._arriving)
        if self.request.branch and self.held_back:
            return {
                "git or Crenel will obey these once you merge the branch": self.held_back,
                **found,
            }
        return found

    def caution_lines(self) -> list[str]:
        """Lists what the host's tools may run, and the like. It is shown before all else."""
        links = {w.path: w.new.content for w in self._arriving if w.new and w.new.is_link}
        found = self.cautions()
        if LINKS in found:
            found[LINKS] = [f"{path} → {links[path]}" for path in found[LINKS]]
        return headed_lists(found, _CAUTIONS)

    @property
    def _arriving(self) -> list[FileChange]:
        return self.taken if self.request.branch else self.files.writes

    @property
    def _was_applied(self) -> bool:
        return any(any(each.made) and not each.is_undone for each in self.work.applies)

    def notes(self, most: int = 20) -> list[str]:
        files, work = self.files, self.work
        held_back = [] if self.request.branch else self.held_back
        left_out = [path for path in self.left_out if path not in work.irreplaceable]
        repositories = [path for path in left_out if is_git(os.path.basename(path))]
        copy = escape_controls(str(work.histories[-1].workspace))
        named = {
            "renamed on one side, and given the other side's edits": [
                f"{old} → {new}" for old, new in self.renamed.items()
            ],
            "your version is saved, and then replaced by the run's": files.overwritten,
            "not applied, because of a conflict": [each.path for each in files.conflicts],
            "ignored by git and changed on both sides, so yours stay": self.by_products,
            "ignored by git and changed on both sides, so yours stay and the run's are unapplied; "
            "see `crenel diff --unapplied`, or add `--on-conflict overwrite`": self.set_aside,
            "not applied, as git or Crenel would obey them; see `crenel diff`": held_back,
            "the run made these git directories, which are not applied": repositories,
            "changed in the copy, and not applied; install or build them again here": [
                f"{path}/" for path in left_out if path not in repositories
            ],
            f"in no checkpoint, and not applied; take them from {copy}": [
                path for path in self.left_out if path in work.irreplaceable
            ],
            "not deleted, since they hold something else": sorted(files.staying),
            "applied without the setuid or setgid bit": files.without_set_id,
        }
        lines = headed_lists(named, most)
        lines += map(escape_controls, self.git_work.notes)
        lines += (f"no commit is applied: {escape_controls(why)}" for why in self.git_conflicts)
        if not (self.has_work or files.conflicts or self.set_aside) and self._was_applied:
            run = work.log.run_id[:8]
            lines.append(f"it was applied before. To bring it again, first run `crenel undo {run}`")
        if self.request.paths and work.has_git_work:
            lines.append("an apply by path brings files only, and no commit")
        if is_alive(paths.run_dir(work.log.run_id)):
            lines.append("the run is still live: this is its work up to the latest checkpoint")
        return lines


def plan_apply(run_id: str, store: Store, request: ApplyRequest) -> ApplyPlan:
    """Plans to apply the work in a run's copy. It changes nothing that the user can see.

    Raises CrenelError if the checkpoints or the folder have gone, if no change has the paths, or
    while an earlier apply, or an undo of one, is unfinished.
    """
    work, contents = CopyWork(run_id), Contents(store)
    for history in (*work.histories, *work.logs):
        require_finished(history)
    covers = Selection(paths=request.paths).path_filter()
    chosen = [change for change in work.files if covers(change.path)]
    if request.paths and not (chosen or any(covers(each.path) for each in work.all_files)):
        raise CrenelError(f"the run has made no change to {first_few(request.paths)}")
    git_work = NO_GIT_WORK if request.paths else plan_git_work(work, store, request.branch)
    held_back = obeyed_on_host(work.workspace, chosen, git_work.rebuilt) if chosen else set[str]()
    timeline = Timeline(work.log)
    to_write = [] if request.branch else [each for each in chosen if each.path not in held_back]
    files, renamed = merge_files(to_write, work, timeline, contents, request.on_conflict)
    ignored = ignored_among([c.path for c in files.conflicts], work.workspace, git_work.changes)
    by_products = {c.path for c in chosen if c.path in ignored and is_output(c, contents)}
    files.conflicts = [each for each in files.conflicts if each.path not in ignored]
    conflicting = {each.path for each in files.conflicts}
    git_conflicts = [*git_work.conflicts]
    if request.on_conflict != "stop" and not git_conflicts:
        git_conflicts = _with_skipped_files(git_work.changes, work, conflicting)
    git_work = NO_GIT_WORK if git_conflicts else git_work
    if not request.branch:
        add_committed_dependencies(files, work, git_work, timeline, contents)
    stays = conflicting | git_work.left_out | (ignored - by_products)
    if request.branch and git_conflicts:
        stays = {change.path for change in chosen}
    taken = [change for change in chosen if change.path not in stays]
    place = len(timeline.steps)
    return ApplyPlan(
        *(work.log, "apply", request.on_conflict, len(timeline.log), contents, files),
        git=git_work.changes,
        git_conflicts=git_conflicts,
        left_out=tuple(
            path for path in work.left_out if covers(path) and path not in git_work.rebuilt
        ),
        undoes_files=tuple((place, change.path) for change in taken),
        undoes_git=((place, 0),) if git_work.mark is not None else (),
        work=work,
        request=request,
        taken=taken,
        git_work=git_work,
        held_back=_outermost(held_back),
        renamed=renamed,
        by_products=sorted(by_products),
        set_aside=sorted(ignored - by_products),
    )


def _with_skipped_files(git: list[GitChange], work: CopyWork, skipped: set[str]) -> list[str]:
    """Returns a conflict if commits hold a skipped file, which would then show as taken back."""
    entries = for_paths(git, [work.workspace / path for path in skipped]) if skipped else []
    names = sorted({each.name for each in entries})
    return [f"the commits change {first_few(names)}"] if names else []


def _outermost(held_back: set[str]) -> list[str]:
    return sorted(path for path in held_back if path.rpartition("/")[0] not in held_back)
