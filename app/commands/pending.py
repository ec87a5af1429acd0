"""`crenel pending` lists the questions of running runs."""

import math
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator

from ...engine.control import client
from ...engine.control.messages import (
    Preview,
    Question,
    destination_of,
)
from ...engine.model.cause import chain_text
from ...engine.model.zones import MAIN, of_zone, zone_of
from ...engine.record import runs
from ...engine.util.errors import CrenelError
from ...engine.util.text import counted
from ...engine.view.question_text import asked_text, body_title, held_for, unshown
from ..messages import say
from ..output import (
    add_output_option,
    add_run_argument,
    add_zone_option,
    paint,
    print_json,
    print_lines,
    print_table,
)

_HEADER = ("RUN ID", "ZONE", "DESTINATION", "STATE", "COUNT", "LEFT", "REQUEST", "UNVERIFIED CAUSE")


def configure(parser: ArgumentParser) -> None:
    add_run_argument(parser, default="every running run")
    parser.add_argument("--all", action="store_true", help="also list recently denied destinations")
    parser.add_argument(
        "-v", "--verbose", action="store_true", help="add each request's headers and body"
    )
    add_zone_option(parser)
    add_output_option(parser)


def main(args: Namespace) -> int:
    found, failures = _questions(args.run, args.zone)
    found = [each for each in found if args.zone in (None, zone_of(each[1]))]
    listed = [each for each in found if args.all or each[1]["state"] != "denied"]
    if args.output == "json":
        for run, question in listed:
            shown = {"previews": _previews(run, question)} if args.verbose else {}
            print_json({"run": run.id, **question, **shown})
    else:
        if listed:
            rows = (_row(run, question) for run, question in listed)
            omit = () if any(run.zones for run, _ in listed) else ("ZONE",)
            print_table(_HEADER, rows, {"waiting": "yellow", "denied": "red"}, omit=omit)
            for run, question in listed if args.verbose else ():
                print_lines(_details(run, question))
        elif not failures:
            say("nothing waits for an answer")
        if hidden := len(found) - len(listed):
            denied = counted(hidden, "denied destination")
            say(f"{denied} can still be allowed. See `crenel pending --all`")
    if failures:
        unknown = f"requests may wait unseen in {counted(len(failures), 'run')}:"
        raise CrenelError("\n".join([unknown, *failures]))
    return 0


def _questions(
    reference: str | None, zone: str | None
) -> tuple[list[tuple[runs.Run, Question]], list[str]]:
    """Returns the questions of one run or of all, and why any running run did not give its own."""
    if reference is not None:
        run = runs.find(reference)
        run.check_zone(zone)
        return [(run, question) for question in client.status(run.id)["questions"]], []
    found: list[tuple[runs.Run, Question]] = []
    failures: list[str] = []
    running = [run for run in runs.all_runs() if run.state == "running"]
    if zone not in (None, *(known := {MAIN}.union(*(run.zones for run in running)))):
        raise CrenelError(f"no running run has a zone {zone!r}, only {', '.join(sorted(known))}")
    for run in running:
        try:
            found += [(run, question) for question in client.status(run.id)["questions"]]
        except client.NotRunning:  # It is starting or ending, and nothing can wait.
            continue
        except CrenelError as error:
            failures.append(str(error))
    return found, failures


def _previews(run: runs.Run, question: Question) -> list[Preview]:
    try:
        return client.previews(run.id, question["span_ids"])
    except client.NotRunning:
        return []


def _details(run: runs.Run, question: Question) -> Iterator[str]:
    yield ""
    yield paint(f"Question {question['id']}{of_zone(question)} of run {run.short_id}", "bold")
    if why := held_for(question, limit=len(question.get("secrets", ()))):
        yield f"  {why}"
    for preview in (previews := _previews(run, question)):
        yield f"  {preview['method']} {preview['url']}"
        yield from (f"    {name}: {value}" for name, value in preview["headers"].items())
        yield f"  {body_title(preview)}"
        yield from (f"    {line}" for line in preview["body"])
    if note := unshown(question, len(previews)):
        yield f"  {note}"


def _row(run: runs.Run, question: Question) -> tuple[str, ...]:
    left = max(0, math.ceil(question["deadline"] - time.time()))
    return (
        run.short_id,
        zone_of(question),
        destination_of(question),
        question["state"],
        str(question["count"]),
        "—" if question["state"] == "denied" else f"{left}s",
        asked_text(question),
        chain_text(question["cause"]) or "—",
    )
