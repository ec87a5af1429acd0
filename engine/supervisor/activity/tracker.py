"""Keeps a run's `ActivityRecord` up to date, and tells the user when the run needs them."""

import asyncio
import os
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from ...agents.recognition import recognise
from ...config.settings import Settings
from ...control import activity
from ...control.activity import ActivityRecord, ActivityState, LiveState
from ...control.messages import Question, destination_of
from ...guest.protocol import Disconnected, ExecStarted, Reconnected, Terminal
from ...model.cause import Cause
from ...model.mount import Mount
from ...record.events import RunEvent, StepTaken
from ...record.schema import InFlight
from ...record.writer import Recorder
from ...util import paths
from ...util.text import clip, escape_controls
from ..console import Console
from ..init_client import InitClient
from .branch import BranchReader
from .evidence import AgentProcesses, SignOfWork, weigh
from .line_counter import LineCounter
from .prompt_watch import PromptWatch

if TYPE_CHECKING:
    from ...llm.turns import Turns

# Seconds between two reports of anything but a new state, so that a dashboard has little to do.
REPORT_INTERVAL = 1.0
# Characters of each text.
TEXT_LIMIT = 200


class ActivityTracker:
    def __init__(
        self,
        settings: Settings,
        recorder: Recorder,
        init: InitClient,
        console: Console,
        requests: Callable[[], list[InFlight]],
    ) -> None:
        self.on_change: Callable[[], None] = lambda: None
        self.record: ActivityRecord = {**activity.blank(), "since": time.time()}
        self._settings, self._recorder = settings, recorder
        self._init, self._console, self._requests = init, console, requests
        self._lines = LineCounter(recorder.run_id, self._report_soon)
        self._processes: AgentProcesses | None = None
        self._turns: Turns | None = None
        self._watch: PromptWatch | None = None
        self._branch: BranchReader | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._is_agent = bool(settings.agent or recognise(settings.command))
        self._command = ""
        self._questions: dict[int, Question] = {}
        """Those that wait, and that a person has been told of."""
        self._keys = 0
        self._told_at: tuple[int, int] | None = None
        """The counts of model calls and keys when the user was last told that the command waits."""
        self._is_over = False
        self._notifier = None
        if settings.notify:
            from .notifier import Notifier

            self._notifier = Notifier(settings, recorder.run_id, self._note_failure)
        earlier = activity.load(paths.run_dir(settings.resumes)) if settings.resumes else None
        self.record["task"] = self._earlier_task = earlier["task"] if earlier else ""
        self.record["project"] = _line(settings.project.folder.name)

    def notes(self) -> list[str]:
        """Returns lines for the banner."""
        return [*filter(None, [self._notifier and self._notifier.problem()])]

    def can_notify(self) -> bool:
        return bool(self._notifier and not self._notifier.problem())

    def start(self, mounts: list[Mount], terminal: Terminal | None, *, captures: bool) -> None:
        """Begins with the command. Only one with a keyboard can wait for a person."""
        self._branch = BranchReader(self._settings.project.workspace, mounts)
        if self._settings.copy_id not in (None, self._recorder.run_id):
            self._lines.count_whole_copy()
        if terminal and 0 in terminal.streams:
            traces = captures and not self._settings.disable_exec
            self._processes = AgentProcesses() if traces else None
            self._watch = watch = PromptWatch(self._init, self._evidence, self._settle)
            watch.is_agent = self._is_agent
            self._console.on_keys, self._console.on_drawn = self._typed, watch.note_output
            watch.stir()
        self._update()
        self._report_soon()

    def follow(self, turns: "Turns") -> None:
        def changed() -> None:
            if self._watch:
                self._watch.has_talked = bool(turns.count)
                self._watch.look()
            self._report_soon()

        self._turns, turns.on_change = turns, changed

    def process_started(self, report: ExecStarted, cause: Cause, parent: Cause | None) -> None:
        if self._processes:
            self._processes.started(report, cause, parent, time.time())
        if self._watch:
            self._watch.stir()
        # An agent starts many helpers of its own. What it runs for its task goes through a shell.
        is_task = self._turns and self._turns.count and "-c" in report.command.argv[1:3]
        if parent and (is_task or not self._is_agent):
            self._command = cause.command
            self._report_soon()

    def process_ended(self, serial: int) -> None:
        if self._processes:
            self._processes.ended(serial)

    def step_taken(self, step: StepTaken) -> None:
        self._lines.add(step)
        self._report_soon()

    def connection_changed(self, notice: Disconnected | Reconnected) -> None:
        self.record["is_reconnecting"] = isinstance(notice, Disconnected)
        self._settle()
        self._report()

    def asked(self, question: Question) -> None:
        self._questions[question["id"]] = question
        self._settle()

    def keep_questions(self, questions: Callable[[], list[Question]]) -> None:
        """Forgets the questions that no longer wait."""
        if self._questions:
            waiting = {each["id"] for each in questions() if each["state"] == "waiting"}
            self._questions = {n: each for n, each in self._questions.items() if n in waiting}
            if self._watch and not self._questions:
                self._watch.start_over()
            self._settle()

    def stop(self) -> None:
        """Notes that the command has ended, and with it the sandbox's git directory soon will."""
        self._update()
        self._is_over, self._branch = True, None

    async def close(self) -> list[str]:
        """Stores the last record, once the last step is taken. Returns the summary's warnings."""
        await self._lines.close()
        self._update()
        self.record["is_reviewed"] = self._console.has_person()
        activity.store(self._recorder.folder, self.record)
        return [*filter(None, [self._notifier and self._notifier.failure])]

    def tell_of_end(self, exit_code: int) -> None:
        """Notifies of a run that has changes or has failed, unless a person saw it end."""
        record = self.record
        if record["is_reviewed"]:
            return
        if activity.has_failed(exit_code):
            self._notify("failed", f"exit code {exit_code}")
        elif record["files"]:
            self._notify("review", f"+{record['added']} -{record['removed']} lines")

    def _evidence(self) -> SignOfWork:
        processes = self._processes.running.values() if self._processes else None
        turns, is_drawing = self._turns or (), self._watch.is_drawing if self._watch else bool
        return weigh(turns, processes, self._requests(), time.time(), is_drawing=is_drawing)

    def _typed(self) -> None:
        self._keys += 1
        if self._watch:
            self._watch.stir()

    def _settle(self) -> None:
        """Reports a new state at once. A wait that a request only interrupted is no new need."""
        is_waiting = self._watch and self._watch.is_waiting
        state: LiveState = "approval" if self._questions else "waiting" if is_waiting else "working"
        if self.record["is_reconnecting"] and not self._questions:
            state = "reconnecting"
        if self._is_over:
            return
        self._console.show_requests([*map(destination_of, self._questions.values())])
        if state == self.record["state"]:
            return
        progress = self._turns.count if self._turns else 0, self._keys
        is_need = state == "approval" or (state == "waiting" and progress != self._told_at)
        if state == "waiting":
            self._told_at = progress
        self.record["state"], self.record["since"] = state, time.time()
        self.record["needs"] += is_need
        self._report()
        if is_need:
            asking = map(destination_of, self._questions.values())
            detail = next(asking, self.record["said"] or self.record["action"])
            self._notify(state, _line(self._recorder.redactor.text(detail)))

    def _notify(self, state: ActivityState, detail: str) -> None:
        if self._notifier:
            self._notifier.tell(state, detail, self.record, self._console.has_person())

    def _note_failure(self, event: RunEvent) -> None:
        if not self._is_over:
            self._recorder.event(event)

    def _report_soon(self) -> None:
        def report() -> None:
            self._timer = None
            self._report()

        if not self._timer:
            self._timer = asyncio.get_running_loop().call_later(REPORT_INTERVAL, report)

    def _report(self) -> None:
        if not self._is_over:
            self._update()
            activity.store(self._recorder.folder, self.record)
            self.on_change()

    def _update(self) -> None:
        record, turns, redact = self.record, self._turns, self._recorder.redactor.text
        action = turns.action if turns and turns.action else self._command
        record["action"] = _line(action.replace(f"{self._settings.project.workspace}{os.sep}", ""))
        if turns and self._settings.conversation:
            record["task"] = self._earlier_task or _line(turns.task)
            record["said"] = _line(turns.said)
        if self._branch:
            record["branch"] = _line(redact(self._branch.read()))
        record["files"], record["added"], record["removed"] = self._lines.counts


def _line(text: str) -> str:
    return clip(escape_controls(" ".join(text.split())[: 2 * TEXT_LIMIT]), TEXT_LIMIT)
