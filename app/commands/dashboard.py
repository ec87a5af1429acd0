"""`crenel [RUN]` opens the dashboard. Any first word that is no command arrives here."""

from argparse import SUPPRESS, ArgumentParser, Namespace
from difflib import get_close_matches

from ...engine.record.runs import find
from ...engine.util.errors import CrenelError
from ..dashboard.launch import open_dashboard
from ..output import add_run_argument
from .registry import COMMANDS


def configure(parser: ArgumentParser) -> None:
    add_run_argument(parser)
    parser.add_argument("rest", nargs="...", help=SUPPRESS)
    parser.add_argument("--version", action="store_true", help="print Crenel's version")


def main(args: Namespace) -> int:
    if args.version:
        from importlib.metadata import version

        print(f"crenel {version('crenel')}")
        return 0
    if args.rest:
        raise CrenelError(f"{args.run!r} is not a command. {_advice(args.run, args.rest)}")
    open_dashboard(None if args.run is None else _run_id(args.run))
    return 0


def _run_id(word: str) -> str:
    try:
        return find(word).id
    except CrenelError as error:
        raise CrenelError(f"{error}\nIt is no command either. {_advice(word, [])}") from None


def _advice(word: str, rest: list[str]) -> str:
    group = [name for name in COMMANDS if name.startswith(f"{word} ")]
    typed = " ".join([word, *rest[:1]]) if group else word
    near = get_close_matches(typed, group or COMMANDS, n=1) if rest or not group else []
    if names := near or group:
        return f"Did you mean {' or '.join(f'`crenel {name}`' for name in names)}?"
    return f"To run it in a sandbox: `crenel run -- {word} ...`. See `crenel --help`"
