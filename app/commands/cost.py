"""`crenel cost` prints what model calls have cost, by run, project, model or day."""

import time
from argparse import ArgumentParser, Namespace
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path

from ...engine.config.user import user_config
from ...engine.cost import ledger
from ...engine.cost.ledger import CostPeriod, LedgerEntry
from ...engine.model.cost import Cost, cost_sentence, cost_text, no_price_advice, total_cost
from ...engine.record.runs import find
from ...engine.util.clock import ago, epoch, local_time
from ...engine.util.errors import CrenelError
from ...engine.util.text import first_few
from ..messages import say
from ..output import add_output_option, add_run_argument, print_json, print_table

_KEYS: dict[str, Callable[[LedgerEntry, CostPeriod], str]] = {
    "run": lambda entry, _: entry.run,
    "project": lambda entry, _: entry.project,
    "model": lambda _, period: period.model,
    "day": lambda _, period: time.strftime("%Y-%m-%d", time.localtime(period.first)),
}
_COLUMNS = ["COST", "CALLS", "INPUT", "CACHED", "OUTPUT"]


def configure(parser: ArgumentParser) -> None:
    add_run_argument(parser, "all runs, even removed ones")
    parser.add_argument(
        "--since", type=ago, metavar="DUR", help="only the calls of the last 2h, 1d, 4w, ..."
    )
    parser.add_argument(
        "--by", choices=_KEYS, help="one row for each of these (default: run; with RUN, model)"
    )
    add_output_option(parser)


def main(args: Namespace) -> int:
    user_config()  # Reports a mistake in `prices`, which the ledger would pass over.
    entries = {entry.run: entry for entry in _entries(args.run, args.since)}
    # A script that asks about one run gets one object.
    by = args.by or ("model" if args.run and args.output != "json" else "run")
    rows = _grouped(entries.values(), by)
    if args.run and by == "run" and not rows:
        rows = dict.fromkeys(entries, total_cost([]))
    total = total_cost(rows.values())
    if args.output == "json":
        for key, cost in rows.items():
            print_json({by: key, **(_about(entries[key]) if by == "run" else {}), **cost})
    elif not total["calls"]:
        say("no model calls" + " in that time" * bool(args.since))
    else:
        _print(rows, by, entries, total)
    return 0


def _entries(reference: str | None, since: str | None) -> list[LedgerEntry]:
    damaged: list[Path] = []
    entries = (
        [_find(reference)]
        if reference
        else [entry for entry in ledger.ledger_entries(damaged) if not entry.is_demo]
    )
    if damaged:
        names = first_few([path.name for path in damaged])
        say(f"left out, as they are damaged: {names} in {damaged[0].parent}")
    entries.sort(key=lambda entry: entry.started_at)
    return [ledger.since(entry, epoch(since)) for entry in entries] if since else entries


def _find(reference: str) -> LedgerEntry:
    """Returns the entry of a run, or else that of the newest removed run that is meant."""
    try:
        return ledger.ledger_entry(find(reference))
    except CrenelError:
        entries = sorted(ledger.ledger_entries([]), key=lambda entry: entry.started_at)
        named = [entry for entry in entries if entry.name == reference]
        prefix = reference.removeprefix("run_").lower()
        match named[-1:] or [entry for entry in entries if entry.run.startswith(prefix)]:
            case [entry] if entry.periods:
                return entry
            case _:
                raise


def _grouped(entries: Iterable[LedgerEntry], by: str) -> dict[str, Cost]:
    """Sums the entries up: runs and days oldest first, projects and models dearest first."""
    groups: dict[str, list[Cost]] = defaultdict(list)
    for entry in entries:
        for period in entry.periods:
            groups[_KEYS[by](entry, period)].append(period.cost)
    rows = [(key, total_cost(costs)) for key, costs in groups.items()]
    if by == "day":
        rows.sort(key=lambda row: row[0])
    elif by != "run":
        rows.sort(key=lambda row: (-(row[1]["cost_usd"] or 0), row[0]))
    return dict(rows)


def _about(entry: LedgerEntry) -> dict[str, str | None]:
    return {"name": entry.name, "project": entry.project, "started_at": entry.started_at}


def _print(rows: dict[str, Cost], by: str, entries: dict[str, LedgerEntry], total: Cost) -> None:
    if by == "run":
        header = ["RUN ID", "STARTED", *_COLUMNS, "PROJECT"]
        table = [_run_row(entries[key], cost) for key, cost in rows.items()]
        last = ["total", "", *_cells(total), ""]
    else:
        header = [by.upper(), *_COLUMNS]
        table = [[key, *_cells(cost)] for key, cost in rows.items()]
        last = ["total", *_cells(total)]
    print_table(header, table + [last] * (len(table) > 1), {"total": "bold"}, right=_COLUMNS)
    if total["unknown_calls"] or total["subscription_usd"]:
        say(cost_sentence(total))
    if unpriced := {model for entry in entries.values() for model in entry.unpriced}:
        say(no_price_advice(sorted(unpriced)))


def _run_row(entry: LedgerEntry, cost: Cost) -> list[str]:
    place = entry.project + f" ({entry.name})" * bool(entry.name)
    return [entry.run[:8], local_time(entry.started_at), *_cells(cost), place]


def _cells(cost: Cost) -> list[str]:
    counts = (cost["calls"], cost["input_tokens"], cost["cache_read_tokens"], cost["output_tokens"])
    return [cost_text(cost), *(f"{count:,}" for count in counts)]
