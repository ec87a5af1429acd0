"""Declares and reads the options that choose entries and name a shared database."""

import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from datetime import UTC, datetime, timedelta
from functools import partial

from ...engine.audit.entries import Filter
from ...engine.config.user import user_config
from ...engine.record.chain.format import TYPES
from ...engine.util import urls
from ...engine.util.clock import ago, timestamp
from ...engine.util.errors import CrenelError
from ..output import add_zone_option, count


def add_postgres_option(parser: ArgumentParser, purpose: str) -> None:
    """Adds `--postgres`. `args.postgres` is None without it, and empty if it has no URL."""
    help = f"{purpose} (default: the configured one)"
    parser.add_argument("--postgres", nargs="?", const="", metavar="URL", help=help)


def postgres_url(given: str) -> str:
    if url := given or user_config().postgres:
        return urls.postgres_url(url)
    raise CrenelError("give --postgres a URL, or set export.postgres in your config.yaml")


def add_filter_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--type", action="extend", type=_types, help=f"{', '.join(TYPES)} (repeatable)")
    add("--host", help="a host, or *.HOST for those under it")
    add("--text", help="text in a summary, the output, a URL, an event or the conversation")
    add("--since", type=_moment, metavar="TIME", help="a duration such as 2h, a date or a time")
    until = partial(_moment, past_date=timedelta(days=1))
    add("--until", type=until, metavar="TIME", help="the same; UTC unless it has an offset")
    add_zone_option(parser)


def filter_from(args: Namespace) -> Filter:
    host = _host(args.host) if args.host else ""
    times = args.since or "", args.until or ""
    return Filter(tuple(args.type or ()), args.text or "", host, *times, args.zone or "")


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


def _moment(text: str, past_date: timedelta = timedelta()) -> str:
    """Parses a duration, a date or a time into a timestamp.

    `past_date` is added to a date that has no time, so that a range includes its last day.
    """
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
