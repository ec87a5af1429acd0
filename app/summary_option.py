"""Implements the command line's part of `--summary`: the file's place, and a start that fails.

A run that has a record writes its own summary, in `supervisor/run_result.py`.
"""

import os
import signal
import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from ..engine.config.settings import Settings
from ..engine.control import summary, summary_file
from ..engine.model.trusted_exec import TrustedExecutables
from ..engine.record import runs
from ..engine.record.redaction.redactor import Redactor
from ..engine.supervisor.run_handle import RunHandle
from ..engine.util import paths, urls
from ..engine.util.errors import CrenelError, ending_signal
from .messages import say

type Launcher = Callable[[Settings, Callable[[RunHandle], None]], int]
"""Starts a run and returns the exit code. It calls its second argument once it has the run."""


class SummaryOption:
    def __init__(self, text: str) -> None:
        if text == "-" or os.path.basename(text) in ("", ".", ".."):
            raise CrenelError("--summary takes the name of a file")
        self._given = paths.current_folder() / os.path.expanduser(text)
        self._path: Path | None = None
        self._run: RunHandle | None = None

    def around(self, get_settings: Callable[[], Settings], launch: Launcher) -> int:
        """Launches a run, and sees to it that there is a summary however that fails."""
        try:
            settings = get_settings()
        except BaseException as error:
            self._report(error)
            raise
        in_reach = TrustedExecutables(settings.writable).traverses_writable
        path = self._claim(lambda link: not in_reach(link.parent))
        try:
            return launch(replace(settings, summary=path), self._started)
        except BaseException as error:
            if not self._is_left_to_run(path):
                self._report(error)
            raise

    def _started(self, run: RunHandle) -> None:
        self._run = run

    def _claim(self, may_follow: Callable[[Path], bool]) -> Path:
        self._path = summary_file.resolve(self._given, may_follow)
        summary_file.clear(self._path)
        return self._path

    def _is_left_to_run(self, path: Path) -> bool:
        """Returns whether the supervisor writes the summary. If it is ending, this waits for it."""
        if not (run := self._run):
            return os.path.lexists(path)
        if run.is_detached:
            return True
        run.channel.socket.close()
        runs.wait_for(folder := paths.run_dir(run.run_id))
        return runs.load(folder).metadata["exit_code"] is not None

    def _report(self, error: BaseException) -> None:
        code, reason = _ending(error)
        passwords = [each for word in sys.argv for each in urls.passwords(word)]
        outcome = summary.empty(Redactor().text(urls.without(passwords, reason)))
        document = summary_file.document(outcome, code, "crenel")
        if self._run:  # Its supervisor was killed, and what the run did is in its record alone.
            unknown = dict.fromkeys(("blocks", "secrets_stopped", "changes", "cost"))
            document |= {"run_id": self._run.run_id, **unknown}
        try:
            summary_file.write(self._path or self._claim(_is_the_systems), document)
        except CrenelError as failure:
            say(str(failure))


def _is_the_systems(link: Path) -> bool:
    """Judges a link where the settings, and so the folders that a sandbox can write, are unknown.

    All that a sandbox makes belongs to the user.
    """
    return link.parent == Path("/") or link.lstat().st_uid != os.getuid()


def _ending(error: BaseException) -> tuple[int, str]:
    """Returns the exit code with which an exception ends the command, and the reason."""
    if number := ending_signal(error):
        return 128 + number, f"the start was given up on {signal.Signals(number).name}"
    return summary.CRENEL_FAILED, str(error) or repr(error)
