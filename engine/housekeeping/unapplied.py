"""Keeps the isolated runs whose work is not applied, and gives up the copies that hold none."""

import time
from collections import Counter
from collections.abc import Generator
from contextlib import contextmanager, suppress

from ..record import runs
from ..record.runs import Run
from ..util import paths
from ..util.errors import CrenelError
from ..workspace.isolated.copies import WorkspaceCopy, all_copies, chain_of, copies_dir, copy_of
from . import fresh_homes

# So many of a folder's copies in which nothing changed wait for `crenel resume`.
UNCHANGED_COPIES = 2

_DAY = 86400


def has_unapplied_work(run: Run) -> bool:
    """Returns whether the run's copy has work that the user's folder lacks, or is still in use.

    The copy counts even if the run's metadata is damaged, and the checkpoints even if the copy
    has gone, as when an apply is undone later.
    """
    if not _may_be_isolated(run):
        return False
    if copy := copy_of(run.id):
        return copy.has_unapplied_work()
    from ..workspace.apply import unapplied

    return not run.problem and unapplied.has_unapplied_work(run.id)


def awaiting_apply(found: list[Run]) -> list[Run]:
    """Returns the ended runs with work to apply. `found` has the newest first, and of the runs
    that share a copy only that one counts."""
    newest = {run.metadata.get("copy_id", run.id): run for run in reversed(found)}.values()
    ids = {run.id for run in newest if run.state != "running" and has_unapplied_work(run)}
    return [run for run in found if run.id in ids]


def check_is_last(run: Run) -> None:
    """Raises CrenelError if a later run has built on the run's unapplied work."""
    if has_unapplied_work(run) and (last := chain_of(run.id)[-1]) != run.id:
        raise CrenelError(
            f"run {run.short_id} has work that is not applied, and run {last[:8]} went on with it. "
            f"First `crenel apply {last[:8]}`, or `crenel destroy --force {last[:8]}`"
        )


@contextmanager
def removing(run: Run) -> Generator[None]:
    """Wraps the removal of a run, and gives up its copy if it is the last run there.

    The earlier runs' checkpoints go too if they would then tell of work to apply, since that work
    has been either applied or discarded with this run.
    """
    *earlier, last = chain_of(run.id) if _may_be_isolated(run) else [""]
    if last == run.id and (copy := copy_of(run.id)) and not _give_up(copy):
        raise CrenelError(f"the copy of run {run.short_id} has just been taken by another run")
    yield
    if last == run.id and earlier:
        from ..workspace.checkpoints.history import History

        left = [runs.load(paths.run_dir(each)) for each in earlier]
        for each in [each for each in left if not each.is_kept and has_unapplied_work(each)]:
            paths.remove_tree(History(each.id).folder)


def tidy_copies(*, everything: bool = False) -> None:
    """Releases idle copies, and removes old spares and the layers and homes that no run needs.

    With `everything`, it waits for none of them to grow old.
    """
    if copies_dir().exists():
        from ..workspace.isolated.layers import store
        from ..workspace.isolated.spares import remove_spares

        _release_idle(everything=everything)
        fresh_homes.remove_unused(everything=everything)
        remove_spares(everything=everything)
        store.remove_unused(everything=everything)


def _release_idle(*, everything: bool) -> None:
    """Releases the copies with nothing to apply that have waited long enough, unless kept."""
    idle: list[tuple[float, Run, WorkspaceCopy]] = []
    for copy in all_copies():
        with suppress(CrenelError):
            run = runs.load(paths.run_dir([copy.id, *copy.info().runs][-1]))
            if not (run.is_kept or copy.has_unapplied_work()):
                # `crenel resume` touches the folder, since its own housekeeping could release it.
                idle.append((max(runs.ended_at(run), paths.modified(copy.folder)), run, copy))
    places = Counter[str]()
    for used, run, copy in sorted(idle, key=lambda each: each[0], reverse=True):
        with suppress(CrenelError):  # Another process has released it.
            applied = _last_apply(copy)
            age = time.time() - max(used, applied)
            if applied:
                stays = age < _DAY  # To apply again after an undo, its commits are needed.
            else:
                places[run.metadata["cwd"]] += 1
                stays = age < _DAY and places[run.metadata["cwd"]] <= UNCHANGED_COPIES
            if everything or not stays:
                copy.release()


def _last_apply(copy: WorkspaceCopy) -> float:
    """Returns when the copy's work was last applied, undone or redone, or else 0."""
    from ..workspace.apply.log import ApplyLog

    logs = map(ApplyLog, copy.info().runs)
    return max((each.time for log in logs for each in log.operations()), default=0)


def _give_up(copy: WorkspaceCopy) -> bool:
    """Recycles a copy, or discards it if it has work. Returns False if a run is using it."""
    return copy.release() or copy.release(force=True)


def _may_be_isolated(run: Run) -> bool:
    return "copy_id" in run.metadata or bool(run.problem)
