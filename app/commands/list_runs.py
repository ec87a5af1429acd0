"""`crenel list` and `crenel logs list` print the runs, newest first."""

from argparse import ArgumentParser, Namespace

from ...engine.control import activity
from ...engine.cost.ledger import run_cost
from ...engine.housekeeping.unapplied import awaiting_apply
from ...engine.model.cost import cost_text
from ...engine.record.runs import Run, all_runs, elapsed_ms, with_counts
from ...engine.record.text_formats import command_line
from ...engine.util.clock import ago, duration, local_time
from ...engine.util.text import counted
from ...engine.view.overview import RECONNECTING_AND_ASKING, read_overview
from ..messages import say
from ..output import add_output_option, print_json, print_table

RECENT = "24h"
# This many runs are listed however old, so that the list is of use after a quiet day.
AT_LEAST = 10

_NOT_APPLIED = "not applied"
_NEEDS_YOU = (
    _NOT_APPLIED,
    RECONNECTING_AND_ASKING,
    *(activity.STATE_WORDS[s] for s in ("approval", "waiting", "review")),
)
_STYLES = {"running": "green", "crashed": "red", "damaged": "red"} | dict.fromkeys(
    _NEEDS_YOU, "yellow"
)


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("--all", action="store_true", help="also runs older than a day")
    parser.add_argument("--status", choices=("running", "exited", "crashed"), help="only these")
    add_output_option(parser)


def main(args: Namespace) -> int:
    runs = all_runs()
    unapplied = {run.id for run in awaiting_apply(runs)}
    runs = [run for run in runs if args.status in (None, run.state)]
    shown = runs if args.all else _recent(runs, unapplied)
    if args.output == "json":
        for run in map(with_counts, shown):
            known = {"id": run.id, "state": run.state, "problem": run.problem}
            about = read_overview(run)
            more = {
                "unapplied": run.id in unapplied,
                "activity": about.state,
                "reconnecting": about.is_reconnecting,
            }
            print_json({**run.metadata, **known, "cost": run_cost(run), **more})
    elif shown:
        _print(shown, unapplied)
        if len(shown) < len(runs):
            say(f"{counted(len(runs) - len(shown), 'older run')} not shown; add --all")
    else:
        say(f"no {args.status} runs" if args.status else "no runs yet. Try `crenel demo`")
    return 0


def _recent(runs: list[Run], unapplied: set[str]) -> list[Run]:
    since = ago(RECENT)
    return runs[:AT_LEAST] + [
        run
        for run in runs[AT_LEAST:]
        if run.state == "running" or run.id in unapplied or run.metadata["started_at"] >= since
    ]


def _print(runs: list[Run], unapplied: set[str]) -> None:
    """Prints the table of runs. It has an optional column only if some run fills it."""
    table = [["RUN ID", "STATUS", "STARTED", "DURATION", "BACKEND", "COMMAND"], *map(_row, runs)]
    optional = {
        "COST": [cost_text(run_cost(run)) for run in runs],
        "NAME": [run.metadata["name"] or "" for run in runs],
        "STATE": [_NOT_APPLIED if run.id in unapplied else _activity(run) for run in runs],
    }
    for heading, cells in optional.items():
        if any(cells):
            for row, cell in zip(table, [heading, *cells], strict=True):
                row.insert(-1, cell)
    print_table(table[0], table[1:], _STYLES, right=["COST"])


def _activity(run: Run) -> str:
    """Returns what a live run does, or that a shared run's changes wait to be reviewed."""
    is_live = run.state == "running"
    if not activity.load(run.folder) or (not is_live and "copy_id" in run.metadata):
        return ""
    overview = read_overview(run)
    return overview.state_words if is_live or overview.needs_you else ""


def _row(run: Run) -> list[str]:
    elapsed = elapsed_ms(run)
    return [
        run.short_id,
        "damaged" if run.problem else run.state,
        local_time(run.metadata["started_at"]),
        "—" if elapsed is None else duration(elapsed),
        run.metadata["backend"] or "—",
        f"({run.problem})" if run.problem else command_line(run.metadata["command"]),
    ]
