"""Implements `--postgres`: searches the shared `audit_log` table, and compares a run with it."""

import re
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from ...engine.audit.report import AuditReport
from ...engine.config.user import user_config
from ...engine.export.target import needing
from ...engine.record import runs
from ...engine.util import urls
from ...engine.util.errors import CrenelError
from ...engine.util.text import clip, escape_controls
from ..messages import say
from ..output import paint, print_json
from . import audit_listing as listing

# Room for most hosts' names; JSON has the whole.
_MACHINE_WIDTH = 16


def add_postgres_option(parser: ArgumentParser, purpose: str) -> None:
    """Adds `--postgres`. `args.postgres` is None without it, and empty if it has no URL."""
    help = f"{purpose} (default: the configured one)"
    parser.add_argument("--postgres", nargs="?", const="", metavar="URL", help=help)


def postgres_url(given: str) -> str:
    if url := given or user_config().postgres:
        return urls.postgres_url(url)
    raise CrenelError("give --postgres a URL, or set export.postgres in your config.yaml")


def compare_with_copy(url: str, folder: Path, report: AuditReport) -> None:
    with needing("postgres"):
        from ...engine.export.postgres.compare import compare
        from ...engine.export.postgres.server import connect
    with connect(url) as server:
        compare(server, folder, report)


def search_table(args: Namespace) -> None:
    url = postgres_url(args.postgres)
    with needing("postgres"):
        from ...engine.export.postgres.search import SearchQuery, search
        from ...engine.export.postgres.server import connect
    query = SearchQuery(listing.filter_from(args), _run_id(args.run), args.machine or "")
    last = None
    with connect(url) as server:
        for index, row in enumerate(search(server, query, args.after, args.limit + 1)):
            if index < args.limit:
                _print_row(row, args, first=not index)
                last = f"{row['run']}:{row['seq']}"
            elif last:
                say(f"earlier entries: --after {last}")
    if args.limit and not last:
        say("no entry matches")


def _run_id(reference: str | None) -> str:
    """Returns the id of a local run, or else the id or prefix given for another machine's run."""
    if reference is None:
        return ""
    try:
        return runs.find(reference).id
    except CrenelError:
        if match := re.fullmatch("(?:run_)?([0-9a-f]{1,32})", reference.lower()):
            return match[1]
        raise


def _print_row(row: dict[str, Any], args: Namespace, first: bool) -> None:
    if args.output == "json":
        print_json(row)
        return
    if first:
        heading = listing.heading(listing.SEARCH_SEQ_WIDTH)
        print(paint(f"{'RUN':<8}  {'MACHINE':<{_MACHINE_WIDTH}}  {heading}", "bold"))
    where = f"{row['run'][:8]}  {clip(row['machine'], _MACHINE_WIDTH):<{_MACHINE_WIDTH}}"
    about = (row["seq"], row["time"], row["type"], _matching_line(row, args.text or ""))
    print(f"{escape_controls(where)}  {listing.line(*about, listing.SEARCH_SEQ_WIDTH)}")


def _matching_line(row: dict[str, Any], text: str) -> str:
    parts = (row[name] for name in ("summary", "input_summary", "output_summary", "error"))
    lines = "\n".join(filter(None, parts)).split("\n")
    return next((line for line in lines if text.casefold() in line.casefold()), row["summary"])
