"""Decides when a command has begun to wait for a person at its terminal, and when it goes on."""

import asyncio
import time
from collections import deque
from collections.abc import Callable

from ...guest.protocol import ProbePrompt, PromptProbed
from ...util.text import without_sequences
from ..init_client import InitClient
from .evidence import SignOfWork

# Seconds without a sign of work after which the command waits. An agent that has not yet called its
# model gets longer, since it may be about to send the task that it was started with.
SETTLE, FIRST_SETTLE = 1.5, 4.0
# Seconds for which anything but a model call must last, to end the wait.
RESUME = 1.0
# Seconds between two looks, and between two when nothing has happened for `LIVELY` seconds.
TICK, SLOW_TICK, LIVELY = 0.5, 2.0, 10.0
# The share of its time for which a busy job wants a core. One that only draws a spinner wants less.
BUSY_SHARE = 0.5
# Seconds after which an agent that has no work by any other sign waits, however busy it is.
BUSY_AT_MOST = 20.0
# How many of the latest pieces of output are kept, and how much of each.
FRAMES, FRAME_BYTES = 64, 4096


class PromptWatch:
    """Looks only while the answer can change, so a command that waits costs nothing."""

    def __init__(
        self, init: InitClient, evidence: Callable[[], SignOfWork], on_change: Callable[[], None]
    ) -> None:
        self.is_waiting = False
        self.is_agent = False
        """Whether the command is known to be an agent, whose prompt may be animated."""
        self.has_talked = False
        self._init, self._evidence, self._on_change = init, evidence, on_change
        self._timer: asyncio.TimerHandle | None = None
        self._is_probing = False
        self._printed_at = 0.0
        self._frames = deque[tuple[float, bytes]](maxlen=FRAMES)
        self._stirred_at = self._worked_at = time.monotonic()
        self._contrary_since: float | None = None
        self._sample: tuple[float, float] | None = None
        init.subscribe(PromptProbed, self._probed)

    def stir(self) -> None:
        """Notes a key or a process, after which the command may go on, or come to rest."""
        self._stirred_at = time.monotonic()
        self._look_later()

    def start_over(self) -> None:
        """Takes the command to be at work, as it is when a request of its has been answered."""
        self.is_waiting, self._contrary_since = False, None
        self.stir()

    def note_output(self, data: bytes) -> None:
        self._printed_at = time.monotonic()
        self._frames.append((self._printed_at, data[:FRAME_BYTES]))

    def is_drawing(self) -> bool:
        """Returns whether text has just been drawn, as a clock is. A mark that blinks is none."""
        since = time.monotonic() - SETTLE
        frames = (data.decode(errors="ignore") for at, data in self._frames if at > since)
        return any(letter.isalnum() for frame in frames for letter in without_sequences(frame))

    def look(self) -> None:
        """Weighs the evidence at once, as after each event of a model call."""
        self._stirred_at = time.monotonic()
        self._look()

    def _look(self) -> None:
        evidence = self._evidence()
        if evidence != "none":
            self._worked_at, self._sample = time.monotonic(), None
            self._observe(False, at_once=evidence == "model")
        elif not self._is_probing:
            self._is_probing = self._init.tell(ProbePrompt())

    def _probed(self, probe: PromptProbed) -> None:
        self._is_probing = False
        now, earlier = time.monotonic(), self._sample
        if self._evidence() != "none":
            self._look()
        elif earlier and now - earlier[0] < TICK / 2:  # Too soon to measure anything.
            self._look_later()
        else:
            self._judge(probe, now, earlier)

    def _judge(self, probe: PromptProbed, now: float, earlier: tuple[float, float] | None) -> None:
        self._sample = (now, probe.runnable) if probe.is_listening else None
        if not probe.is_listening:
            self._worked_at = now
        is_busy = bool(earlier and probe.runnable - earlier[1] > BUSY_SHARE * (now - earlier[0]))
        if self.has_talked:
            is_busy &= now - self._worked_at < BUSY_AT_MOST
        elif not self.is_agent:
            is_busy |= now - self._printed_at < TICK
        # Typing at a prompt makes it draw, and is no work.
        self._observe(probe.is_listening and (self.is_waiting or not is_busy))

    def _observe(self, is_idle: bool, *, at_once: bool = False) -> None:
        now = time.monotonic()
        if is_idle == self.is_waiting:
            self._contrary_since = None
        else:
            self._contrary_since = self._contrary_since or now
            settle = FIRST_SETTLE if self.is_agent and not self.has_talked else SETTLE
            if at_once or now - self._contrary_since >= (settle if is_idle else RESUME):
                self.is_waiting, self._contrary_since = is_idle, None
                self._on_change()
        if not self.is_waiting or self._is_lively(now):
            self._look_later()

    def _is_lively(self, now: float) -> bool:
        return bool(self._contrary_since) or now - self._stirred_at < LIVELY

    def _look_later(self) -> None:
        def tick() -> None:
            self._timer = None
            self._look()

        if not self._timer:
            delay = TICK if self._is_lively(time.monotonic()) else SLOW_TICK
            self._timer = asyncio.get_running_loop().call_later(delay, tick)
