"""Verifies a run in a thread, and shows the progress and then the verdict."""

from dataclasses import dataclass
from functools import partial

from rich.text import Text
from textual.message import Message
from textual.worker import WorkerCancelled

from ...engine.audit.report import AuditReport
from ...engine.record.runs import Run
from ...engine.util.errors import CrenelError
from ...engine.util.text import counted
from ..controls.app_access import app_of
from ..controls.text_block import TextBlock
from ..formatting.styled_text import LOW_SCREEN, MUTED, badge, fit, hint, meter, plain

METER_WIDTH = 20

_COLOURS = {"intact": "green", "tampered": "red", "unsealed": "yellow", "untrusted": "yellow"}


class VerdictPanel(TextBlock):
    class Reached(Message):
        """The check has ended."""

    @dataclass
    class Progressed(Message, bubble=False):
        check: object
        outcome: float | AuditReport | str
        """The share done, the report, or why there is none."""

    def __init__(self) -> None:
        super().__init__(self._draw_outcome)
        self._check = object()
        self._outcome: float | AuditReport | str | None = None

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

    def on_verdict_panel_progressed(self, message: Progressed) -> None:
        if message.check is self._check:
            self._outcome = message.outcome
            self.redraw()
            if isinstance(message.outcome, AuditReport):
                self.post_message(self.Reached())

    def _verify(self, run: Run, check: object) -> None:
        from ...engine.audit.verify import verify_run

        def progress(done: int, total: int) -> None:
            if check is not self._check:
                raise WorkerCancelled
            self.post_message(self.Progressed(check, done / max(total, 1)))

        try:
            self.post_message(self.Progressed(check, verify_run(run.folder, progress)))
        except (CrenelError, OSError, WorkerCancelled) as error:
            self.post_message(self.Progressed(check, f"Cannot verify: {error}"))

    def _holds(self) -> bool:
        return isinstance(self._outcome, AuditReport) and not self._outcome.problem

    def _draw_outcome(self, width: int) -> list[Text]:
        match self._outcome:
            case None:
                return []
            case AuditReport() as report:
                text = Text.assemble(
                    badge(report.verdict.upper(), _COLOURS[report.verdict]), " ", _reason(report)
                )
            case str() as failure:
                text = plain(failure, "red")
            case share:
                text = Text.assemble(
                    "Verifying ", meter(share, METER_WIDTH, "cyan"), f" {share:.0%}"
                )
        lines = list(text.wrap(app_of(self).console, max(width - 2, 1)))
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
