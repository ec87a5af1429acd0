"""Implements `crenel transcript`, which prints or follows a run's conversation."""

import sys
from argparse import ArgumentParser, Namespace

from ...engine.record import conversation
from ...engine.record.reader import read
from ...engine.record.runs import Run, find
from ...engine.record.schema import CONVERSATION
from ...engine.transcript.transcript import Audience
from .. import output
from ..messages import say
from ..transcript_text import TranscriptText


def configure(parser: ArgumentParser) -> None:
    output.add_run_argument(parser)
    add = parser.add_argument
    add("-f", "--follow", action="store_true", help="print new messages until the run ends")
    add("--thinking", action="store_true", help="also the model's thinking")
    add("--full", action="store_true", help="whole inputs, results and diffs of tool calls")
    add(
        "--all",
        action="store_true",
        help="also thinking, system prompts, injected context, compaction and background calls",
    )
    output.add_output_option(parser)


def main(args: Namespace) -> int:
    run = find(args.run)
    follow = args.follow and run.metadata.get("conversation", True)
    if args.output != "json":
        _print_text(run, follow, args)
    elif conversation.is_recorded(run):
        output.print_blocks(read(run, CONVERSATION, follow=follow), None)
    if not (conversation.is_recorded(run) and (run.folder / CONVERSATION).stat().st_size):
        why = conversation.why_none(find(run.id))
        say(f"run {run.short_id} has no conversation. {why}. Its output is in `crenel logs`")
    return 0


def _print_text(run: Run, follow: bool, args: Namespace) -> None:
    wanted: dict[Audience, bool] = {
        "everyone": True,
        "thinking": args.thinking or args.all,
        "internal": args.all,
    }
    text = TranscriptText(run.metadata["cwd"], wanted, full=args.full)
    # Read as one batch, every result can stand right under its call.
    batches = conversation.batches(run, follow=True) if follow else [conversation.messages(run)]
    for batch in batches:
        output.print_lines(text.lines(batch))
        sys.stdout.flush()
    if text.hid_everything:
        say("there are only system prompts, thinking or background calls, which --all prints")
