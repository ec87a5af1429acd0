"""The filters and the rows that `audit --list` and `audit search` share."""

import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from datetime import UTC, datetime, timedelta

from ...engine.audit.entries import Filter
from ...engine.record.chain.format import TYPES, ChainEntry
from ...engine.util.clock import ago, timestamp
from ...engine.util.errors import CrenelError
from ...engine.util.text import clip, escape_controls, plain_line
from ..output import count, print_json

# A matching line can be a quarter of a megabyte; a summary is shorter than this.
_LINE_WIDTH = 200
# A search does not know its highest number in advance.
SEARCH_SEQ_WIDTH = 6


def add_filter_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--type", action="extend", type=_types, help=f"{', '.join(TYPES)} (repeatable)")
    add("--host", help="a host, or *.HOST for those under it")
    add("--text", help="text in a summary, a line of output, a URL or a message; any case")
    add("--since", type=_since, metavar="TIME", help="a duration such as 2h, a date or a time")
    add("--until", type=_until, metavar="TIME", help="the same; UTC unless a zone is given")


def filter_from(args: Namespace) -> Filter:
    host = _host(args.host) if args.host else ""
    return Filter(tuple(args.type or ()), args.text or "", host, args.since or "", args.until or "")


def heading(seq_width: int) -> str:
    return f"{'SEQ':<{seq_width}}  {'TIME':<20}  {'TYPE':<10}  SUMMARY"


def row(entry: ChainEntry, text: str, seq_width: int) -> str:
    return line(entry.seq, entry.time, entry.type, text, seq_width)


def line(seq: int, time: str, type: str, text: str, seq_width: int) -> str:
    about = f"{seq:<{seq_width}}  {time[:19]}Z  {type.capitalize():<10}"
    return f"{escape_controls(about)}  {clip(plain_line(text), _LINE_WIDTH)}".rstrip()


def print_entry(run_id: str, entry: ChainEntry, line: str) -> None:
    found = {} if line is entry.summary else {"match": line}
    print_json({"run": run_id, **entry._asdict(), **found})


def limit(text: str) -> int:
    """Parses a number of rows, for argparse."""
    return min(count(text), sys.maxsize)


def _types(text: str) -> list[str]:
    names = text.lower().split(",")
    if not set(names) <= set(TYPES):
        raise ArgumentTypeError(f"{text!r} is not one of {', '.join(TYPES)}")
    return names


def _host(text: str) -> str:
    from ...engine.policy.hosts import normalise

    name = text.removeprefix("*.")
    return text.removesuffix(name) + normalise(name)


def _since(text: str) -> str:
    return _moment(text, timedelta())


def _until(text: str) -> str:
    return _moment(text, timedelta(days=1))


def _moment(text: str, past_date: timedelta) -> str:
    """Parses a duration, a date or a time into a timestamp. `past_date` is added to a date that has
    no time, so that a range includes its last day."""
    try:
        if text[-1:].isalpha() and "-" not in text:
            return ago(text)
        moment = datetime.fromisoformat(text)
        if len(text) <= len("2027-01-31"):
            moment += past_date
        seconds = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
        # Half a millisecond keeps a float that is a hair too small from rounding down.
        return timestamp(max(0, seconds) + 0.0005)
    except (ValueError, OverflowError, CrenelError):
        examples = "2h, 2027-01-31 or 2027-01-31T14:00Z"
        raise ArgumentTypeError(f"{text!r} is not a time. Write it like {examples}") from None
