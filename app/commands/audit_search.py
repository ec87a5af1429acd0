"""`crenel audit search` lists the matching entries of every run, newest first."""

import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Iterator
from itertools import islice

from ...engine.audit import entries
from ...engine.audit.checker import Progress
from ...engine.record.chain.format import ChainEntry
from ...engine.record.runs import Run, all_runs, find
from ...engine.util.errors import CrenelError
from ..messages import say
from ..output import add_output_option, paint
from . import audit_listing as listing
from .audit_postgres import add_postgres_option, search_table
from .audit_progress import showing_progress

# The default number of rows: about two screens.
PAGE = 100

type PageCursor = tuple[str, int]


def configure(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("words", nargs="?", metavar="TEXT", help="the same as --text")
    add_postgres_option(parser, "search this database, where every machine ships its runs")
    add("--run", metavar="RUN", help="only this run")
    add("--machine", metavar="NAME", help="with --postgres: only the runs of this machine")
    listing.add_filter_options(parser)
    add("--after", type=_cursor, metavar="RUN:SEQ", help="go on after this row of an earlier page")
    add(
        "-n",
        "--limit",
        type=listing.limit,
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
        search_table(args)
        return 0
    if args.machine is not None:
        raise CrenelError("--machine goes with --postgres")
    runs = all_runs() if args.run is None else [find(args.run)]
    search, last = _Search(runs, listing.filter_from(args), args.after), None
    if args.output != "json":
        print(paint(f"{'RUN':<8}  {listing.heading(listing.SEARCH_SEQ_WIDTH)}", "bold"))
    with showing_progress("searching", prints=True) as progress:
        found = search.rows(progress)
        for run, entry, line in islice(found, args.limit):
            last = f"{run.short_id}:{entry.seq}"
            if args.output == "json":
                listing.print_entry(run.id, entry, line)
            else:
                print(f"{run.short_id}  {listing.row(entry, line, listing.SEARCH_SEQ_WIDTH)}")
        more = last and next(found, None)
    if more:
        say(f"earlier entries: --after {last}")
    for skipped in search.skipped:
        say(skipped)
    return 2 if search.skipped else 0


class _Search:
    """Scans the runs in turn. One that cannot be read is named in `skipped`, and passed over."""

    def __init__(self, runs: list[Run], wanted: entries.Filter, after: PageCursor | None) -> None:
        self.skipped: list[str] = []
        self._wanted = wanted
        self._runs = runs
        self._before = None
        if after:
            prefix, self._before = after
            self._runs = self._runs[_position(self._runs, prefix) :]

    def rows(self, progress: Progress | None) -> Iterator[tuple[Run, ChainEntry, str]]:
        for done, run in enumerate(self._runs):
            before = None if done else self._before
            try:
                found = entries.scan(run.folder, self._wanted, before=before, backwards=True)
                yield from ((run, entry, line) for entry, line in found)
            except (CrenelError, OSError) as error:
                self.skipped.append(f"run {run.short_id} was not searched in full: {error}")
            if progress:
                progress(done + 1, len(self._runs))


def _position(runs: list[Run], prefix: str) -> int:
    for position, run in enumerate(runs):
        if run.id.startswith(prefix):
            return position
    raise CrenelError(f"run {prefix} is gone. Search again without --after")


def _cursor(text: str) -> PageCursor:
    if not (match := re.fullmatch("(?:run_)?([0-9a-f]+):([0-9]{1,18})", text)):
        raise ArgumentTypeError(f"{text!r} is not a row's RUN and SEQ, such as 4a7b2c1d:120")
    return match[1], int(match[2])
