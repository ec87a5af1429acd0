"""Waits, in the command that asked for a run, while the zones of a failed start stop."""

import os
import time
from collections.abc import Callable

from ...control import client
from ...control.messages import KillSlowZones
from ...util.errors import CrenelError
from .life_cycle import SLOW_STOP

_POLL = 0.02
# Seconds for the supervisor to begin the stop, from which it counts a zone as slow.
_HEAD_START = 0.5


def wait_for_stop(supervisor: int, run_id: str, say: Callable[[str], None]) -> None:
    """Returns once the supervisor has exited. No terminal is attached yet to do as much."""
    notice_at: float | None = time.monotonic() + _HEAD_START + SLOW_STOP
    while not os.waitpid(supervisor, os.WNOHANG)[0]:
        try:
            if notice_at and time.monotonic() >= notice_at:
                notice_at = None
                say("the run did not start. Waiting for its zones to stop; Ctrl-C kills them")
            time.sleep(_POLL)
        except KeyboardInterrupt as interrupt:
            try:
                client.call(run_id, KillSlowZones())
            except CrenelError:
                raise interrupt from None
