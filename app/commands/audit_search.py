"""`crenel audit search` lists the matching entries of every run, newest first."""

import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Iterator
from itertools import chain
from typing import Any

from ...engine.audit import entries
from ...engine.audit.checker import AuditProgress
from ...engine.export.target import needing
from ...engine.model.zones import MAIN
from ...engine.record.runs import Run, all_runs, find
from ...engine.util.errors import CrenelError, unknown
from ..audit import options
from ..audit.output import Found, print_page, showing_progress
from ..messages import say
from ..output import add_output_option

# The default number of rows: about two screens.
PAGE = 100

# A search does not know its highest number in advance. JSON has a machine's whole name.
_COLUMNS = {"run": 8, "seq": 6}
_SHARED_COLUMNS = {"run": 8, "machine": 16, "seq": 6}

type PageCursor = tuple[str, int]


def configure(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("words", nargs="?", metavar="TEXT", help="the same as --text")
    options.add_postgres_option(parser, "search this database, where every machine ships its runs")
    add("--run", metavar="RUN", help="only this run")
    add("--machine", metavar="NAME", help="with --postgres: only the runs of this machine")
    options.add_filter_options(parser)
    add("--after", type=_cursor, metavar="RUN:SEQ", help="go on after this row of an earlier page")
    add(
        "-n",
        "--limit",
        type=options.limit,
        default=PAGE,
        metavar="N",
        help="at most N rows (default: %(default)s)",
    )
    add_output_option(parser)


def main(args: Namespace) -> int:
    if args.words and args.text:
        raise CrenelError("give TEXT or --text, not both")
    args.text = args.text or args.words
    if args.postgres is not None:
        return _search_database(args)
    if args.machine is not None:
        raise CrenelError("--machine goes with --postgres")
    return _search_runs(args)


def _search_runs(args: Namespace) -> int:
    """Scans the runs in turn. One that cannot be read is passed over, and named at the end."""
    runs = all_runs() if args.run is None else [find(args.run)]
    wanted, skipped = options.filter_from(args), list[str]()
    if args.run is not None:
        runs[0].check_zone(args.zone)
    elif args.zone not in (None, *(known := {MAIN}.union(*(run.zones for run in runs)))):
        raise unknown("zone", args.zone, known)
    if args.after:
        runs = runs[_position(runs, args.after[0]) :]

    def found(progress: AuditProgress | None) -> Iterator[Found]:
        for done, run in enumerate(runs):
            before = args.after[1] if args.after and not done else None
            try:
                matches = entries.scan(run.folder, wanted, before=before, backwards=True)
                yield from ((run.id, entry, text, zone) for entry, text, zone in matches)
            except (CrenelError, OSError) as error:
                skipped.append(f"run {run.short_id} was not searched in full: {error}")
            if progress:
                progress(done + 1, len(runs))

    with showing_progress("searching", prints=True) as progress:
        last, more = print_page(found(progress), args.limit, args.output, _COLUMNS)
    if last and more:
        say(f"earlier entries: --after {last[0][:8]}:{last[1]}")
    for message in skipped:
        say(message)
    return 2 if skipped else 0


def _search_database(args: Namespace) -> int:
    url = options.postgres_url(args.postgres)
    with needing("postgres"):
        from ...engine.export.postgres.search import SearchQuery, search
        from ...engine.export.postgres.server import connect
    query = SearchQuery(options.filter_from(args), _run_id(args.run), args.machine or "")
    with connect(url) as server:
        rows = search(server, query, args.after, args.limit + 1)
        if not (first := next(rows, None)):
            say("no entry matches")
            return 0
        found = (
            (row.run, row, _shown_line(row, args), row.zone or "") for row in chain([first], rows)
        )
        last, more = print_page(found, args.limit, args.output, _SHARED_COLUMNS)
    if last and more:
        say(f"earlier entries: --after {last[0]}:{last[1]}")
    return 0


def _shown_line(row: Any, args: Namespace) -> str:
    """Returns the first line of a database's row that holds the text. JSON shows them all."""
    if args.output == "json":
        return row.summary
    parts = row.summary, row.input_summary, row.output_summary, row.error
    lines, wanted = "\n".join(filter(None, parts)).split("\n"), (args.text or "").casefold()
    return next((line for line in lines if wanted in line.casefold()), row.summary)


def _run_id(reference: str | None) -> str:
    """Returns the id of a local run, or else the id or prefix given for another machine's run."""
    if reference is None:
        return ""
    try:
        return find(reference).id
    except CrenelError:
        if match := re.fullmatch("(?:run_)?([0-9a-f]{1,32})", reference.lower()):
            return match[1]
        raise


def _position(runs: list[Run], prefix: str) -> int:
    for position, run in enumerate(runs):
        if run.id.startswith(prefix):
            return position
    raise CrenelError(f"run {prefix} is gone. Search again without --after")


def _cursor(text: str) -> PageCursor:
    if not (match := re.fullmatch("(?:run_)?([0-9a-f]+):([0-9]{1,18})", text)):
        raise ArgumentTypeError(f"{text!r} is not a row's RUN and SEQ, such as 4a7b2c1d:120")
    return match[1], int(match[2])
