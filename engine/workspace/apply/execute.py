"""Carries out an apply: checks that its plan still holds, logs what it takes, and then writes."""

from dataclasses import replace

from ...util.errors import CrenelError
from ..checkpoints.changes import Changes
from ..undo import execute
from ..undo.workspace_access import WorkspaceAccess
from . import ignored_files, unread_files
from .log import ApplySource, one_at_a_time
from .plan import ApplyPlan, plan_apply


def carry_out_as_agreed(plan: ApplyPlan) -> list[str]:
    """Does as `carry_out` for a plan that a person has read, and takes the lock itself.

    Another apply has often come between. So the merge is made again, and goes ahead without a
    second question if it still does what was shown.
    """
    with one_at_a_time():
        fresh = plan_apply(plan.history.run_id, plan.contents.store, plan.request)
        if fresh.taken != plan.taken and fresh.work.event_counts != plan.work.event_counts:
            return carry_out(plan)  # A live run has gone on, and its newer work was not shown.
        if fresh.is_blocked or _substance(fresh) != _substance(plan):
            raise execute.StalePlan("your folder or the run's work changed")
        return carry_out(fresh)


def _substance(plan: ApplyPlan) -> object:
    """Returns what a person agrees to, which is not the ids that merged files and commits get."""
    refs = {change[:3] for change in plan.git if change.kind == "ref"}
    files = plan.taken, plan.files.overwritten, plan.renamed
    return files, refs, len(plan.git_work.commits), plan.cautions()


def carry_out(plan: ApplyPlan) -> list[str]:
    """Makes the plan's changes. Returns a line, safe to show, for each that it could not make.

    The caller holds `one_at_a_time`. It raises CrenelError, with nothing changed, if the plan is
    blocked, and `StalePlan` if the folder or the repository has changed under it.
    """
    work, store, request = plan.work, plan.contents.store, plan.request
    if plan.is_blocked:
        raise CrenelError("a conflict stops this apply")
    if not plan.has_work:
        return []
    plan = replace(plan, git=plan.git_work.receive())
    execute.require_current(plan)
    _require_free_names(plan)
    with store.writing():
        source = ApplySource(
            digest=work.log.save(Changes(plan.taken, [], [])),
            branch=request.branch,
            commits=plan.git_work.commits,
            git_mark=plan.git_work.mark,
            events=work.event_counts,
            is_whole=not request.paths,
        )
    unread_files.store_from_copy(plan.files.writes, work.histories[-1], store)
    work.log.save_source(plan.number, source)
    problems = execute.save_log_and_write(plan)
    ignored_files.backdate(plan.files.writes, work, plan.git)
    return problems


def _require_free_names(plan: ApplyPlan) -> None:
    """Raises StalePlan if something has come to be where the plan creates a file or a folder."""
    with WorkspaceAccess(plan.history) as disk:
        for path, old, _, _ in plan.files.writes:
            if old is None and disk.had(path):
                raise execute.StalePlan(f"{path} was created")
