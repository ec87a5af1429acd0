"""Turns entries and attestations into rows of `audit_log`. No I/O.

All text comes from the record, and so is redacted already. No row holds a header, a body, a
word of the conversation, or the salt with which a digest could be guessed at.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

import orjson

from ...audit.zones import zone_in
from ...record import schema
from ...record.chain.format import BINDING, ChainEntry
from ...record.events import CommandLaunched
from ...record.text_formats import command_line, is_blocked, span_label
from ...util.clock import duration
from ...util.text import clip, escape_controls
from ..batches import Batch, lines

FILES = (BINDING, schema.METADATA, schema.NETWORK, schema.EVENTS, schema.TRACES)
"""Those whose bytes are needed. Of the command's output, a row holds only the entry's summary."""
ZONED_FILES = (*FILES, schema.LOGS, schema.CONVERSATION)
"""Those of a run with zones, where each entry's first line says its zone."""

# Characters in one line of a summary: a long URL or command, yet quick to search.
LINE_LIMIT = 1000


class RowSummary(NamedTuple):
    action: str
    input_summary: str | None = None
    output_summary: str | None = None
    error: str | None = None


COLUMNS = (
    *("run", "machine", "attestation", "seq", "timestamp", "type", "host", "summary"),
    *RowSummary._fields,
    *("hash", "signature", "public_key"),
)
ZONED_COLUMNS = (*COLUMNS, "zone")


def rows(run_id: str, machine: str, batch: Batch) -> Iterator[tuple[object, ...]]:
    """Yields the values of `ZONED_COLUMNS`."""
    for entry, data in batch.entries:
        about = (entry.seq, entry.time, entry.type, entry.host or None, entry.summary)
        zone = _text([zone_in(entry, data)])
        yield run_id, machine, 0, *about, *_summarise(entry, data), entry.hash, None, None, zone
    for (number, kind, seq, time, signature), head in batch.attestations:
        about = (seq, time, "attestation", None, f"signs entries 1 to {seq}")
        signed = head, signature, batch.public_key
        yield run_id, machine, number, *about, *RowSummary(kind), *signed, None


def _summarise(entry: ChainEntry, data: bytes) -> RowSummary:
    if entry.file == schema.LOGS:
        return RowSummary("console", output_summary=entry.summary)
    with suppress(*schema.DAMAGE):
        if entry.file == BINDING:
            binding = orjson.loads(data)
            command = command_line(binding["argv"])
            return RowSummary("run.opened", _text([command]), _text([binding["name"]]))
        if entry.file == schema.METADATA:
            code = orjson.loads(data)["exit_code"]
            return RowSummary("run.sealed", None, _text([f"exit {code}"]))
        if entry.file == schema.NETWORK:
            return _request(orjson.loads(data))
        if data and entry.file != schema.CONVERSATION:
            return (_events if entry.file == schema.EVENTS else _spans)(entry, lines(data))
    return RowSummary(entry.type)


def _request(request: schema.NetworkEntry) -> RowSummary:
    sizes = f"{request['request_size']} bytes sent, {request['response_size']} received"
    result = f"{request['status'] or '-'} in {duration(request['duration_ms'])}, {sizes}"
    error = request["decision_trace"].get("reason") if is_blocked(request) else request["error"]
    asked = f"{request['method']} {request['url']}"
    return RowSummary(f"network.{request['decision']}", _text([asked]), result, _text([error]))


def _events(entry: ChainEntry, events: list[schema.Event]) -> RowSummary:
    """Summarises the events that share an entry, with a line for each."""
    names = {event["event"] for event in events}
    failed = (event for event in events if event["level"] in ("warn", "error"))
    return RowSummary(
        escape_controls(names.pop()) if len(names) == 1 else entry.type,
        _text(map(_event_text, events)),
        None,
        _text(event["data"].get("reason") or event["msg"] for event in failed),
    )


def _event_text(event: schema.Event) -> str:
    """Returns the message; for a launch, the whole command, which the message cuts short."""
    launched = event["event"] == CommandLaunched.NAME and event["data"].get("argv")
    return command_line(launched) if launched else event["msg"]


def _spans(entry: ChainEntry, spans: list[schema.Span]) -> RowSummary:
    begun = (span_label(span) for span in spans if not span["end"])
    ended = (span_label(span) for span in spans if span["end"])
    failed = (span_label(span) for span in spans if span["status"] == "error")
    return RowSummary(entry.type, _text(begun), _text(ended), _text(failed))


def _text(parts: Iterable[str | None]) -> str | None:
    """Joins and escapes lines: `psql` prints to a terminal, and PostgreSQL's text has no NUL."""
    return "\n".join(escape_controls(clip(part, LINE_LIMIT)) for part in parts if part) or None
