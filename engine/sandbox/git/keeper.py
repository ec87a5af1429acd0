"""Serves a run's git protection from the supervisor's loop, and records what it does."""

import errno
from collections.abc import Callable
from pathlib import Path

from ...record.writer import Recorder
from ..inside.channel import Message
from .protection import Protection
from .sweep import Finding
from .watch import Watch

# Events of each kind that are recorded. The disarming itself has no limit.
EVENT_LIMIT = 1000
# More would push the command's own output off the screen.
SUMMARY_LIMIT = 20


class Keeper:
    def __init__(
        self, protection: Protection, recorder: Recorder, answer: Callable[[int], None]
    ) -> None:
        self._protection, self._recorder, self._answer = protection, recorder, answer
        self._watch: Watch | None = None
        self._began = False
        self._lines: list[str] = []
        self._disarmed = self._refusals = 0
        self._refused: dict[str, None] = {}
        for finding in protection.inherited[:EVENT_LIMIT]:
            self._record(finding, earlier_run=True)

    def begin(self) -> None:
        """Called just before the command starts."""
        self._protection.begin()
        self._began = True
        if watched := self._protection.watched:
            self._watch = Watch(watched, lambda: self._protection.check(self._found))

    def serve(self, request: Message) -> None:
        """Git waits in its rename of a lock file onto a config."""
        config = Path(request["path"])
        self._answer(self._write(config) if config in self._protection.configs else errno.EBUSY)

    def close(self) -> list[str]:
        """Called once the sandbox has gone. Returns what the summary is to say, if anything."""
        if self._watch:
            self._watch.stop()
        if self._began:
            self._protection.end(self._found)
        more = self._disarmed - len(self._lines)
        heading = f"{self._disarmed} change(s) that your git would have obeyed:"
        lines = [heading, *self._lines, *[f"and {more} more"] * (more > 0)]
        said = [*list(self._refused)[:SUMMARY_LIMIT], *["\n".join(lines)] * bool(self._disarmed)]
        return [self._recorder.redactor.text(text) for text in said]

    def _write(self, config: Path) -> int:
        """Returns the errno for git's rename."""
        try:
            refusal = self._protection.commit(config)
        except OSError as error:
            return error.errno or errno.EIO
        if not refusal:
            return 0
        self._refusals += 1
        if self._refusals <= EVENT_LIMIT:
            about = {"operation": "write", "path": str(config), "reason": refusal}
            message = f"refused to write {config}: {refusal}"
            self._recorder.event("warn", "backend", "fs.denied", message, **about)
            self._refused.setdefault(message)
        return errno.EPERM

    def _found(self, finding: Finding) -> None:
        self._disarmed += 1
        if self._disarmed <= EVENT_LIMIT:
            self._record(finding, earlier_run=False)
        if self._disarmed <= SUMMARY_LIMIT:
            self._lines.append(self._protection.describe(finding))

    def _record(self, finding: Finding, earlier_run: bool) -> None:
        self._recorder.event(
            "warn",
            "supervisor",
            "fs.disarmed",
            self._protection.describe(finding),
            path=str(finding.path),
            reason=finding.reason,
            kept=finding.kept and str(finding.kept),
            earlier_run=earlier_run,
        )
