"""`crenel exec` opens a shell or runs a command in the sandbox of a live run."""

from argparse import REMAINDER, ArgumentParser, Namespace

from ...engine.record import runs
from ...engine.util.errors import CrenelError
from ..messages import say
from ..terminal import keys
from ..terminal.attachment import interactive
from ..terminal.exec_client import ExecClient


def configure(parser: ArgumentParser) -> None:
    parser.usage = "%(prog)s [-h] RUN [-- COMMAND...]"
    parser.add_argument("run", metavar="RUN", help="a name, id or prefix")
    parser.add_argument(
        "command", nargs=REMAINDER, default=[], metavar="COMMAND", help="by default, a shell"
    ).required = False


def main(args: Namespace) -> int:
    run, command = runs.find(args.run), args.command
    if command[:1] == ["--"]:
        command = command[1:]
    if run.state != "running":
        raise CrenelError(f"run {run.short_id} has ended, and its sandbox with it")
    if not command and interactive():
        say(f"a shell in the sandbox of run {run.short_id}. {keys.DASHBOARD} opens the dashboard")
    return ExecClient(run.id, command).relay()
