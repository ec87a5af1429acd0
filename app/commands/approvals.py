"""`crenel approve` and `crenel deny` answer the questions of a running run."""

from argparse import ArgumentParser, Namespace
from typing import get_args

from ...engine.control import client
from ...engine.control.messages import (
    Answer,
    AppliesTo,
    Question,
    Scope,
    destination_of,
    kind_of,
)
from ...engine.model.zones import MAIN, of_zone, zone_of
from ...engine.policy.hosts import split_destination
from ...engine.record import runs
from ...engine.record.text_formats import zone_tag
from ...engine.util.errors import CrenelError
from ...engine.util.text import first_few, first_lines
from ...engine.view.question_text import asked_text
from ..messages import say
from ..output import (
    add_zone_option,
)

# An error names this many of the destinations that wait; `pending` has them all.
LISTED_LIMIT = 10

KINDS = ("host", "ask", "secret", "mcp", "budget", "unpriced")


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
    add_zone_option(parser, "the answer's zone (default: main, or that of --question)")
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
    if args.undo and args.zone is not None:
        raise CrenelError("--undo takes back the run's last answer, in whichever zone. Omit --zone")
    run = runs.find(args.run)
    run.check_zone(args.zone)
    say(client.undo(run.id) if args.undo else client.answer(run.id, _compose(run.id, args, allow)))
    return 0


def _compose(run_id: str, args: Namespace, allow: bool) -> Answer:
    if args.applies_to == "wildcard" and args.scope == "once":
        raise CrenelError("a wildcard is a rule, so it needs --scope run or --scope always")
    reply = Answer(
        question=0, newest=0, allow=allow, scope=args.scope, applies_to=args.applies_to, by="cli"
    )
    reply["reference"] = args.reference.encode(errors="replace").decode()
    reply["mask"] = args.mask
    every = client.status(run_id)["questions"]
    # A host alone never names another zone's question: that zone may hold what `main` must not.
    zone = args.zone or (MAIN if args.question is None else None)
    questions = [each for each in every if zone in (None, zone_of(each))]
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
    elif args.zone is None and (others := _elsewhere(every, args.destination, kind, zone)):
        raise CrenelError(_listing("main has no such question. For another zone's, add:", others))
    elif kind != "host" or args.question is not None:
        number = "" if args.question is None else f" {args.question}"
        about = number + {None: "", "secret": " about a secret"}.get(kind, f" of the kind {kind}")
        where = args.destination or (f"the zone {args.zone}" if args.zone else "the run")
        raise CrenelError(f"{where} has no question{about}. See `crenel pending --all`")
    elif args.scope == "once" or args.applies_to == "path":
        if others := _to(questions, args.destination):
            heading = f"no question about the host {args.destination} waits. For another, add:"
            raise CrenelError(_listing(heading, others))
        source = f" of the zone {args.zone}" if args.zone else ""
        raise CrenelError(
            f"no request{source} to {args.destination} waits in run {run_id[:8]}. "
            f"{_waiting(every)}\n"
            "To answer for the host ahead of its requests, use --scope run or --scope always"
        )
    else:
        reply["destination"] = args.destination
        if args.zone not in (None, MAIN):
            reply["zone"] = args.zone
    return reply


def _elsewhere(
    questions: list[Question], destination: str | None, kind: str | None, zone: str | None
) -> list[Question]:
    """Returns the waiting questions that would fit, if they were that zone's."""
    matches = questions if destination is None else _to(questions, destination)
    fitting = (each for each in matches if kind_of(each) == kind and each["state"] != "denied")
    return [each for each in fitting if zone not in (None, zone_of(each))]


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
    rows = [f"--question {each['id']}   {zone_tag(each)}{asked_text(each)}" for each in questions]
    return "\n".join([heading, *first_lines(rows, LISTED_LIMIT)])


def _waiting(questions: list[Question]) -> str:
    waiting = [each for each in questions if each["state"] != "denied"]
    return f"Waiting: {_names(waiting)}" if waiting else "Nothing waits"


def _names(questions: list[Question]) -> str:
    return first_few([destination_of(each) + of_zone(each) for each in questions], LISTED_LIMIT)
