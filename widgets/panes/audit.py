"""Shows the audit chain's entries, under the verdict of a check that runs in the background."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import ClassVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import BindingType
from textual.worker import WorkerCancelled

from ...engine.audit.report import AuditReport
from ...engine.control.messages import Status
from ...engine.record.chain.format import ChainEntry
from ...engine.record.runs import Run
from ...engine.record.text_formats import time_of_day
from ...engine.util.clock import in_local_zone
from ...engine.util.errors import CrenelError
from ...engine.util.text import counted
from ...engine.view.rows import RowFilter, Rows
from ..controls.notice import Notice
from ..controls.pager import fields, pretty, section, text_block
from ..controls.text_block import TextBlock
from ..formatting.styled_text import LOW_SCREEN, MUTED, badge, fit, hint, meter, plain, wrap
from ..keys import key
from .base import RunPane

_COLOURS = {"run": "magenta", "network": "blue", "approval": "yellow", "console": "green"}
# From this width on there is room for the start of each hash.
HASHED = 90

METER_WIDTH = 20

_VERDICT_COLOURS = {
    "intact": "green",
    "tampered": "red",
    "unsealed": "yellow",
    "untrusted": "yellow",
}

type _Outcome = float | AuditReport | str
"""The share of a check that is done, its report, or why there is none."""


class AuditPane(RunPane[ChainEntry]):
    BINDINGS: ClassVar[list[BindingType]] = [
        key("b", "first_bad", "Jump to the first bad entry"),
        key("v", "verify", "Verify again", "verify"),
    ]

    noun = "entry"
    fields = ("type", "since", "until", "zone")
    example = "text  type:network  since:10m  until:2026-10-08T14:00"

    def __init__(self, id: str) -> None:
        super().__init__(id)
        self.verdict = VerdictPanel(self.list.redraw)

    def compose(self) -> ComposeResult:
        yield self.verdict
        yield from super().compose()

    def follow(self, run: Run | None, status: Status | None) -> None:
        if (self.run and (self.run.id, self.run.state)) != (run and (run.id, run.state)):
            self.verdict.check(run)
        super().follow(run, status)

    def rows_of(self, run: Run, query: RowFilter) -> Rows[ChainEntry]:
        # Imported late, like the rest of the audit code: it would delay the first screen.
        from ...engine.view.audit_rows import Entries, MatchingEntries

        return MatchingEntries(run.folder, query) if query else Entries(run.folder)

    def nothing_yet(self) -> str:
        return "This run's chain has no entries."

    def heading(self, width: int) -> Sequence[Text]:
        names = [Text(name, MUTED) for name in ("SEQ", "UTC", "TYPE", "SUMMARY", "HASH")]
        return [_columns(names, width)] if self.list.rows.numbers else ()

    def draw(self, row: ChainEntry, width: int) -> Sequence[Text]:
        summary = plain(row.summary)
        if row.seq == self.verdict.bad_entry:
            summary = Text.assemble(("BAD ", "bold red"), plain(row.summary, "red"))
        cells = [
            Text(str(row.seq), MUTED),
            Text(time_of_day(row.time)[:8], MUTED),
            plain(row.type, _COLOURS.get(row.type, "cyan")),
            summary,
            plain(row.hash[:12], MUTED),
        ]
        return [_columns(cells, width)]

    def describe(self, row: ChainEntry) -> Sequence[Text]:
        from ...engine.audit import entries

        if not self.run:
            return ()
        detail = entries.detail(self.run.folder, row.seq)
        covers = (
            f"{row.file}, {counted(row.lines, 'line')} from line {row.line:,}, {row.size:,} bytes"
        )
        link = {"covers": covers, "digest": row.digest, "link": detail.previous}
        signature = [Text("Not signed yet. A live run signs every two seconds.", "yellow")]
        if signed := detail.attestation:
            at = in_local_zone(signed.time)
            covering = f"{signed.kind} {signed.number}, up to entry {signed.seq}, at {at}"
            half = len(signed.signature) // 2
            halves = {"ed25519": signed.signature[:half], "": signed.signature[half:]}
            signature = fields({"made by": covering, **halves})
        payload = detail.payload.decode(errors="replace")
        return [
            plain(f"Entry {row.seq} · {row.type} · {in_local_zone(row.time)}", "bold"),
            *([plain(detail.problem, "bold red")] if detail.problem else []),
            *section("Chain", fields({**link, "hash": row.hash})),
            *section("Signature", signature),
            *section("Payload", text_block(payload) if row.lines > 1 else pretty(payload)),
        ]

    def action_verify(self) -> None:
        self.verdict.check(self.run)
        self.reload()

    def action_first_bad(self) -> None:
        if (seq := self.verdict.bad_entry) is None:
            self.post_message(Notice("The check has named no bad entry"))
        else:
            self.set_filter("")
            self.list.go_to(seq, centre=True)


def _columns(cells: Sequence[Text], width: int) -> Text:
    seq, at, kind, summary, digest = cells
    left = [fit(seq, 6 if len(seq) < 7 else len(seq), right=True), fit(at, 8), fit(kind, 8)]
    right = [fit(digest, 12)] if width >= HASHED else []
    room = width - sum(cell.cell_len + 1 for cell in (*left, *right))
    return Text(" ").join([*left, fit(summary, room), *right])


class VerdictPanel(TextBlock):
    """Verifies a run in a thread, and shows the progress and then the verdict."""

    def __init__(self, reached: Callable[[], None]) -> None:
        """Starts empty. `reached` is called when a check has its verdict."""
        super().__init__(self._draw_outcome)
        self._reached = reached
        self._check: object = None
        self._outcome: _Outcome | None = None

    @property
    def bad_entry(self) -> int | None:
        problem = self._outcome.problem if isinstance(self._outcome, AuditReport) else None
        return problem.seq if problem else None

    def check(self, run: Run | None) -> None:
        self._check, self._outcome = object(), 0.0 if run else None
        if run:
            self.run_worker(partial(self._verify, run, self._check), thread=True)
        self.redraw()

    def on_unmount(self) -> None:
        self._check = object()

    def _show(self, check: object, outcome: _Outcome) -> None:
        if check is self._check:
            self._outcome = outcome
            self.redraw()
            if isinstance(outcome, AuditReport):
                self._reached()

    def _verify(self, run: Run, check: object) -> None:
        from ...engine.audit.verify import verify_run

        def progress(done: int, total: int) -> None:
            if check is not self._check:
                raise WorkerCancelled
            self.call_later(self._show, check, done / max(total, 1))

        try:
            self.call_later(self._show, check, verify_run(run.folder, progress))
        except (CrenelError, OSError, WorkerCancelled) as error:
            self.call_later(self._show, check, f"Cannot verify: {error}")

    def _holds(self) -> bool:
        return isinstance(self._outcome, AuditReport) and not self._outcome.problem

    def _draw_outcome(self, width: int) -> list[Text]:
        match self._outcome:
            case None:
                return []
            case AuditReport() as report:
                text = Text.assemble(
                    badge(report.verdict.upper(), _VERDICT_COLOURS[report.verdict]),
                    " ",
                    _reason(report),
                )
            case str() as failure:
                text = plain(failure, "red")
            case share:
                text = Text.assemble(
                    "Verifying ", meter(share, METER_WIDTH, "cyan"), f" {share:.0%}"
                )
        lines = wrap(text, width - 2)
        if self.screen.size.height < LOW_SCREEN and self._holds():
            lines = [fit(text, width - 2)]
        return [Text.assemble(" ", line) for line in lines]


def _reason(report: AuditReport) -> Text:
    if problem := report.problem:
        jump = "" if problem.seq is None else hint("b", "jumps to it")
        return Text.assemble(plain(problem.message, "red"), "  ", jump)
    checked = f"{counted(report.entries, 'entry')} and {counted(report.attestations, 'signature')}"
    ending = {
        "intact": "; sealed by a trusted key",
        "untrusted": f"; the signer {report.signer} is not trusted",
        "unsealed": "; the seal comes at the end" if report.running else "; it has no seal",
    }
    return Text.assemble(f"{checked} hold", plain(ending[report.verdict], MUTED))
