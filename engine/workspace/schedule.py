"""Decides when a checkpoint is due that no tool call has asked for."""

import math

# All in seconds. Writes have settled once none has come for this long.
SETTLED = 0.3
# Writes that never settle get a checkpoint after this long.
LONGEST_WAIT = 10
# A tool call whose result Crenel has not seen by then may never get one.
TOOL_PATIENCE = 60
# Steps that keep changing the same files, such as a log, move apart until they are this far.
LONGEST_REST = 300


class Schedule:
    """Follows changes and checkpoints. Its methods take the time, from any one clock."""

    def __init__(self) -> None:
        self._first = self._last = math.inf
        self._taken_at = -math.inf
        self._rest = 0.0
        self._repeated: set[str] = set()
        self._is_routine = True

    def changed(self, paths: set[str], now: float) -> None:
        """Notes a change. One to git has no paths."""
        if self._is_routine and not (paths and paths <= self._repeated):
            self._is_routine, self._first = False, now
        self._first, self._last = min(self._first, now), now

    def due(self, *, tool_is_open: bool) -> float:
        """Returns the time of the next checkpoint, which is infinite if nothing has changed."""
        if tool_is_open:
            return self._last + TOOL_PATIENCE
        settled = min(self._last + SETTLED, self._first + LONGEST_WAIT)
        return max(settled, self._taken_at + self._rest) if self._is_routine else settled

    def taken(self, paths: set[str], now: float) -> None:
        """Notes a checkpoint, with the paths that the run had changed."""
        is_repeat = bool(paths) and paths <= self._repeated
        self._rest = min(max(2 * self._rest, SETTLED), LONGEST_REST) if is_repeat else 0
        self._repeated = self._repeated if is_repeat else paths
        self._first = self._last = math.inf
        self._taken_at, self._is_routine = now, True
