"""Starts the user's `notify` program when a run begins to need them."""

import asyncio
import os
import signal
import subprocess
from contextlib import suppress
from typing import Any

import orjson

from ...config.settings import Settings
from ...control.activity import STATE_WORDS, ActivityRecord, ActivityState
from ...model.trusted_exec import user_program
from ...process import spawn
from ...record.events import NotifyFailed, Report
from ...util.errors import CrenelError

# An argument that is exactly this is replaced. A part of one is not: it could be a shell's script.
MESSAGE = "{message}"
# Seconds after which a program that still runs is ended, and between two looks at it.
TIMEOUT, _POLL = 30, 0.25
# A sandbox can ask without end. Past this many programs at once, a need is not told.
RUNNING_LIMIT = 4


class Notifier:
    def __init__(self, settings: Settings, run_id: str, report: Report) -> None:
        self._settings, self._run_id, self._report = settings, run_id, report
        self._running: set[asyncio.Task[None]] = set()
        self.failure: str | None = None
        """The latest, for the summary."""

    def problem(self) -> str | None:
        """Returns why the program could not be started now, for the banner."""
        try:
            self._program()
        except CrenelError as error:
            return f"you will not be notified: {error}"
        return None

    def tell(
        self, state: ActivityState, detail: str, about: ActivityRecord, attached: bool
    ) -> None:
        """Starts the program, which may outlast the run."""
        if len(self._running) >= RUNNING_LIMIT:
            return
        name = self._settings.name or self._run_id[:8]
        message = f"Crenel: {name} in {about['project']}: {STATE_WORDS[state]}"
        message += f": {detail}" * bool(detail)
        workspace = os.fsencode(self._settings.project.workspace).decode(errors="replace")
        shared = ("project", "branch", "task", "action", "said", "files", "added", "removed")
        notice = {"run": self._run_id, "name": name, "workspace": workspace, "state": state}
        notice |= {"message": message, "attached": attached, **{key: about[key] for key in shared}}
        try:
            process = self._start(message, orjson.dumps(notice) + b"\n")
        except (CrenelError, OSError) as error:
            self._fail(str(error))
            return
        self._running.add(task := asyncio.create_task(self._wait_for(process)))
        task.add_done_callback(self._running.discard)

    def _program(self) -> tuple[list[str], dict[str, str]]:
        settings = self._settings
        return user_program(settings.notify, settings.writable)

    def _start(self, message: str, notice: bytes) -> "subprocess.Popen[Any]":
        (program, *arguments), environment = self._program()
        readable, writable = os.pipe()
        with open(readable, "rb") as stdin:
            with open(writable, "wb") as pipe:
                pipe.write(notice)  # Its texts are bounded, so it fits.
            return subprocess.Popen(
                [program, *(message if word == MESSAGE else word for word in arguments)],
                stdin=stdin,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env=environment,
                start_new_session=True,
                **spawn.popen_options(),
            )

    async def _wait_for(self, process: "subprocess.Popen[Any]") -> None:
        for _ in range(int(TIMEOUT / _POLL)):
            await asyncio.sleep(_POLL)
            if (code := process.poll()) is not None:
                if code:
                    self._fail(f"it exited with {code}")
                return
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
        await asyncio.to_thread(process.wait)
        self._fail(f"it was ended after {TIMEOUT} s")

    def _fail(self, reason: str) -> None:
        self.failure = f"the notify program failed: {reason}"
        self._report(NotifyFailed(msg=self.failure))
