"""Sends a run's ended spans as a trace, and its events as log records."""

from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from itertools import batched
from typing import Any

from ...record.runs import Run
from ...record.schema import EVENTS, TRACES, Span
from ...util.text import counted
from ..batches import Batch, batches, lines
from ..position import Position
from ..target import ExportTarget
from .exporters import Exporter
from .signals import Signals

# Spans that never ended go in requests of this many: each can hold 8 KB of arguments.
_UNFINISHED_AT_ONCE = 256


@contextmanager
def open_sink(target: ExportTarget) -> Generator["OtlpSink"]:
    with closing(Exporter(target, "traces")) as traces, closing(Exporter(target, "logs")) as logs:
        yield OtlpSink(traces, logs, target.machine)


class OtlpSink:
    """Ships to a collector. OTLP cannot ask what arrived, so a lost answer repeats a batch."""

    def __init__(self, traces: Exporter, logs: Exporter, machine: str) -> None:
        self._traces, self._logs, self._machine = traces, logs, machine

    def ship(self, run: Run, position: Position) -> str:
        """Sends what is new. Spans have their own position, so refused events repeat none."""
        signals, spans, events = Signals(run, self._machine), 0, 0
        for batch in batches(run.folder, (TRACES, EVENTS), position.entries, None):
            ended = [span for span in _lines(batch, TRACES, position.spans) if span["end"]]
            spans += self._traces.send(list(map(signals.span, ended)))
            position.spans = max(batch.seq, position.spans)
            position.save()
            events += self._logs.send(list(map(signals.log, _lines(batch, EVENTS))))
            position.entries = batch.seq
            position.save()
        if run.state != "running" and not position.root:
            for some in batched(_unfinished(run), _UNFINISHED_AT_ONCE):
                spans += self._traces.send(list(map(signals.span, some)))
            spans += self._traces.send([signals.root()])
            position.root = 1
            position.save()
        return f"{counted(spans, 'span')} and {counted(events, 'event')}"

    def tidy(self) -> None:
        """Does nothing, since a collector expires its own data."""


def _lines(batch: Batch, file: str, after: int = 0) -> Iterator[Any]:
    for entry, data in batch.entries:
        if entry.file == file and entry.seq > after:
            yield from lines(data)


def _unfinished(run: Run) -> list[Span]:
    unfinished: dict[str, Span] = {}
    for batch in batches(run.folder, (TRACES,), 0, None):
        for span in _lines(batch, TRACES):
            if span["end"]:
                unfinished.pop(span["span_id"], None)
            else:
                unfinished[span["span_id"]] = span
    return list(unfinished.values())
