"""Lists the questions of all runs, and decides which of them a key press would answer.

A key must never answer something that the person has not had time to read. So a question that
arrives or slides under the cursor cannot be answered for a moment, and an answer covers only the
requests that were in its count a moment ago.
"""

import time
from collections import deque
from collections.abc import Callable, Mapping
from typing import NamedTuple

from ..control.messages import Answer, AppliesTo, Question, Scope, Status, destination_of, kind_of

# Longer than a reaction, and than the gap in a double press; too short to be waited for.
SETTLE_SECONDS = 0.4


class RunQuestion(NamedTuple):
    run_id: str
    question: Question

    @property
    def key(self) -> tuple[str, int]:
        return self.run_id, self.question["id"]

    @property
    def waiting(self) -> bool:
        return self.question["state"] == "waiting"

    @property
    def destination(self) -> str:
        return destination_of(self.question)


class ApprovalSelection:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self.items: list[RunQuestion] = []
        """The questions that wait, oldest first; then the others, newest first."""
        self.position = 0
        self.applies_to: AppliesTo = "host"
        self.first_run: str | None = None
        """When this run is first heard from, the cursor goes to its oldest waiting question."""
        self._steady_from = 0.0
        self._shown: deque[tuple[float, int]] = deque()
        """From when each value of the selected question's `newest` may be answered."""

    @property
    def selected(self) -> RunQuestion | None:
        return self.items[self.position] if self.items else None

    @property
    def waiting(self) -> int:
        return sum(item.waiting for item in self.items)

    def update(self, statuses: Mapping[str, Status]) -> list[RunQuestion]:
        """Takes in the runs' current questions, and returns those that have begun to wait."""
        before, waited = self.selected, {item.key for item in self.items if item.waiting}
        listed = self._listed()
        self.items = sorted(
            (
                RunQuestion(run, each)
                for run, status in statuses.items()
                for each in status["questions"]
            ),
            key=lambda a: (not a.waiting, a.question["asked_at"] * (1 if a.waiting else -1)),
        )
        if listed != self._listed():
            self._steady_from = self._clock() + SETTLE_SECONDS
        arrived = [item for item in self.items if item.waiting and item.key not in waited]
        self.position = self._position_after(before, bool(arrived))
        if self.first_run in statuses:
            own = (self.items.index(item) for item in arrived if item.run_id == self.first_run)
            self.position, self.first_run = next(own, self.position), None
        if now := self.selected:
            if not before or (now.key, now.waiting) != (before.key, before.waiting):
                self._start_over()
            self._note(now, self._clock() + SETTLE_SECONDS)
        return arrived

    def select(self, position: int) -> None:
        """Moves the cursor for the person, who may answer at once unless the list just changed."""
        position = max(0, min(position, len(self.items) - 1))
        if position != self.position:
            self.position = position
            self._start_over()
            self._note(self.items[position], self._steady_from)

    def choices(self) -> list[AppliesTo]:
        """Returns what a rule made from the selected question can cover."""
        choices: list[AppliesTo] = ["host"]
        if item := self.selected:
            if item.question["wildcard"] and item.question.get("scopes") != ["once"]:
                choices.append("wildcard")
            if item.question["method"] and kind_of(item.question) in ("host", "ask"):
                choices.append("path")
        return choices

    def next_choice(self) -> None:
        choices = self.choices()
        self.applies_to = choices[(choices.index(self.applies_to) + 1) % len(choices)]

    def answer(self, *, allow: bool, scope: Scope, mask: bool = False) -> Answer | None:
        """Returns the answer to send: None with no question, or one only just under the cursor."""
        if not (item := self.selected) or self._clock() < self._settled()[0]:
            return None
        return {
            "question": item.question["id"],
            "newest": self._settled()[1],
            "allow": allow,
            "mask": mask,
            "scope": scope,
            "applies_to": "host" if scope == "once" else self.applies_to,
            "by": "dashboard",
        }

    def _listed(self) -> list[tuple[tuple[str, int], int]]:
        return [(item.key, item.question["newest"]) for item in self.items]

    def _position_after(self, before: RunQuestion | None, arrived: bool) -> int:
        for position, item in enumerate(self.items):
            if before and item.key == before.key:
                return position if item.waiting or not (arrived or before.waiting) else 0
        return 0

    def _start_over(self) -> None:
        self.applies_to = "host"
        self._shown.clear()

    def _note(self, item: RunQuestion, answerable_from: float) -> None:
        if not self._shown or self._shown[-1][1] != item.question["newest"]:
            self._shown.append((answerable_from, item.question["newest"]))
            self._settled()

    def _settled(self) -> tuple[float, int]:
        while len(self._shown) > 1 and self._shown[1][0] <= self._clock():
            self._shown.popleft()
        return self._shown[0]
