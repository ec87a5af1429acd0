"""Records when the connection to a sandbox's pod is lost and when it is back."""

import time
from collections.abc import Callable

from ..guest.protocol import Disconnected, Reconnected
from ..record import events
from ..record.writer import Recorder
from .init_client import InitClient


class OutageRecorder:
    def __init__(self, recorder: Recorder, init: InitClient) -> None:
        self._recorder, self._lost_at = recorder, 0.0
        self.on_change: Callable[[Disconnected | Reconnected], None] = lambda _: None
        init.subscribe(Disconnected, self._lost)
        init.subscribe(Reconnected, self._back)

    def _lost(self, notice: Disconnected) -> None:
        self._lost_at = time.time()
        self._recorder.event(
            events.ConnectionLost(msg="the connection to the pod is lost", reason=notice.reason)
        )
        self.on_change(notice)

    def _back(self, notice: Reconnected) -> None:
        duration = round((time.time() - self._lost_at) * 1000)
        self._recorder.event(
            events.ConnectionBack(msg="the connection to the pod is back", duration_ms=duration)
        )
        self.on_change(notice)
