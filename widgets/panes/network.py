"""Shows a run's requests, or their totals per host."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any, ClassVar

from rich.text import Text
from textual.binding import BindingType

from ...engine.control import client
from ...engine.record.runs import Run
from ...engine.record.schema import InFlight
from ...engine.util.disk_usage import size
from ...engine.util.errors import CrenelError
from ...engine.util.text import counted
from ...engine.view.lines import Line
from ...engine.view.rows import RowFilter, Rows
from ...engine.view.traffic import IN_FLIGHT, Hosts, Requests, Total, Traffic
from ..controls.viewport import ListEnd
from ..formatting import request_text
from ..formatting.styled_text import MUTED, fit, joined, plain, spread
from ..keys import key
from .base import RunPane

# The summary takes a second line rather than leave the sparkline less than the first of these.
SPARKLINE_LEAST, SPARKLINE_MOST = 16, 40

_HEIGHTS = "▁▂▃▄▅▆▇█"
_TOTALS = ("HOST", "REQUESTS", "BLOCKED", "FAILED", "SENT", "RECEIVED")
_NUMBER_WIDTH = 9


def sparkline(counts: Sequence[int]) -> Text:
    peak = max(1, *counts)
    return Text.assemble(
        *(
            (_HEIGHTS[-(-count * (len(_HEIGHTS) - 1) // peak)], "green" if count else MUTED)
            for count in counts
        )
    )


class NetworkPane(RunPane[Line | Total]):
    BINDINGS: ClassVar[list[BindingType]] = [
        key("v", "next_view", "Switch between requests and totals per host", "hosts")
    ]

    noun = "request"
    fields = ("method", "status", "decision", "host", "span_id", "zone")
    example = "text  !without  status:4  method:post  decision:denied  host:api."
    _traffic: Traffic | None = None
    _by_host = False

    def rows_of(self, run: Run, query: RowFilter) -> Rows[Any]:
        if self._traffic and self._traffic.folder != run.folder:
            self._drop_traffic()
        self._traffic = self._traffic or Traffic(run.folder)
        if self._by_host:
            return Hosts(self._traffic, query)
        return Requests(run.folder, query, self._traffic, self._in_flight, lambda: self.run or run)

    def starts_at(self) -> ListEnd:
        return "head" if self._by_host else "tail"

    def nothing_yet(self) -> str:
        return "No requests so far." if self.live else "This run made no requests."

    def mode(self) -> list[str]:
        return [] if self._by_host else super().mode()

    def heading(self, width: int) -> Sequence[Text]:
        if not (self._traffic and self.list.rows.numbers):
            return ()
        total, in_flight = self._traffic.total, len(self._in_flight())
        tokens_in, tokens_out = self._traffic.input_tokens, self._traffic.output_tokens
        volume = [
            counted(len(self._traffic.hosts), "host"),
            f"↑ {size(total.sent)}  ↓ {size(total.received)}",
        ]
        extras = [
            (f"{total.blocked:,} blocked", "red") if total.blocked else None,
            (f"{total.muted:,} muted", MUTED) if total.muted else None,
            (f"{in_flight:,} in flight", "cyan") if in_flight else None,
            f"tokens {tokens_in:,} in, {tokens_out:,} out" if tokens_in else None,
        ]
        summary, below = joined([*volume, *extras]), []
        if any(extras) and width - summary.cell_len - 2 < SPARKLINE_LEAST:
            summary, below = joined(volume), [fit(joined(extras), width)]
        room = max(1, min(SPARKLINE_MOST, width - summary.cell_len - 2))
        names = _totals_row([Text(name, MUTED) for name in _TOTALS], width)
        columns = names if self._by_host else request_text.heading(width)
        return [spread(summary, sparkline(self._traffic.history(room)), width), *below, columns]

    def draw(self, row: Line | Total, width: int) -> Sequence[Text]:
        if isinstance(row, Line):
            return [request_text.row(row.value, width)]
        failures = [Text(f"{n:,}", "red" if n else MUTED) for n in (row.blocked, row.failed)]
        if row.muted and not row.blocked:
            failures[0] = Text("muted", MUTED)
        sizes = [Text(size(n)) for n in (row.sent, row.received)]
        cells = [plain(row.host, "bold"), Text(f"{row.requests:,}"), *failures, *sizes]
        return [_totals_row(cells, width)]

    def describe(self, row: Line | Total) -> Sequence[Text]:
        return request_text.details(row.value) if isinstance(row, Line) else [plain(row.host)]

    def detailed(self, row: Line | Total) -> None:
        if self.run and isinstance(row, Line) and row.value["decision"] == IN_FLIGHT:
            fetch = partial(self._add_preview, self.run.id, row)
            self.run_worker(fetch, group="preview", exclusive=True)

    async def _add_preview(self, run_id: str, row: Line) -> None:
        with suppress(CrenelError, OSError):  # The run is ending, and its record will have it.
            for preview in await asyncio.to_thread(client.previews, run_id, [row.value["span_id"]]):
                self.extend_details(row, request_text.sent_so_far(preview))

    def text_to_copy(self, row: Line | Total) -> str:
        if isinstance(row, Line) and not self.has_class("-details"):
            return row.value["url"]
        return super().text_to_copy(row)

    async def go_to_span(self, span_id: str) -> None:
        self._switch(by_host=False)
        if await self.find(RowFilter(fields={"span_id": span_id}), -1):
            self.show_details()

    def action_open(self) -> None:
        if isinstance(row := self.list.current, Total):
            self._switch(by_host=False, filter_text=f"host:{plain(row.host).plain}")
        else:
            self.action_inspect()

    def action_next_view(self) -> None:
        self._switch(by_host=not self._by_host)

    def on_unmount(self) -> None:
        self._drop_traffic()

    def _drop_traffic(self) -> None:
        if self._traffic:
            self._traffic.close()
        self._traffic = None

    def _switch(self, *, by_host: bool, filter_text: str = "") -> None:
        self.close_details()
        self._by_host, self.filter_text = by_host, filter_text
        self.noun = "host" if by_host else "request"
        self.reload()

    def _in_flight(self) -> Sequence[InFlight]:
        return self.status["in_flight"] if self.status else ()


def _totals_row(cells: Sequence[Text], width: int) -> Text:
    host, *numbers = cells if width >= 7 * _NUMBER_WIDTH else cells[:3]
    room = width - len(numbers) * _NUMBER_WIDTH
    return Text.assemble(fit(host, room), *(fit(n, _NUMBER_WIDTH, right=True) for n in numbers))
