"""Follows the input that a client adds to a running reply on a Responses API WebSocket.

The server answers it in a further reply, which no request asks for, and bills that too.
"""

from .decoder import TooLarge
from .messages import Json, member, string
from .openai_responses import OpenAiResponses

# Messages that wait for the reply which takes them up, and their characters.
QUEUE_LIMIT = 64
SIZE_LIMIT = 32 << 20


class Steering:
    def __init__(self) -> None:
        self._queued: list[tuple[str, list[Json], int]] = []
        """The id of the steered reply, the input, and its size."""

    def sent(self, event: Json) -> Json:
        """Notes a client's event. Returns it, with any queued input that it takes up."""
        if event.get("type") != "response.steer":
            return self._with_queued(event)
        items = OpenAiResponses.history(event)
        self._queued.append((string(event, "previous_response_id"), items, len(str(items))))
        if len(self._queued) > QUEUE_LIMIT or sum(each[2] for each in self._queued) > SIZE_LIMIT:
            raise TooLarge("too much steering input waits on one WebSocket")
        return {}

    def received(self, event: Json, awaited: bool) -> Json | None:
        """Notes a server's event. If it begins a reply that is not awaited, returns its request."""
        if event.get("type") == "response.steer.failed":
            steer = member(event, "steer")
            failed = (string(steer, "previous_response_id"), OpenAiResponses.history(steer))
            self._queued = [each for each in self._queued if each[:2] != failed]
        if awaited or event.get("type") != "response.created":
            return None
        inherited = member(event, "response")
        request = {name: inherited.get(name) for name in ("model", "previous_response_id")}
        lane = event.get("stream_id")
        return self._with_queued(request | {"type": "response.create", "stream_id": lane})

    def _with_queued(self, request: Json) -> Json:
        parent = request.get("previous_response_id")
        if not (items := [item for id, input, _ in self._queued if id == parent for item in input]):
            return request
        self._queued = [each for each in self._queued if each[0] != parent]
        return request | {"input": items + OpenAiResponses.history(request)}
