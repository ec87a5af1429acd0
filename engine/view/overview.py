"""Sums a live or ended run up in the few facts that a list of runs shows."""

import os
from typing import NamedTuple

from ..control import activity
from ..control.activity import STATE_WORDS, ActivityRecord, ActivityState
from ..record.runs import Run, elapsed_ms
from ..util.clock import epoch
from ..util.text import escape_controls
from .outcome import WorkOutcome, outcome_of

RECONNECTING_AND_ASKING = "reconnecting, needs approval"


class RunOverview(NamedTuple):
    """Its texts are safe to show, and may be empty. `ActivityRecord` describes them."""

    state: ActivityState
    since: float
    needs: int
    """It grows by one each time that the run begins to need the user, as for a review."""
    project: str
    branch: str
    task: str
    action: str
    said: str
    files: int
    added: int
    removed: int
    outcome: WorkOutcome | None = None
    is_reconnecting: bool = False

    @property
    def needs_you(self) -> bool:
        return self.state in ("approval", "waiting", "review")

    @property
    def state_words(self) -> str:
        if self.is_reconnecting and self.state == "approval":
            return RECONNECTING_AND_ASKING
        return self.outcome if self.outcome in ("applied", "undone") else STATE_WORDS[self.state]


def read_overview(run: Run) -> RunOverview:
    """Returns a run's overview from its files. A live run's is at most a second old."""
    known = activity.load(run.folder) or activity.blank()
    return overview_of(run, known, None if run.state == "running" else outcome_of(run, known))


def overview_of(run: Run, known: ActivityRecord, outcome: WorkOutcome | None = None) -> RunOverview:
    """Returns a run's overview without reading anything of a live run."""
    started = epoch(run.metadata["started_at"])
    state, since = known["state"], known["since"] or started
    if run.state != "running":
        state = "review" if outcome == "review" else _ending(run)
        since = started + (elapsed_ms(run) or 0) / 1000
    project = known["project"] or os.path.basename(run.metadata["cwd"])
    texts = project, known["branch"], known["task"], known["action"], known["said"]
    project, branch, task, action, said = map(escape_controls, texts)
    counts = known["files"], known["added"], known["removed"]
    needs = known["needs"] + (outcome == "review")
    is_reconnecting = run.state == "running" and known["is_reconnecting"]
    return RunOverview(
        state, since, needs, project, branch, task, action, said, *counts, outcome, is_reconnecting
    )


def _ending(run: Run) -> ActivityState:
    if run.state == "crashed":
        return "crashed"
    return "failed" if activity.has_failed(run.metadata["exit_code"]) else "ended"
