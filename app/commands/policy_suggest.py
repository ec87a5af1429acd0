"""`crenel policy suggest` prints rules that cover what a run did."""

from argparse import ArgumentParser, Namespace

import orjson

from ...engine.policy.hosts import normalise, parse_port
from ...engine.policy.request import Request
from ...engine.policy.suggest import suggest
from ...engine.record import reader, runs
from ...engine.record.schema import NETWORK, NetworkEntry
from ...engine.util.errors import CrenelError
from ..messages import say
from ..output import add_output_option, add_run_argument, print_json


def configure(parser: ArgumentParser) -> None:
    add_run_argument(parser)
    add_output_option(parser)


def main(args: Namespace) -> int:
    run = runs.find(args.run)
    try:
        passed, blocked = _requests(run)
    except (ValueError, KeyError, TypeError):
        raise CrenelError(f"{NETWORK} is damaged. See `crenel audit {run.short_id}`") from None
    for rule in suggest(passed):
        if args.output == "json":
            print_json({"rule": rule.text})
        else:
            print(rule.text)
    if not passed:
        say(f"no request of run {run.short_id} went through")
    if blocked:
        say(f"blocked requests are left out ({blocked}). To learn them, run with --unlisted allow")
    return 0


def _requests(run: runs.Run) -> tuple[list[Request], int]:
    """Returns the distinct requests that passed, and the number that were denied."""
    passed: set[tuple[str, int, str]] = set()
    blocked = 0
    for block in reader.read(run, NETWORK):
        for line in block.splitlines():
            entry: NetworkEntry = orjson.loads(line)
            blocked += entry["decision"] == "denied"
            if entry["decision"] in ("allowed", "approved"):
                passed.add((entry["host"], entry["port"], entry["method"]))
    return [_request(*seen) for seen in passed], blocked


def _request(host: str, port: int, method: str) -> Request:
    kind = "tcp" if method == "TCP" else "http"
    return Request(normalise(host), parse_port(str(port)), kind, method)
