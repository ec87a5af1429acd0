"""Gives a run's requests as rows, and totals them per host, over time and in model tokens."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path

import orjson

from ..record.line_file import LineFile
from ..record.runs import Run
from ..record.schema import DAMAGE, NETWORK, TRACES, InFlight, NetworkEntry
from ..record.unfinished import broke_off, unfinished_requests
from ..util.clock import epoch
from .lines import Line, LineIndex
from .rows import Listed, RowFilter, Rows

IN_FLIGHT = "in flight"
CUT_OFF = "cut off"
# Far finer than a sparkline. With more ticks than this in use, they become twice as long.
TICKS = 1024

_USAGE = b'"gen_ai.usage.'


@dataclass(slots=True)
class Total:
    host: str
    requests: int = 0
    blocked: int = 0
    muted: int = 0
    failed: int = 0
    sent: int = 0
    received: int = 0

    def add(self, entry: NetworkEntry) -> None:
        self.requests += 1
        if entry["decision"] == "denied":
            self.blocked += 1
        elif entry["decision"] == "muted":
            self.muted += 1
        elif entry["error"]:
            self.failed += 1
        self.sent += entry["request_size"]
        self.received += entry["response_size"]


class Traffic:
    """Totals a run's requests, and the tokens of its model calls if it has recorded spans."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.total = Total("")
        self.hosts: dict[str, Total] = {}
        self.input_tokens = self.output_tokens = 0
        self._per_tick: Counter[int] = Counter()
        self._tick_seconds = 0.1
        self._file = LineFile(folder / NETWORK)
        self._spans = LineFile(folder / TRACES) if (folder / TRACES).exists() else None

    def advance(self) -> bool:
        _, data = self._file.newer()
        for line in BytesIO(data):
            with suppress(*DAMAGE):
                self._add(orjson.loads(line))
        return self._count_tokens() or bool(data)

    def history(self, buckets: int) -> list[int]:
        """Counts the requests in equal stretches of time, from the first request to the last."""
        first, last = min(self._per_tick, default=0), max(self._per_tick, default=0)
        counts = [0] * buckets
        for tick, count in self._per_tick.items():
            counts[(tick - first) * buckets // (last - first + 1)] += count
        return counts

    def close(self) -> None:
        self._file.close()
        if self._spans:
            self._spans.close()

    def _count_tokens(self) -> bool:
        """Reads a block. Only the line that ends a call has its usage, so none counts twice."""
        data = self._spans.newer()[1] if self._spans else b""
        for line in BytesIO(data):
            if _USAGE in line:
                with suppress(*DAMAGE):
                    attributes = orjson.loads(line)["attributes"]
                    self.input_tokens += attributes.get("gen_ai.usage.input_tokens", 0)
                    self.output_tokens += attributes.get("gen_ai.usage.output_tokens", 0)
        return bool(data)

    def _add(self, entry: NetworkEntry) -> None:
        self._count_at(epoch(entry["timestamp"]))
        self.total.add(entry)
        if (host := entry["host"]) not in self.hosts:
            self.hosts[host] = Total(host)
        self.hosts[host].add(entry)

    def _count_at(self, moment: float) -> None:
        self._per_tick[int(moment / self._tick_seconds)] += 1
        if len(self._per_tick) > TICKS:
            fine, self._per_tick = self._per_tick, Counter()
            self._tick_seconds *= 2
            for tick, count in fine.items():
                self._per_tick[tick // 2] += count


class Requests(LineIndex):
    """The ended requests, then those in flight or cut off by a crash.

    Reading them also brings `traffic` up to date.
    """

    constant = False

    def __init__(
        self,
        folder: Path,
        query: RowFilter,
        traffic: Traffic,
        in_flight: Callable[[], Sequence[InFlight]],
        run: Callable[[], Run],
    ) -> None:
        super().__init__(folder, {NETWORK: query})
        self._query, self._traffic, self._in_flight = query, traffic, in_flight
        self._run = run
        self._cut_off: list[Line] | None = None
        self._open: list[Line] = []

    @property
    def numbers(self) -> range:
        ended = super().numbers
        return range(ended.start, ended.stop + len(self._open))

    def __getitem__(self, number: int) -> Line:
        past = number - super().numbers.stop
        return self._open[past] if past >= 0 else super().__getitem__(number)

    def advance(self) -> bool:
        if not (more := super().advance() | self._traffic.advance()):
            lines = self._cut_off or (_as_line(each, IN_FLIGHT) for each in self._in_flight())
            self._open = [line for line in lines if line.matches(self._query)]
        return more

    def is_behind(self) -> bool:
        return self._cut_off is None and broke_off(self._run())

    def fetch(self) -> None:
        self._cut_off = [_as_line(each, CUT_OFF) for each in unfinished_requests(self._run())]

    def bookmark(self, number: int) -> Callable[[], int]:
        """Tracks a request in flight, which moves down as others end, and then joins them."""
        ended = super().numbers.stop
        if number not in range(ended, self.numbers.stop):
            return lambda: number
        wanted = self[number].value["span_id"].encode()
        return lambda: next(
            (n for n in range(ended, self.numbers.stop) if wanted in self[n].raw), number
        )

    def first_match(self, numbers: range, query: RowFilter) -> int | None:
        return Rows[Line].first_match(self, numbers, query)


class Hosts(Listed[Total]):
    """The totals per host as rows, the busiest first."""

    def __init__(self, traffic: Traffic, query: RowFilter) -> None:
        super().__init__()
        self._traffic, self._query = traffic, query

    def advance(self) -> bool:
        if not (more := self._traffic.advance()):
            hosts = (
                each for each in self._traffic.hosts.values() if self.matches(each, self._query)
            )
            self.items = sorted(hosts, key=lambda each: -each.requests)
        return more

    def matches(self, row: Total, query: RowFilter) -> bool:
        return query.matches(str(row.host), {})


def _as_line(request: InFlight, decision: str) -> Line:
    host = request["url"].partition("://")[2].partition("/")[0]
    known = {**request, "host": host, "decision": decision, "error": None}
    return Line(NETWORK, orjson.dumps(known))
