"""Formats a run's name, state, age and counts."""

import time
from typing import NamedTuple

from rich.text import Text

from ...engine.control.activity import ActivityState
from ...engine.control.messages import Status
from ...engine.model.cost import Cost, cost_text, dollars
from ...engine.record.runs import Run
from ...engine.record.text_formats import command_line
from ...engine.util.clock import duration, epoch
from ...engine.util.text import counted
from ...engine.view.overview import RunOverview
from .styled_text import MUTED, joined, plain

_AGES = (("d", 86400), ("h", 3600), ("m", 60))
_LOOKS: dict[ActivityState, tuple[str, str]] = {
    "working": ("●", "green"),
    "approval": ("◆", "bold yellow"),
    "waiting": ("❯", "bold cyan"),
    "reconnecting": ("↻", "yellow"),
    "review": ("±", "bold magenta"),
    "ended": ("✓", MUTED),
    "failed": ("✗", "red"),
    "crashed": ("!", "red"),
}
_SHORT_WORDS: dict[ActivityState, str] = {"approval": "needs approval", "review": "to review"}


class StateLabel(NamedTuple):
    mark: str
    words: str
    style: str
    is_over: bool
    """Whether the run has ended, and asks nothing more of the user."""


def name(run: Run) -> str:
    return run.metadata["name"] or run.short_id


def state(run: Run, about: RunOverview, *, short: bool = False) -> StateLabel:
    """Returns the state as a mark and words, so that it reads without colour."""
    if run.problem:
        return StateLabel("?", "damaged", "red", is_over=True)
    mark, style = _LOOKS[about.state]
    is_short = short and not about.is_reconnecting
    words = _SHORT_WORDS.get(about.state, about.state_words) if is_short else about.state_words
    if about.state in ("ended", "failed") and not about.outcome:
        code = run.metadata["exit_code"]
        words = "stopped" if code and about.state == "ended" else f"exit {code}"
    return StateLabel(mark, words, style, is_over=run.state != "running" and not about.needs_you)


def since(about: RunOverview) -> str:
    """Returns how long a run has been in its state. It changes once a minute at most."""
    return _rough(time.time() - about.since) or "<1m"


def _rough(seconds: float) -> str:
    return next((f"{int(seconds // n)}{unit}" for unit, n in _AGES if seconds >= n), "")


def age(run: Run) -> str:
    """Returns how long a live run has run, or how long ago another began."""
    seconds = max(0, int(time.time() - epoch(run.metadata["started_at"])))
    if run.state == "running":
        return duration(seconds * 1000) if seconds >= 10 else f"{seconds}s"
    return f"{rough} ago" if (rough := _rough(seconds)) else "just now"


def command(run: Run) -> Text:
    return plain(run.problem or command_line(run.metadata["command"]))


def counts(run: Run, status: Status | None) -> tuple[int, int, int] | None:
    """Counts the requests: all, blocked and waiting. None if they are not known."""
    known = status["counts"] if status else run.metadata["counts"]
    if not known or not all(type(known.get(key)) is int for key in ("requests", "blocked")):
        return None
    waiting = sum(each["state"] == "waiting" for each in status["questions"]) if status else 0
    return known["requests"], known["blocked"], waiting


def spending(cost: Cost | None, status: Status | None) -> Text:
    """Returns a run's cost, and while it runs any budget: `$1.23 of $5.00`."""
    text = cost_text(cost).replace("unknown", "cost unknown") if cost else ""
    if status and "spending" in status and (budget := status["spending"]["budget"]):
        is_reached = budget["spent_usd"] >= budget["limit_usd"]
        text = f"{text or dollars(0)} of {dollars(budget['limit_usd'])}"
        if queued := budget.get("queued"):
            text += f", {queued} waiting on the budget"
        return Text(text, "bold yellow" if is_reached else "yellow" if queued else "")
    return Text(text)


def tally(run: Run, status: Status | None, cost: Cost | None = None) -> Text:
    if not (known := counts(run, status)):
        return Text()
    spent = spending(cost, status)
    requests, blocked, waiting = known
    return joined(
        [
            (spent.plain, str(spent.style)) if spent else None,
            (counted(requests, "request"), MUTED),
            (f"{blocked:,} blocked", "red") if blocked else None,
            (f"{waiting:,} waiting", "bold yellow") if waiting else None,
        ]
    )
