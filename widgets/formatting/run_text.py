"""Formats a run's name, state, age and counts."""

import time

from rich.text import Text

from ...engine.control.messages import Status
from ...engine.model.cost import Cost, cost_text, dollars
from ...engine.record.runs import Run
from ...engine.record.text_formats import command_line
from ...engine.util.clock import duration, epoch
from ...engine.util.text import counted
from .styled_text import MUTED, joined, plain

_AGES = (("d", 86400), ("h", 3600), ("m", 60))


def name(run: Run) -> str:
    return run.metadata["name"] or run.short_id


def state(run: Run) -> Text:
    """Returns the state as a mark and a word, so that it reads without colour."""
    if run.problem:
        return Text("? damaged", "red")
    if run.state != "exited":
        return Text("● running", "green") if run.state == "running" else Text("! crashed", "red")
    code = run.metadata["exit_code"]
    return Text(f"✗ exit {code}", "red") if code else Text("✓ exit 0", MUTED)


def age(run: Run) -> str:
    """Returns how long a live run has run, or how long ago another began."""
    seconds = max(0, int(time.time() - epoch(run.metadata["started_at"])))
    if run.state == "running":
        return duration(seconds * 1000) if seconds >= 10 else f"{seconds}s"
    return next((f"{seconds // n}{unit} ago" for unit, n in _AGES if seconds >= n), "just now")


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
