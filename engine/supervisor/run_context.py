"""Holds what the sandboxes of a run share, and answers for all of them together."""

import asyncio
import itertools
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from ..approvals import validation
from ..config.settings import Settings
from ..control.dashboard_lock import any_dashboard
from ..control.messages import Answer, Preview, Question
from ..guest.protocol import Period
from ..model.zones import MAIN
from ..record.writer import Recorder
from ..util.errors import CrenelError
from .keys import Keys

if TYPE_CHECKING:
    from ..cost.meter import CostMeter
    from .supervised_sandbox import SupervisedSandbox


class RunContext:
    def __init__(self, settings: Settings, recorder: Recorder, keys: Keys) -> None:
        self.settings, self.recorder, self.keys = settings, recorder, keys
        self.sandboxes: dict[str, SupervisedSandbox] = {}
        """By the names of their zones. `main` comes first, and is there in every run."""
        self.question_ids = itertools.count(1)
        self.meter: CostMeter | None = None
        self.on_change: Callable[[], None] = lambda: None
        """Called when the run's status may have changed."""

    def __iter__(self) -> "Iterator[SupervisedSandbox]":
        return iter(self.sandboxes.values())

    @property
    def main(self) -> "SupervisedSandbox":
        return self.sandboxes[MAIN]

    def running(self, zone: str | None) -> "SupervisedSandbox":
        """Returns the sandbox of a zone that a client has named, or raises `CrenelError`."""
        if not (found := self.sandboxes.get(zone or MAIN)):
            raise CrenelError(f"the run has no zone {zone!r}, only {', '.join(self.sandboxes)}")
        if found.has_ended and not found.is_main:
            raise CrenelError(f"the zone {zone} has ended")
        return found

    def shared_meter(self) -> "CostMeter":
        """Returns the one meter of all zones' model calls, which the first proxy has made."""
        from ..proxy.metering import new_meter

        if not self.meter:
            self.meter = new_meter(self.settings, self.recorder)
            self.meter.on_change = self.on_change
            self.on_change()
        return self.meter

    def can_answer(self) -> bool:
        return self.main.console.has_person() or any_dashboard()

    def questions(self) -> list[Question]:
        """Returns the questions of all zones that still run, oldest first."""
        asked = (
            each.proxy.with_size(question)
            for each in self
            if not each.has_ended
            for question in each.authorizer.questions()
        )
        return sorted(asked, key=lambda question: question["id"])

    def answer(self, answer: Answer) -> str:
        """Applies an answer in the one zone that it is for, and says in a line what was done."""
        fields = validation.fields_of(answer)
        zone = validation.text(fields, "zone")
        if not (zone or fields.get("destination")):
            wanted = fields.get("question")
            zone = next((each.get("zone") for each in self.questions() if each["id"] == wanted), "")
        sandbox = self.running(zone)
        return sandbox.named(sandbox.authorizer.answer(answer))

    def undo(self) -> str:
        """Takes back the run's latest answer, whichever zone it was for."""
        sandbox = max(self, key=lambda each: each.authorizer.answered_at)
        return sandbox.named(sandbox.authorizer.undo())

    def previews(self, span_ids: list[str]) -> list[Preview]:
        return [preview for each in self for preview in each.proxy.previews(span_ids)]

    async def work_since(self, moment: float, *, by_user: bool) -> list[Period]:
        """Returns the periods of work of every sandbox that can write the workspace."""
        logs = (each.work for each in self if each.writes_workspace)
        found = await asyncio.gather(*(log.since(moment, by_user=by_user) for log in logs))
        return [*itertools.chain(*found)]
