"""`crenel pending` lists the questions of running runs."""

import math
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator

from ...engine.control import client
from ...engine.control.messages import Question, destination_of
from ...engine.record import runs
from ...engine.util.errors import CrenelError
from ...engine.util.text import counted
from ..messages import say
from ..output import add_output_option, add_run_argument, print_json, print_table

HEADER = ("RUN ID", "DESTINATION", "STATE", "COUNT", "LEFT", "REQUEST", "CLAIMED CAUSE")


def configure(parser: ArgumentParser) -> None:
    add_run_argument(parser, default="every running run")
    parser.add_argument("--all", action="store_true", help="also list recently denied destinations")
    add_output_option(parser)


def main(args: Namespace) -> int:
    found = list(_questions(args.run))
    listed = [each for each in found if args.all or each[1]["state"] != "denied"]
    if args.output == "json":
        for run, question in listed:
            print_json({"run": run.id, **question})
        return 0
    if listed:
        rows = (_row(run, question) for run, question in listed)
        print_table(HEADER, rows, {"waiting": "yellow", "denied": "red"})
    else:
        say("nothing waits for an answer")
    if hidden := len(found) - len(listed):
        denied = counted(hidden, "denied destination")
        say(f"{denied} can still be allowed. See `crenel pending --all`")
    return 0


def _questions(reference: str | None) -> Iterator[tuple[runs.Run, Question]]:
    """Yields one run's questions, or those of every running run that can be reached."""
    everything = reference is None
    for run in runs.all_runs() if everything else [runs.find(reference)]:
        if everything and run.state != "running":
            continue
        try:
            yield from ((run, question) for question in client.status(run.id)["questions"])
        except CrenelError as error:
            if not everything:
                raise
            if not isinstance(error, client.NotRunning):
                say(str(error))


def _row(run: runs.Run, question: Question) -> tuple[str, ...]:
    left = max(0, math.ceil(question["deadline"] - time.time()))
    return (
        run.short_id,
        destination_of(question),
        question["state"],
        str(question["count"]),
        "—" if question["state"] == "denied" else f"{left}s",
        "raw TCP" if question["kind"] == "tcp" else f"{question['method']} {question['path']}",
        " → ".join(question["cause"]) or "—",
    )
