"""Formats requests, events and spans for people, with control characters escaped and no colour."""

import os
import shlex
from collections.abc import Iterator, Mapping
from typing import Any

import orjson

from ..model.cost import call_cost, cost_text
from ..model.zones import allow_with
from ..util.clock import duration, in_local_zone
from ..util.text import clip, escape_controls, plain_line
from .events import CommandDenied, FileDenied, RequestDenied, SecretDenied
from .schema import EVENTS, LOGS, ConversationMessage, Event, InFlight, NetworkEntry, Span

# An agent's commands come with kilobytes of preamble. The span's attributes have the rest.
COMMAND_IN_LABEL = 200
# What is shown of a longer argument than that, and the longest path that a program keeps.
WORD_IN_LABEL = 40
# A chain entry's summary is about a terminal wide. The entry's lines hold the rest.
SUMMARY_LIMIT = 120
# Enough of a console line to fill a summary once its colours are gone.
_LINE_SAMPLE = 1024


def time_of_day(stamp: str) -> str:
    """Formats a timestamp as `10:23:44.512`, in the user's zone."""
    return escape_controls(in_local_zone(stamp)[11:23])


def zone_tag(entry: Mapping[str, object]) -> str:
    """Returns `[db] ` to put before a line's text, or nothing in a run without zones."""
    return escape_controls(f"[{entry['zone']}] ") if "zone" in entry else ""


def command_line(command: list[str]) -> str:
    return escape_controls(shlex.join(command))


def request_target(url: str) -> str:
    """Returns a URL without its scheme and query: `api.github.com/user`."""
    return (url.partition("://")[2] or url).partition("?")[0]


def is_blocked(request: Mapping[str, object]) -> bool:
    """Returns whether a network entry, or a span's attributes, tell of a blocked request."""
    return request.get("decision") in ("denied", "muted")


def request_line(entry: NetworkEntry) -> str:
    """Formats `[10:23:44.512] GET https://api.github.com/user 200 (89ms)`, then any failure."""
    line = f"{_request_start(entry)} ({duration(entry['duration_ms'])})"
    if entry["protocol"] == "TCP" and not is_blocked(entry):
        line += f" {entry['request_size']} bytes sent, {entry['response_size']} received"
    if is_blocked(entry):
        line += " blocked"
    elif entry["error"]:
        line += f" failed: {entry['error']}"
    return escape_controls(line)


def in_flight_line(request: InFlight, live: bool) -> str:
    return escape_controls(f"{_request_start(request)} ({'in flight' if live else 'unfinished'})")


def request_details(entry: NetworkEntry) -> Iterator[str]:
    """Yields the lines that `trace --network -v` adds, indented."""
    yield from _headers("Request", entry["request_headers"])
    yield from _body("Request", entry["request_body"], entry["request_body_truncated"])
    yield from _headers("Response", entry["response_headers"])
    yield from _body("Response", entry["response_body"], entry["response_body_truncated"])


def decision_line(entry: NetworkEntry) -> str:
    start = f"[{time_of_day(entry['timestamp'])}] {entry['decision'].upper():<8}"
    return escape_controls(f"{start} {zone_tag(entry)}{entry['method']} {entry['url']}")


def decision_facts(entry: NetworkEntry) -> dict[str, str]:
    """Returns why the request was allowed or denied, as names and values to show."""
    trace: dict[str, Any] = dict(entry["decision_trace"])
    if process := entry.get("process"):
        trace["process"] = f"{process['command']} (pid {process['pid']})"
    facts: dict[str, str] = {}
    for name, value in trace.items():
        if name.endswith("_ms"):
            value = duration(value)
        elif name == "guards":
            value = ", ".join(value)
        elif name == "allow_with":
            value = "; ".join(value.splitlines())
        label = name.removesuffix("_ms").replace("_", " ")
        facts[escape_controls(label)] = escape_controls(str(value))
    return facts


def is_denial(event: Event) -> bool:
    denials = (RequestDenied, SecretDenied, FileDenied, CommandDenied)
    return any(event["event"] == denial.NAME for denial in denials)


def event_badge(event: Event) -> str:
    """Returns `BLOCK` for a denial of any kind, otherwise the level."""
    return "BLOCK" if is_denial(event) else escape_controls(event["level"].upper())


def event_hint(event: Event) -> str | None:
    """Returns the rule that would lift a denial, as a hint, if the event names one."""
    rule = event["data"].get("allow_with")
    return escape_controls(allow_with(rule, event.get("zone"))) if rule else None


def span_subject(attributes: dict[str, Any]) -> str:
    """Returns what a span is about: a request, a model, a tool call or a command."""
    if "url" in attributes:
        about = f"{attributes.get('method', '')} {request_target(attributes['url'])}"
    elif "gen_ai.operation.name" in attributes:
        names = ("summary", "gen_ai.response.model", "gen_ai.request.model")
        about = next(filter(None, map(attributes.get, names)), "")
    else:
        about = _brief_command(attributes.get("argv", []))
    return escape_controls(about.strip())


def span_label(span: Span) -> str:
    """Returns a span's name and subject, as in `network/request GET api.github.com/user`."""
    attributes = span["attributes"]
    link = f" [link {attributes['link']}]" if "link" in attributes else ""
    return escape_controls(f"{span['name']}{link} {span_subject(attributes)}".rstrip())


def agent_facts(attributes: dict[str, Any]) -> Iterator[str]:
    """Yields the tokens, timing and outcome of a model call or tool call; of other spans, none."""
    if attributes.get("warm_up"):
        yield "warm-up"
    if (taken := attributes.get("gen_ai.usage.input_tokens")) is not None:
        cached = attributes.get("gen_ai.usage.cache_read.input_tokens")
        yield f"{taken:,} in" + (f" ({cached:,} cached)" if cached else "")
    if (given := attributes.get("gen_ai.usage.output_tokens")) is not None:
        yield f"{given:,} out"
    if (waited := attributes.get("gen_ai.response.time_to_first_chunk")) is not None:
        yield f"first token {duration(waited * 1000)}"
    yield from attributes.get("gen_ai.response.finish_reasons", ())
    if error := attributes.get("error.type"):
        yield f"error {error}"
    if "cost_usd" in attributes or "cost_unknown" in attributes:
        yield cost_text(call_cost(attributes)).replace("unknown", "cost unknown")
    if attributes.get("result") == "none":
        yield "no result seen"


def span_line(span: Span, live: bool) -> str:
    """Returns the label, duration and any failure. `live` says whether an open span can end."""
    if span["duration_ms"] is None:
        return f"{span_label(span)} ({'running' if live else 'unfinished'})"
    line = f"{span_label(span)} ({duration(span['duration_ms'])})"
    if is_blocked(span["attributes"]):
        return f"{line} blocked"
    if code := span["attributes"].get("exit_code"):
        return escape_controls(f"{line} exited {code}")
    if facts := ", ".join(agent_facts(span["attributes"])):
        return escape_controls(f"{line} {facts}")
    return f"{line} failed" if span["status"] == "error" else line


def request_summary(entry: NetworkEntry) -> str:
    """Summarises a request for its chain entry, as `crenel audit --list` shows it."""
    target = clip(request_target(entry["url"]), SUMMARY_LIMIT)
    result = entry["status"] or ("failed" if entry["error"] else "")
    return f"{entry['method']} {target} {'blocked' if is_blocked(entry) else result}".rstrip()


def message_summary(message: ConversationMessage) -> str:
    """Summarises a message without a word of it, since summaries are shipped."""
    kinds = ", ".join(dict.fromkeys(part["type"].replace("_", " ") for part in message["parts"]))
    return f"{message['role']}, {message['purpose']} thread {message['thread']}: {kinds}"


def range_summary(name: str, lines: bytes) -> str:
    """Summarises a block of lines as its first one, and how many follow."""
    first = orjson.loads(lines[: lines.index(b"\n")])
    if name == LOGS:
        text = plain_line(first["line"][:_LINE_SAMPLE])
    else:
        text = first["msg"] if name == EVENTS else span_label(first)
    more = lines.count(b"\n") - 1
    return clip(text, SUMMARY_LIMIT) + (f" (+{more} more)" if more else "")


def _brief_command(argv: list[str]) -> str:
    words = [clip(word, WORD_IN_LABEL) if len(word) > COMMAND_IN_LABEL else word for word in argv]
    if argv and len(argv[0]) > WORD_IN_LABEL:
        words[0] = os.path.basename(argv[0])
    return clip(command_line(words), COMMAND_IN_LABEL)


def _request_start(request: NetworkEntry | InFlight) -> str:
    start = f"[{time_of_day(request['timestamp'])}] {zone_tag(request)}"
    return f"{start}{request['method']} {request['url']} {request['status'] or '-'}"


def _headers(side: str, headers: dict[str, str]) -> Iterator[str]:
    if headers:
        yield f"  {side} Headers:"
        yield from (escape_controls(f"    {name}: {value}") for name, value in headers.items())


def _body(side: str, body: str, truncated: bool) -> Iterator[str]:
    if body:
        yield f"  {side} Body{' (truncated)' if truncated else ''}:"
        lines = body.replace("\r\n", "\n").removesuffix("\n").split("\n")
        yield from (f"    {escape_controls(line.expandtabs())}" for line in lines)
