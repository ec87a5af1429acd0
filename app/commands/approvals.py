"""`crenel pending` lists the questions of running runs, and `approve` and `deny` answer them."""

import math
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from typing import get_args

from ...engine.control import client
from ...engine.control.messages import (
    Answer,
    AppliesTo,
    Preview,
    Question,
    Scope,
    destination_of,
    kind_of,
)
from ...engine.model.cause import chain_text
from ...engine.policy.hosts import split_destination
from ...engine.record import runs
from ...engine.util.errors import CrenelError
from ...engine.util.text import counted, first_few, first_lines
from ...engine.view.question_text import body_title, held_for, size_text, unshown
from ..messages import say
from ..output import (
    add_output_option,
    add_run_argument,
    paint,
    print_json,
    print_lines,
    print_table,
)

_HEADER = ("RUN ID", "DESTINATION", "STATE", "COUNT", "LEFT", "REQUEST", "CLAIMED CAUSE")

# An error names this many of the destinations that wait; `pending` has them all.
LISTED_LIMIT = 10

KINDS = ("host", "ask", "secret", "mcp", "budget", "unpriced")


def configure_pending(parser: ArgumentParser) -> None:
    add_run_argument(parser, default="every running run")
    parser.add_argument("--all", action="store_true", help="also list recently denied destinations")
    parser.add_argument(
        "-v", "--verbose", action="store_true", help="add each request's headers and body"
    )
    add_output_option(parser)


def pending(args: Namespace) -> int:
    found, failures = _questions(args.run)
    listed = [each for each in found if args.all or each[1]["state"] != "denied"]
    if args.output == "json":
        for run, question in listed:
            shown = {"previews": _previews(run, question)} if args.verbose else {}
            print_json({"run": run.id, **question, **shown})
    else:
        if listed:
            rows = (_row(run, question) for run, question in listed)
            print_table(_HEADER, rows, {"waiting": "yellow", "denied": "red"})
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


def _questions(reference: str | None) -> tuple[list[tuple[runs.Run, Question]], list[str]]:
    """Returns the questions of one run or of all, and why any running run did not give its own."""
    if reference is not None:
        run = runs.find(reference)
        return [(run, question) for question in client.status(run.id)["questions"]], []
    found: list[tuple[runs.Run, Question]] = []
    failures: list[str] = []
    for run in (run for run in runs.all_runs() if run.state == "running"):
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
    yield paint(f"Question {question['id']} of run {run.short_id}", "bold")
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
        destination_of(question),
        question["state"],
        str(question["count"]),
        "—" if question["state"] == "denied" else f"{left}s",
        _request(question),
        chain_text(question["cause"]) or "—",
    )


def _request(question: Question) -> str:
    asked = "raw TCP" if question["kind"] == "tcp" else f"{question['method']} {question['path']}"
    size = f" ({size_text(question['size'])})" if "size" in question else ""
    return ", ".join(filter(None, (asked + size, held_for(question))))


def configure_deny(parser: ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="a run's name, id or prefix")
    # With `nargs="?"`, Python 3.13.0's argparse loses a destination that follows an option.
    destination = parser.add_argument("destination", metavar="HOST[:PORT]", help="see `pending`")
    destination.required = False
    parser.add_argument("--undo", action="store_true", help="take back the last answer; no HOST")
    parser.add_argument(
        "--scope",
        choices=get_args(Scope.__value__),
        default="once",
        help="the requests that wait now (the default), the rest of this run, or this project",
    )
    parser.add_argument(
        "--applies-to",
        choices=get_args(AppliesTo.__value__),
        default="host",
        help="the host (the default), its wildcard, or the question's method and path",
    )
    parser.add_argument(
        "--question", metavar="ID", type=int, help="the question, by its id; then HOST is optional"
    )
    parser.add_argument(
        "--about",
        choices=KINDS,
        help="the kind of question (default: host); for any other, HOST is optional",
    )
    parser.set_defaults(mask=False)
    parser.add_argument(
        "--reference", metavar="TEXT", default="", help="a note for the record, such as a ticket"
    )


def configure_approve(parser: ArgumentParser) -> None:
    configure_deny(parser)
    parser.add_argument(
        "--mask", action="store_true", help="overwrite the question's secrets, and send the rest"
    )


def approve(args: Namespace) -> int:
    return _answer(args, allow=True)


def deny(args: Namespace) -> int:
    return _answer(args, allow=False)


def _answer(args: Namespace, *, allow: bool) -> int:
    is_named = args.destination is not None or args.question is not None
    if args.undo == (is_named or args.about not in (None, "host")):
        raise CrenelError("give either HOST[:PORT] or --undo. See `crenel pending`")
    run_id = runs.find(args.run).id
    say(client.undo(run_id) if args.undo else client.answer(run_id, _compose(run_id, args, allow)))
    return 0


def _compose(run_id: str, args: Namespace, allow: bool) -> Answer:
    if args.applies_to == "wildcard" and args.scope == "once":
        raise CrenelError("a wildcard is a rule, so it needs --scope run or --scope always")
    reply = Answer(
        question=0, newest=0, allow=allow, scope=args.scope, applies_to=args.applies_to, by="cli"
    )
    reply["reference"] = args.reference.encode(errors="replace").decode()
    reply["mask"] = args.mask
    questions = client.status(run_id)["questions"]
    # Only its id or its kind names a question that is not about a host, so that an answer which is
    # repeated, or comes late, releases nothing that its giver has not seen.
    kind = args.about or ("secret" if args.mask else "host" if args.question is None else None)
    fitting = [
        each
        for each in questions
        if args.question in (None, each["id"]) and kind in (None, kind_of(each))
    ]
    if question := _choose(fitting, args.destination):
        reply["question"], reply["newest"] = question["id"], question["newest"]
    elif kind != "host" or args.question is not None:
        number = "" if args.question is None else f" {args.question}"
        about = number + {None: "", "secret": " about a secret"}.get(kind, f" of the kind {kind}")
        where = args.destination or "the run"
        raise CrenelError(f"{where} has no question{about}. See `crenel pending --all`")
    elif args.scope == "once" or args.applies_to == "path":
        if others := _to(questions, args.destination):
            heading = f"no question about the host {args.destination} waits. For another, add:"
            raise CrenelError(_listing(heading, others))
        raise CrenelError(
            f"no request to {args.destination} waits in run {run_id[:8]}. {_waiting(questions)}\n"
            "To answer for the host ahead of its requests, use --scope run or --scope always"
        )
    else:
        reply["destination"] = args.destination
    return reply


def _choose(questions: list[Question], destination: str | None) -> Question | None:
    """Finds a destination's question, a denied one last. The port is optional if unambiguous."""
    matches = questions if destination is None else _to(questions, destination)
    matches = [each for each in matches if each["state"] != "denied"] or matches
    where = split_destination(destination)[0] if destination else "the run"
    if destination and len({each["port"] for each in matches}) > 1:
        raise CrenelError(f"{where} has several questions. Name the port: {_names(matches)}")
    if len(matches) > 1 and kind_of(matches[0]) != "host":
        raise CrenelError(_listing(f"{where} has several questions. Name one:", matches))
    return next(iter(matches), None)


def _to(questions: list[Question], destination: str) -> list[Question]:
    host, port = split_destination(destination)
    return [each for each in questions if each["host"] == host and port in (None, each["port"])]


def _listing(heading: str, questions: list[Question]) -> str:
    rows = [f"--question {each['id']}   {_request(each)}" for each in questions]
    return "\n".join([heading, *first_lines(rows, LISTED_LIMIT)])


def _waiting(questions: list[Question]) -> str:
    waiting = [each for each in questions if each["state"] != "denied"]
    return f"Waiting: {_names(waiting)}" if waiting else "Nothing waits"


def _names(questions: list[Question]) -> str:
    return first_few([*map(destination_of, questions)], LISTED_LIMIT)
