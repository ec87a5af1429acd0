"""Serves a run's git protection from the supervisor's loop, and records what it does."""

import errno
from pathlib import Path

from ...record.writer import Recorder
from .protection import Protection
from .sweep import Finding
from .watch import Watch

# Events of each kind that are recorded. The disarming itself has no limit.
EVENT_LIMIT = 1000
# More would push the command's own output off the screen.
SUMMARY_LIMIT = 20


class Keeper:
    def __init__(self, protection: Protection, recorder: Recorder) -> None:
        self._protection, self._recorder = protection, recorder
        self._watch: Watch | None = None
        self._began = False
        self._lines: list[str] = []
        self._disarmed = self._writes = 0
        for finding in protection.inherited[:EVENT_LIMIT]:
            self._record(finding, earlier_run=True)

    def begin(self) -> None:
        """Called just before the command starts."""
        self._protection.begin()
        self._began = True
        if watched := self._protection.watched:
            self._watch = Watch(watched, lambda: self._protection.check(self._found))

    def write_config(self, config: Path) -> int | None:
        """The errno for git's rename of a lock file onto `config`, or None to let it happen."""
        if config not in self._protection.configs:
            return None
        try:
            refusal = self._protection.commit(config)
        except OSError as error:
            return error.errno
        self._writes += 1
        if refusal and self._writes <= EVENT_LIMIT:
            about = {"operation": "write", "path": str(config), "reason": refusal}
            message = f"refused to write {config}: {refusal}"
            self._recorder.event("warn", "backend", "fs.denied", message, **about)
        return errno.EPERM if refusal else 0

    def close(self) -> list[str]:
        """Called once the sandbox has gone. Returns the summary's lines."""
        if self._watch:
            self._watch.stop()
        if self._began:
            self._protection.end(self._found)
        more = self._disarmed - len(self._lines)
        return [*self._lines, *[f"and {more} more"] * (more > 0)]

    def _found(self, finding: Finding) -> None:
        self._disarmed += 1
        if self._disarmed <= EVENT_LIMIT:
            self._record(finding, earlier_run=False)
        if self._disarmed <= SUMMARY_LIMIT:
            self._lines.append(self._recorder.redactor.text(self._protection.describe(finding)))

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
