"""`crenel trace` prints a run's spans, its requests or the decisions on them."""

from argparse import ArgumentParser, Namespace

from ...engine.control import client
from ...engine.cost.calls import price_filler
from ...engine.model.zones import zone_of
from ...engine.record import text_formats
from ...engine.record.reader import EVERYTHING, read
from ...engine.record.runs import Run, find
from ...engine.record.schema import NETWORK, TRACES, InFlight, NetworkEntry
from ...engine.record.span_tree import tree_lines
from ...engine.record.unfinished import unfinished_requests
from ...engine.util.errors import CrenelError
from ..messages import say
from ..output import (
    add_output_option,
    add_run_argument,
    add_zone_option,
    paint,
    print_blocks,
    print_lines,
)


def configure(parser: ArgumentParser) -> None:
    add_run_argument(parser)
    view = parser.add_mutually_exclusive_group()
    view.add_argument("--network", action="store_true", help="list the requests")
    view.add_argument("--decisions", action="store_true", help="say why each one passed or not")
    view.add_argument(
        "--all",
        action="store_true",
        help="also list what an agent ran by itself, with no tool call",
    )
    parser.add_argument(
        "-v", "--verbose", action="store_true", help="list the requests with headers and bodies"
    )
    add_zone_option(parser)
    add_output_option(parser)


def main(args: Namespace) -> int:
    run = find(args.run)
    query = EVERYTHING.within(run, args.zone)
    requests = args.network or args.decisions or args.verbose
    if args.output == "json":
        print_blocks(read(run, NETWORK if requests else TRACES, query), None)
    elif args.decisions:
        print_blocks(read(run, NETWORK, query), lambda entry: _decision(entry, args.verbose))
    elif requests:
        _print_requests(run, args.zone, args.verbose)
    else:
        print(paint(f"TRACE {run.id}", "bold"))
        print_lines(tree_lines(run, args.all, price_filler(run), args.zone))
    return 0


def _print_requests(run: Run, zone: str | None, verbose: bool) -> None:
    """Prints the ended requests, then those in flight. The supervisor is asked first, so that a
    request which ends meanwhile is listed once."""
    in_flight = {each["span_id"]: each for each in _in_flight(run) if zone in (None, zone_of(each))}

    def render(entry: NetworkEntry) -> str:
        in_flight.pop(entry["span_id"], None)
        return _join(entry, text_formats.request_line(entry), _details(entry, verbose))

    print_blocks(read(run, NETWORK, EVERYTHING.within(run, zone)), render)
    live = run.state == "running"
    print_lines(
        paint(text_formats.in_flight_line(request, live), "cyan") for request in in_flight.values()
    )


def _in_flight(run: Run) -> list[InFlight]:
    try:
        return (
            client.status(run.id)["in_flight"]
            if run.state == "running"
            else unfinished_requests(run)
        )
    except client.NotRunning:
        return []
    except CrenelError as error:
        say(f"{error}, so requests in flight are not shown")
        return []


def _decision(entry: NetworkEntry, verbose: bool) -> str:
    facts = [f"  {name}: {value}" for name, value in text_formats.decision_facts(entry).items()]
    return _join(entry, text_formats.decision_line(entry), facts + _details(entry, verbose))


def _details(entry: NetworkEntry, verbose: bool) -> list[str]:
    return list(text_formats.request_details(entry)) if verbose else []


def _join(entry: NetworkEntry, line: str, details: list[str]) -> str:
    style = "red" if text_formats.is_blocked(entry) else "yellow" if entry["error"] else ""
    return "\n".join([paint(line, style), *details])
