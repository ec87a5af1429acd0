"""The questions of all runs, and which of them a key press would answer.

A key must never answer something that the person has not had time to read. So a question that
arrives or slides under the cursor cannot be answered for a moment, and an answer covers only the
requests that were in its count a moment ago.
"""

import time
from collections import deque
from collections.abc import Callable, Mapping
from typing import NamedTuple

from ..control.messages import Answer, AppliesTo, Question, Scope, Status
from ..policy.request import Request

# Longer than a reaction, and than the gap in a double press; too short to be waited for.
SETTLE_SECONDS = 0.4


class Asked(NamedTuple):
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
        return Request(self.question["host"], self.question["port"]).destination


class Questions:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self.items: list[Asked] = []
        """Those that wait, oldest first; then the others, newest first."""
        self.position = 0
        self.applies_to: AppliesTo = "host"
        self.first_run: str | None = None
        """When this run is first heard from, the cursor goes to its oldest waiting question."""
        self._steady_from = 0.0
        self._shown: deque[tuple[float, int]] = deque()
        """From when each value of the selected question's `newest` may be answered."""

    @property
    def selected(self) -> Asked | None:
        return self.items[self.position] if self.items else None

    @property
    def waiting(self) -> int:
        return sum(asked.waiting for asked in self.items)

    def update(self, statuses: Mapping[str, Status]) -> list[Asked]:
        """Returns the questions that have begun to wait."""
        before, waited = self.selected, {asked.key for asked in self.items if asked.waiting}
        listed = self._listed()
        self.items = sorted(
            (Asked(run, each) for run, status in statuses.items() for each in status["questions"]),
            key=lambda a: (not a.waiting, a.question["asked_at"] * (1 if a.waiting else -1)),
        )
        if listed != self._listed():
            self._steady_from = self._clock() + SETTLE_SECONDS
        arrived = [asked for asked in self.items if asked.waiting and asked.key not in waited]
        self.position = self._position_after(before, bool(arrived))
        if self.first_run in statuses:
            own = (self.items.index(asked) for asked in arrived if asked.run_id == self.first_run)
            self.position, self.first_run = next(own, self.position), None
        if now := self.selected:
            if not before or (now.key, now.waiting) != (before.key, before.waiting):
                self._start_over()
            self._note(now, self._clock() + SETTLE_SECONDS)
        return arrived

    def select(self, position: int) -> None:
        """The person's own choice, which can be answered at once unless the list just changed."""
        position = max(0, min(position, len(self.items) - 1))
        if position != self.position:
            self.position = position
            self._start_over()
            self._note(self.items[position], self._steady_from)

    def choices(self) -> list[AppliesTo]:
        """What a lasting answer to the selected question can cover."""
        choices: list[AppliesTo] = ["host"]
        if asked := self.selected:
            if asked.question["wildcard"]:
                choices.append("wildcard")
            if asked.question["method"]:
                choices.append("path")
        return choices

    def next_choice(self) -> None:
        choices = self.choices()
        self.applies_to = choices[(choices.index(self.applies_to) + 1) % len(choices)]

    def answer(self, *, allow: bool, scope: Scope) -> Answer | None:
        """None if there is no question, or it has only just come under the cursor."""
        if not (asked := self.selected) or self._clock() < self._settled()[0]:
            return None
        return {
            "question": asked.question["id"],
            "newest": self._settled()[1],
            "allow": allow,
            "scope": scope,
            "applies_to": "host" if scope == "once" else self.applies_to,
            "by": "dashboard",
        }

    def _listed(self) -> list[tuple[tuple[str, int], int]]:
        return [(asked.key, asked.question["newest"]) for asked in self.items]

    def _position_after(self, before: Asked | None, arrived: bool) -> int:
        for position, asked in enumerate(self.items):
            if before and asked.key == before.key:
                return position if asked.waiting or not (arrived or before.waiting) else 0
        return 0

    def _start_over(self) -> None:
        self.applies_to = "host"
        self._shown.clear()

    def _note(self, asked: Asked, answerable_from: float) -> None:
        if not self._shown or self._shown[-1][1] != asked.question["newest"]:
            self._shown.append((answerable_from, asked.question["newest"]))
            self._settled()

    def _settled(self) -> tuple[float, int]:
        while len(self._shown) > 1 and self._shown[1][0] <= self._clock():
            self._shown.popleft()
        return self._shown[0]
