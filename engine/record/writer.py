"""Writes a run's record. Nothing else does."""

import copy
import fcntl
import itertools
import math
import os
import shutil
import sqlite3
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any, cast

import orjson

from ..util import paths
from ..util.clock import epoch, timestamp
from ..util.errors import CrenelError
from ..util.text import clip
from . import schema
from .appender import Appender
from .chain.writer import ChainWriter, Scheduler
from .console_output import ConsoleOutput
from .event_entry import event_entry
from .events import RunEvent, RunExited, RunStarted, StartFields
from .exchange import Exchange, network_entry
from .messages import stored_parts
from .redaction.redactor import Redactor
from .runs import create_locked
from .spans import OpenSpan
from .text_formats import SUMMARY_LIMIT, message_summary, request_summary

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

_RANGE_TYPES = {"exec": "exec", "fs": "file"}
# The fields of the metadata that come from the user. The rest are Crenel's own.
_FREE_TEXT = ("name", "command", "cwd", "image")


class Recorder:
    """Records a run, on one thread. Once built, no method raises on I/O: see `failure`."""

    def __init__(
        self,
        metadata: schema.Metadata,
        started: StartFields,
        key: "Ed25519PrivateKey",
        redactor: Redactor,
        min_level: schema.Level = "info",
        max_mb: float = math.inf,
    ) -> None:
        self.run_id = metadata["id"]
        self.folder = paths.run_dir(self.run_id)
        self.redactor = redactor
        self.zone = next(iter(metadata.get("zones", ())), None)
        """The zone that its lines say, in a run that has zones."""
        self.thread_numbers = itertools.count(1)
        """Numbers the threads of the conversation, in whichever zone they are."""
        self.keeps_conversation = metadata.get("conversation", True)
        self.counts: schema.Counts = {"lines": 0, "requests": 0, "blocked": 0}
        self.on_dirty: Callable[[], None] = lambda: None
        self.on_unfinished: Callable[[], None] = lambda: None
        """Called when output leaves a line without its end: see `record_unfinished`."""
        self._levels = schema.LEVELS[schema.LEVELS.index(min_level) :]
        self._outputs: list[ConsoleOutput] = []
        self.output = self._new_output()
        self._metadata = metadata.copy()
        for field in _FREE_TEXT:
            self._metadata[field] = redactor.value(metadata[field])
        self._lock: int | None = create_locked(self.folder)
        try:
            self._begin(started, key, max_mb)
        except (OSError, sqlite3.Error) as error:
            shutil.rmtree(self.folder, ignore_errors=True)
            self._unlock()
            raise CrenelError(f"cannot start a record in {self.folder.parent}: {error}") from None

    @property
    def failure(self) -> str | None:
        """Says why a write failed, if one has: `No space left on device`, say."""
        return self._appender.failure

    def for_zone(self, zone: str) -> "Recorder":
        """Returns a recorder that writes to the same record, in the name of another zone."""
        view = copy.copy(self)
        view.zone, view._lock = zone, None
        view.on_unfinished = lambda: self.on_unfinished()
        view.output = view._new_output()
        return view

    def in_zone[T: Mapping[str, object]](self, entry: T) -> T:
        """Returns the entry with its `zone`, in a run that has zones."""
        return cast(T, {**entry, "zone": self.zone}) if self.zone else entry

    def flush(self) -> None:
        self._appender.flush()

    def checkpoint(self, schedule: Scheduler | None = None) -> None:
        """Flushes, and signs anything new. With `schedule`, it does not wait for the disk."""
        self._appender.checkpoint(schedule)

    def console(self, stream: schema.Stream, data: bytes) -> None:
        """Records raw output, given in any chunks. A line is written once its end has come."""
        self.redactor.known.refresh()
        self.output.feed(stream, data)
        if not data.endswith(b"\n"):
            self.on_unfinished()

    def screen(self, stream: schema.Stream, text: schema.ScreenText) -> None:
        """Records lines that were read off the terminal's screen, in place of its raw output."""
        self.redactor.known.refresh()
        self.output.screen(stream, text)

    def record_unfinished(self, patience: float) -> bool:
        """Records lines that have waited this many seconds. Returns whether a newer one waits."""
        return True in [output.record_unfinished(patience) for output in self._outputs]

    def keeps(self, kind: type[RunEvent]) -> bool:
        """Returns whether such events are recorded at the run's level."""
        return kind.LEVEL in self._levels or bool(kind.ENTRY)

    def event(self, event: RunEvent) -> None:
        if not self.keeps(type(event)):
            return
        self.redactor.known.refresh()
        entry = event_entry(event, self.run_id, self.redactor, self.keeps_conversation)
        if event.ENTRY:
            summary, host = clip(entry["msg"], SUMMARY_LIMIT), str(entry["data"].get("host") or "")
            self._appender.add_entry(schema.EVENTS, event.ENTRY, self._line(entry), summary, host)
        else:
            kind = _RANGE_TYPES.get(entry["category"], "event")
            self._appender.add_lines(schema.EVENTS, kind, self._line(entry), self.zone)

    def message(self, message: schema.ConversationMessage) -> None:
        """Records a message of the conversation, unless that is turned off. It is not changed."""
        if self.keeps_conversation:
            self.redactor.known.refresh()
            parts = stored_parts(message["parts"], self.redactor)
            line = self._line({"timestamp": message["timestamp"], **message, "parts": parts})
            summary = message_summary(message)
            self._appender.add_entry(schema.CONVERSATION, "message", line, summary, "")

    def open_span(self, span: OpenSpan) -> None:
        self._add_span(span, None, False, {})

    def end_span(self, span: OpenSpan, end: float | None = None, failed: bool = False) -> None:
        self._add_span(span, time.time() if end is None else end, failed, {})

    def write_ahead(self, exchange: Exchange | None = None) -> None:
        """Puts all that is recorded, and any request's open span, where a kill cannot lose it."""
        if exchange:
            self._begin_request(exchange)
        self._appender.write_ahead()

    def in_flight(self, exchange: Exchange) -> schema.InFlight:
        """Records the request's open span, and returns what a client may be told of it."""
        self._begin_request(exchange)
        request: schema.InFlight = {
            "span_id": exchange.span.id,
            "timestamp": timestamp(exchange.span.start),
            "method": self.redactor.text(exchange.method),
            "url": self.redactor.text(exchange.url),
            "status": exchange.status,
        }
        return self.in_zone(request)

    def exchange(self, exchange: Exchange) -> None:
        end = time.time()
        self.redactor.known.refresh()
        entry = network_entry(exchange, end, self.redactor, self.keeps_conversation)
        self.counts["requests"] += 1
        self.counts["blocked"] += exchange.outcome == "denied"
        line, summary = self._line(entry), request_summary(entry)
        self._appender.add_entry(schema.NETWORK, "network", line, summary, entry["host"])
        failed = exchange.outcome == "denied" or exchange.error is not None
        known = {name: entry[name] for name in ("method", "url", "status", "decision")}
        self._add_span(exchange.span, end, failed, known)

    def close(self, exit_code: int, exit_source: schema.ExitSource) -> None:
        """Writes `run.exited` and the final metadata, seals the chain and unlocks the folder."""
        if self._lock is None:
            return
        for output in self._outputs:
            output.close()
        now = time.time()
        elapsed = max(0, round((now - epoch(self._metadata["started_at"])) * 1000))
        message = f"run exited {exit_code}"
        exited = RunExited(
            msg=message, exit_code=exit_code, exit_source=exit_source, duration_ms=elapsed
        )
        self.event(exited)
        self.flush()
        ended = {"state": "exited", "ended_at": timestamp(now), "counts": self.counts}
        self._seal({**self._metadata, **exited.data(), **ended})
        self._unlock()

    def _begin(self, started: StartFields, key: "Ed25519PrivateKey", max_mb: float) -> None:
        """Opens the record. Metadata comes last, as readers skip a locked folder without it."""
        identity = {"name": self._metadata["name"], "started_at": self._metadata["started_at"]}
        chain = ChainWriter(self.folder, self.run_id, key, self.redactor.value(started) | identity)
        self._appender = Appender(self.folder, chain, lambda: self.on_dirty(), max_mb)
        program = next(iter(self._metadata["command"]), "")
        self.event(RunStarted(msg=f"run started: {program}", settings=started))
        self.flush()
        self._write_metadata(_document(self._metadata))
        if self.failure:
            raise OSError(self.failure)

    def _seal(self, final: dict[str, object]) -> None:
        metadata = _document(final)
        self._write_metadata(metadata)
        self._appender.seal(metadata)
        if self.failure:
            # A full disk still takes the exit code, in the block that the file already has.
            with suppress(OSError), (self.folder / schema.METADATA).open("r+b") as file:
                file.write(_document(final | {"record_failure": self.failure}))

    def _write_metadata(self, content: bytes) -> None:
        self._appender.attempt(lambda: paths.write_private(self.folder / schema.METADATA, content))

    def _unlock(self) -> None:
        if self._lock is not None:
            # Closing alone would leave the lock with any child that was forked.
            fcntl.flock(self._lock, fcntl.LOCK_UN)
            os.close(self._lock)
            self._lock = None

    def _new_output(self) -> ConsoleOutput:
        self._outputs.append(ConsoleOutput(self.redactor, self.zone, self._add_console))
        return self._outputs[-1]

    def _add_console(self, lines: bytes) -> None:
        self.counts["lines"] = sum(output.lines for output in self._outputs)
        self._appender.add_lines(schema.LOGS, "console", lines, self.zone)

    def _begin_request(self, exchange: Exchange) -> None:
        if not exchange.begun:
            exchange.begun = True
            method, url = self.redactor.text(exchange.method), self.redactor.text(exchange.url)
            self._add_span(
                exchange.span, None, False, {"method": method, "url": url, "status": None}
            )

    def _add_span(
        self, span: OpenSpan, end: float | None, failed: bool, clean: dict[str, Any]
    ) -> None:
        """Writes a span's line. `clean` holds further attributes, which are redacted already."""
        entry = span.line(self.run_id, end, failed)
        entry["attributes"] = self.redactor.members(span.attributes) | clean
        if span.name == "tool/call" and not self.keeps_conversation:
            for name in ("gen_ai.tool.call.arguments", "gen_ai.tool.call.result"):
                entry["attributes"].pop(name, None)
        entry["name"] = self.redactor.text(span.name)
        self._appender.add_lines(schema.TRACES, "span", self._line(entry), self.zone)

    def _line(self, entry: Mapping[str, object]) -> bytes:
        return orjson.dumps(self.in_zone(entry), option=orjson.OPT_APPEND_NEWLINE)


def _document(metadata: object) -> bytes:
    return orjson.dumps(metadata, option=orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE)
