"""`crenel exec` opens a shell or runs a command in the sandbox of a live run."""

from argparse import REMAINDER, ArgumentError, ArgumentParser, Namespace

from ...engine.record import runs
from ...engine.util.errors import CrenelError, error_context
from ..messages import say
from ..output import add_zone_option
from ..terminal import keys
from ..terminal.attachment import interactive
from ..terminal.exec_client import ExecClient


def configure(parser: ArgumentParser) -> None:
    parser.usage = "%(prog)s [-h] RUN [--zone NAME] [-- COMMAND...]"
    parser.add_argument("run", metavar="RUN", help="a name, id or prefix")
    _add_rest(parser)


def _add_rest(parser: ArgumentParser) -> None:
    add_zone_option(parser, "enter this zone (default: main)")
    parser.add_argument(
        "command", nargs=REMAINDER, default=[], metavar="COMMAND", help="by default, a shell"
    ).required = False


def main(args: Namespace) -> int:
    if args.command and args.command[0].partition("=")[0] == "--zone":
        # All that follows RUN has been taken for the command.
        _add_rest(rest := ArgumentParser(add_help=False, exit_on_error=False))
        with error_context("crenel exec", ArgumentError):
            rest.parse_args(args.command, args)
    run, command = runs.find(args.run), args.command
    run.check_zone(args.zone)
    if command[:1] == ["--"]:
        command = command[1:]
    if run.state != "running":
        raise CrenelError(f"run {run.short_id} has ended, and its sandbox with it")
    if not command and interactive():
        place = f"the zone {args.zone}" if args.zone and run.zones else "the sandbox"
        say(f"a shell in {place} of run {run.short_id}. {keys.DASHBOARD} opens the dashboard")
    return ExecClient(run.id, command, args.zone).relay()
