"""`crenel attach` connects this terminal to a running command."""

from argparse import ArgumentParser, Namespace

from ...engine.record import runs
from ...engine.util.errors import CrenelError
from ..after_run import offer_work
from ..messages import say
from ..output import add_run_argument
from ..terminal import keys
from ..terminal.attachment import Attachment, interactive


def configure(parser: ArgumentParser) -> None:
    add_run_argument(parser)


def main(args: Namespace) -> int:
    run = runs.find(args.run)
    if run.state != "running":
        raise CrenelError(f"run {run.short_id} has ended. See `crenel logs {run.short_id}`")
    attachment = Attachment(run.id, owner=False)
    if attachment.has_terminal and interactive():
        say(keys.HINT)
    code = attachment.relay()
    offer_work(run.id)
    return code
