"""Gives a run its exit code, under `--timeout` and `--fail-on-block`, and writes `--summary`."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable

from ..control.summary import BLOCKED, CRENEL_FAILED, TIMED_OUT, BlockCounts, RunSummary
from ..record import events
from ..record.schema import ExitSource
from ..util.clock import duration
from ..util.errors import CrenelError
from .run_context import RunContext


class RunResult:
    def __init__(self, run: RunContext) -> None:
        self._run = run
        self._timer: asyncio.TimerHandle | None = None
        self._command_code: int | None = None
        self._timed_out = False

    def command_started(self, stop: Callable[[], None]) -> None:
        if seconds := self._run.settings.timeout:
            self._timer = asyncio.get_running_loop().call_later(seconds, self._time_out, stop)

    def command_ended(self, code: int | None) -> None:
        """Stops the clock. `code` is None if the sandbox failed before the command ended."""
        self._command_code = code
        if self._timer:
            self._timer.cancel()

    def conclude(self, outcome: RunSummary, signal: int | None) -> tuple[int, ExitSource]:
        """Returns the exit code and its source, and adds the reason to the exit summary.

        Call it once the sandboxes are closed, so that none can change the summary's file, and
        before the record is sealed, which is what `crenel wait` waits for. `signal` is the one
        on which the start was given up, if any.
        """
        blocks = self._blocks()
        code, source = self._exit_code(outcome, blocks)
        code = 128 + signal if signal else code
        if self._timed_out:
            outcome["verdict"] = self._about_timeout()
        elif source == "blocks":
            outcome["verdict"] = self._record_blocks(blocks)
        try:
            self._write_summary(outcome, blocks, code, source)
        except CrenelError as error:
            self._run.recorder.event(events.RunFailed(msg=str(error)))
            outcome["error"] = "\n".join(filter(None, [outcome["error"], str(error)]))
            return CRENEL_FAILED, "crenel"
        return code, source

    def _exit_code(self, outcome: RunSummary, blocks: BlockCounts) -> tuple[int, ExitSource]:
        if outcome["error"] is not None or self._command_code is None:
            return CRENEL_FAILED, "crenel"
        if self._timed_out:
            return TIMED_OUT, "timeout"
        if self._run.settings.fail_on_block and blocks["total"] and not self._command_code:
            return BLOCKED, "blocks"
        return self._command_code, "command"

    def _time_out(self, stop: Callable[[], None]) -> None:
        self._timed_out = True
        seconds = self._run.settings.timeout or 0
        self._run.recorder.event(events.TimedOut(msg=self._about_timeout(), timeout_s=seconds))
        stop()

    def _about_timeout(self) -> str:
        limit = duration((self._run.settings.timeout or 0) * 1000)
        return f"the command was stopped at its time limit of {limit} (--timeout)"

    def _blocks(self) -> BlockCounts:
        counts = sum((each.authorizer.denial_counts() for each in self._run), Counter[str]())
        return BlockCounts(
            total=counts.total(),
            network=counts["network"],
            secret=counts["secret"],
            mcp=counts["mcp"],
            budget=counts["budget"] + counts["unpriced"],
        )

    def _record_blocks(self, blocks: BlockCounts) -> str:
        kinds = ", ".join(f"{n} {kind}" for kind, n in blocks.items() if n and kind != "total")
        message = f"the command succeeded, but the run fails for its blocks: {kinds}"
        message += " (--fail-on-block)"
        self._run.recorder.event(events.FailedOnBlock(msg=message, blocks={**blocks}))
        return message

    def _write_summary(
        self, outcome: RunSummary, blocks: BlockCounts, code: int, source: ExitSource
    ) -> None:
        settings, recorder = self._run.settings, self._run.recorder
        if not settings.summary:
            return
        from ..control import summary_file

        document = summary_file.document(recorder.redactor.value(outcome), code, source) | {
            "run_id": recorder.run_id,
            "name": recorder.redactor.value(settings.name),
            "command_exit_code": self._command_code,
            "timed_out": self._timed_out,
            "duration_ms": round((time.time() - self._run.main.sandbox.began) * 1000),
            "record_failure": recorder.failure,
            "blocks": blocks,
        }
        if settings.no_checkpoints and not settings.isolate:
            document["changes"] = None
        summary_file.write(settings.summary, document)
