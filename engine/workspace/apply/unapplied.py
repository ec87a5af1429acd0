"""Works out what an isolated copy holds that the user's folder has not been given.

It is read from the checkpoints of the copy's runs, less the applies that are in force. So the base
of the next merge advances with each apply, and goes back when that is undone.
"""

import json
import os
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property

from ...guest.exclusions import is_git
from ...record.runs import load
from ...record.schema import DAMAGE
from ...util import paths
from ...util.errors import CrenelError
from ..checkpoints.changes import ROOT, Changes, FileChange, FileState, same
from ..checkpoints.history import History
from ..isolated.copies import chain_of, copy_of
from . import left_out
from .branches import is_merged
from .copy_events import events_of
from .log import ApplyLog, LoggedApply

_ANSWER = "has-work.json"


class CopyWork:
    """Reads the work of all the runs that share a run's copy, as it is when this is made.

    It raises CrenelError if their checkpoints are gone or damaged.
    """

    def __init__(
        self, run_id: str, chain: list[str] | None = None, *, branches_count: bool = False
    ) -> None:
        """Work on a branch counts as applied once that is merged, or with `branches_count`."""
        histories = map(History, chain or chain_of(run_id))
        self.histories = [each for each in histories if each.origin] or [History(run_id)]
        self.logs = [ApplyLog(each.run_id) for each in self.histories]
        self.log = self.logs[-1]
        """Where the next apply is logged."""
        self.workspace = self.log.workspace
        self.applies = [one for log in self.logs for one in log.applies()]
        self._counted = [
            each
            for each in self.applies
            if branches_count or not each.source.branch or is_merged(each, self.workspace)
        ]
        self._events = [*events_of(self.histories)]

    @cached_property
    def label(self) -> str:
        """Returns what a message calls the copy's newest run."""
        return load(paths.run_dir(self.log.run_id)).label

    @property
    def event_counts(self) -> dict[str, int]:
        """Returns how long each series of the copy's events is."""
        return dict(Counter(each.series for each in self._events))

    @cached_property
    def all_files(self) -> list[FileChange]:
        """Lists what differs between the copy's first checkpoint and its last, by path."""
        return _differences(*self._first_and_last)

    @cached_property
    def files(self) -> list[FileChange]:
        """Lists the changes that are not applied, each from the base to the copy, by path."""
        first, last = self._first_and_last
        base = dict(first)
        for each in self._counted:
            in_force = each.paths_in_force()
            base |= {change.path: change.new for change in each.taken() if change.path in in_force}
        return _differences(base, last)

    @property
    def git_marks(self) -> list[str]:
        return [mark for each in self._counted if each.has_git and (mark := each.source.git_mark)]

    @property
    def has_git_work(self) -> bool:
        """Returns whether the run has made commits, refs or stashes that are not applied."""
        since = self._changes_since([each for each in self._counted if each.has_git])
        if not (changes := [each for step in since for each in step.git]):
            return False
        from ..git.changes import is_work, net

        return any(map(is_work, net(changes)))

    @cached_property
    def left_out(self) -> list[str]:
        """Lists the folders that changed in the copy and are in no checkpoint."""
        found = self._left_out_since([])
        made = (each.path for each in self.all_files if each.is_of_folder and not each.old)
        return sorted({*found, *left_out.in_new_folders(self.histories[-1].workspace, made)})

    @cached_property
    def irreplaceable(self) -> list[str]:
        """Lists those of `left_out` that no tool rebuilds, for as long as the copy holds them."""
        copy = self.histories[-1].workspace
        return [path for path in self.left_out if left_out.is_irreplaceable(copy, path)]

    @property
    def is_pending(self) -> bool:
        """Returns whether an apply has anything to bring, or to tell for the first time."""
        whole = [each for each in self._counted if each.source.is_whole and not each.is_undone]
        is_cut_short = any(each.operation.ended is None for each in self.applies)
        return bool(self.files or self.has_git_work or is_cut_short or self._left_out_since(whole))

    def _changes_since(self, applies: list[LoggedApply]) -> Iterator[Changes]:
        covered = applies[-1].source.events if applies else {}
        return (each.changes for each in self._events if each.place >= covered.get(each.series, 0))

    def _left_out_since(self, applies: list[LoggedApply]) -> list[str]:
        found = {path for step in self._changes_since(applies) for path in step.left_out}
        return sorted(path for path in found if not self._is_users_repository(path))

    def _is_users_repository(self, path: str) -> bool:
        return is_git(os.path.basename(path)) and os.path.lexists(self.workspace / path)

    @cached_property
    def _first_and_last(self) -> tuple[dict[str, FileState | None], dict[str, FileState | None]]:
        """Returns the first and the last state of each path that has changed in the copy.

        The applies know of the changes in earlier runs that have been pruned since.
        """
        first: dict[str, FileState | None] = {}
        last: dict[str, FileState | None] = {}
        taken = (change for each in self.applies for change in each.taken())
        made = (change for each in self._events for change in each.changes.files)
        for changes in (taken, made):
            for path, old, new, _ in changes:
                first.setdefault(path, old)
                last[path] = new
        return first, last


def has_unapplied_work(run_id: str) -> bool:
    """Returns whether a run's copy holds work that is neither applied nor on a branch.

    It is False for a shared run, and True if the checkpoints cannot be read. The answer is kept
    until they change, so that a list of many runs is quick.
    """
    try:
        return History(run_id).origin is not None and _remembered_answer(run_id)
    except (CrenelError, OSError, *DAMAGE):
        return True


def _remembered_answer(run_id: str) -> bool:
    file, kept = History(run_id).folder / _ANSWER, dict[str, object]()
    is_released, chain = copy_of(run_id) is None, list[str]()
    with suppress(OSError, *DAMAGE):
        kept = stored = json.loads(file.read_bytes())
        if is_released and stored["released"]:  # To find it again would read every run.
            chain = stored["chain"]
    chain = chain or chain_of(run_id)
    now = {
        "chain": chain,
        "released": is_released,
        "stamp": repr([History(each).stamp() for each in chain]),
    }
    if not now.items() <= kept.items():
        work = CopyWork(run_id, chain, branches_count=True)
        kept = now | {"answer": work.is_pending or bool(work.irreplaceable)}
        with suppress(OSError):
            paths.write_private(file, json.dumps(kept).encode())
    return bool(kept["answer"])


def _differences(
    base: dict[str, FileState | None], last: dict[str, FileState | None]
) -> list[FileChange]:
    changed = (path for path in last if path != ROOT and not same(base[path], last[path]))
    return [FileChange(path, base[path], last[path]) for path in sorted(changed)]
