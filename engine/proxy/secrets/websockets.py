"""Puts secrets back in the place of their stand-ins, in a model's replies on a WebSocket."""

from ...llm.framing import Budget
from ...util.websocket import Fragment
from ..websocket import Messages
from .replies import EventRestorer
from .review import RunSecrets


class MessageRestorer:
    def __init__(self, secrets: RunSecrets) -> None:
        self._events = EventRestorer(stand_ins := secrets.stand_ins)
        self._messages = Messages(Budget(), lambda: stand_ins.in_text, True)

    def feed(self, data: bytes) -> bytes:
        return b"".join(map(self._restored, self._messages.feed(data)))

    def end(self) -> bytes:
        return self._events.end()

    def _restored(self, item: Fragment | bytes) -> bytes:
        if isinstance(item, bytes):
            return self._events.feed(b"", lambda _: item)
        return self._events.feed(item.payload, lambda new: self._messages.write(item, new))
