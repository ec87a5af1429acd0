"""Records when the connection to a sandbox's pod is lost and when it is back."""

from collections.abc import Callable

from ..guest.channel import Message, MessageChannel
from ..guest.protocol import CONNECTION_BACK, CONNECTION_LOST, Disconnected, Reconnected
from ..record import events
from ..record.writer import Recorder
from .channel_reader import ChannelReader


class OutageRecorder:
    """Lasts longer than the command, since the last changes come back after its end."""

    def __init__(self, recorder: Recorder, notices: MessageChannel | None) -> None:
        self._recorder = recorder
        self._reader = notices and ChannelReader(notices, self._record, self.close)
        self.on_change: list[Callable[[Disconnected | Reconnected], None]] = []

    def start(self) -> None:
        if self._reader:
            self._reader.start()

    def close(self) -> None:
        if self._reader:
            self._reader.stop()

    def _record(self, notice: Message) -> None:
        if isinstance(notice, Disconnected):
            self._recorder.event(events.ConnectionLost(msg=CONNECTION_LOST, reason=notice.reason))
        elif isinstance(notice, Reconnected):
            duration = round(notice.seconds * 1000)
            self._recorder.event(events.ConnectionBack(msg=CONNECTION_BACK, duration_ms=duration))
        else:
            return
        for listener in self.on_change:
            listener(notice)
