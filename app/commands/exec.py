"""`crenel exec` opens a shell or runs a command in the sandbox of a live run."""

from argparse import REMAINDER, ArgumentError, ArgumentParser, Namespace

from ...engine.record import runs
from ...engine.util.errors import CrenelError, error_context
from ...engine.util.paths import current_folder
from ...engine.util.text import first_few
from ..messages import say
from ..output import add_zone_option
from ..terminal import keys
from ..terminal.attachment import interactive
from ..terminal.exec_client import ExecClient


def configure(parser: ArgumentParser) -> None:
    parser.usage = "%(prog)s [-h] [RUN [--zone NAME]] [-- COMMAND...]"
    parser.add_argument(
        "run", metavar="RUN", help="a name, id or prefix (default: the one live run in this folder)"
    )
    _add_rest(parser)
    parse = parser.parse_known_args

    def parse_command(words: list[str], _: None = None) -> tuple[Namespace, list[str]]:
        """Splits at `--` itself, since argparse would take the command's name for the run."""
        end = [*words, "--"].index("--")
        args, extra = parse(words[:end] or [_only_live_run()])
        args.command = [*args.command, *words[end:]]
        return args, extra

    vars(parser)["parse_known_args"] = parse_command


def _only_live_run() -> str:
    here = current_folder()
    live = [run for run in runs.live_runs() if here.is_relative_to(run.metadata["cwd"])]
    if len(live) == 1:
        return live[0].id
    if not live:
        raise CrenelError("no run is live in this folder. Name one from `crenel list`")
    names = first_few(sorted(run.label for run in live))
    raise CrenelError(f"several runs are live in this folder, so name one: {names}")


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
