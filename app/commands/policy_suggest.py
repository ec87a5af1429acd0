"""`crenel policy suggest` prints rules that cover what one zone of a run did."""

from argparse import ArgumentParser, Namespace

import orjson

from ...engine.model.zones import MAIN
from ...engine.policy.hosts import normalise, parse_port
from ...engine.policy.rules import Request
from ...engine.policy.suggest import suggested_rules, suggested_tool_rules
from ...engine.record import reader, runs
from ...engine.record.events import McpCalled
from ...engine.record.redaction.redactor import REDACTED
from ...engine.record.schema import EVENTS, NETWORK, NetworkEntry
from ...engine.util.errors import CrenelError, unknown
from ..messages import say
from ..output import add_output_option, add_run_argument, print_json


def configure(parser: ArgumentParser) -> None:
    add_run_argument(parser)
    parser.add_argument("--zone", metavar="NAME", default=MAIN, help="the zone (default: main)")
    add_output_option(parser)


def main(args: Namespace) -> int:
    run = runs.find(args.run)
    if args.zone not in (zones := run.metadata.get("zones", [MAIN])):
        raise unknown("zone", args.zone, zones)
    try:
        passed, blocked = _requests_of(run, args.zone)
        tools = _tools_of(run, args.zone)
    except (ValueError, KeyError, TypeError):
        raise CrenelError(
            f"{NETWORK} or {EVENTS} is damaged. See `crenel audit {run.short_id}`"
        ) from None
    for rule in (*suggested_rules(passed), *suggested_tool_rules(tools)):
        if args.output == "json":
            print_json({"rule": rule.text})
        else:
            print(rule.text)
    if not passed:
        whose = f"the zone {args.zone} in run" if len(zones) > 1 else "run"
        say(f"no request of {whose} {run.short_id} went through to a host")
    if blocked:
        how = "run with --unlisted allow" if args.zone == MAIN else "give it `unlisted: allow`"
        say(f"blocked requests are left out ({blocked}). To learn them, {how}")
    if len(zones) > 1 and args.zone == MAIN:
        say("these are for main. For another zone's, add --zone NAME")
    return 0


def _requests_of(run: runs.Run, zone: str) -> tuple[list[Request], int]:
    """Returns a zone's distinct requests that needed a rule and passed, and the number denied."""
    passed: set[tuple[str, int, str]] = set()
    blocked = 0
    for block in reader.read(run, NETWORK):
        for line in block.splitlines():
            entry: NetworkEntry = orjson.loads(line)
            if entry.get("zone", MAIN) != zone or "to_zone" in entry:
                continue
            blocked += entry["decision"] == "denied"
            if entry["decision"] in ("allowed", "approved"):
                passed.add((entry["host"], entry["port"], entry["method"]))
    return [_recorded_request(*seen) for seen in passed], blocked


def _tools_of(run: runs.Run, zone: str) -> list[tuple[Request, str]]:
    """Returns the MCP tool calls that went through."""
    blocks = reader.read(run, EVENTS, reader.event_query("tool", None, None, None))
    events = (orjson.loads(line) for block in blocks for line in block.splitlines())
    own = (event for event in events if event.get("zone", MAIN) == zone)
    return [
        (_recorded_request(call["host"], call["port"], "POST"), str(call["tool"]))
        for call in (event["data"] for event in own if event["event"] == McpCalled.NAME)
        if call["decision"] in ("allowed", "approved")
        and not any(mark in call["tool"] for mark in (REDACTED, "…"))
    ]


def _recorded_request(host: str, port: int, method: str) -> Request:
    kind = "tcp" if method == "TCP" else "http"
    return Request(normalise(host), parse_port(str(port)), kind, method)
