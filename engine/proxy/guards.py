"""Defines how a part of Crenel holds a request, or a WebSocket message, until it has decided."""

from abc import ABC, abstractmethod
from collections.abc import Callable

from ..record.schema import DecisionTrace
from .http.mitm_adapter import http
from .origin import Refusal
from .request_log import TrackedRequest


class Check(ABC):
    """Decides on one request, and on each message of the WebSocket that it may open."""

    @abstractmethod
    async def decide(self, message: bytes | None) -> None:
        """Returns to let a message go on. Any exception denies; `RefusalReply` also answers.

        It runs once the destination is allowed, and before anything goes there. `message` is the
        whole body without its content coding, which is empty if there is none; None if it is too
        large or cannot be decoded; and after an upgrade, each WebSocket message in turn. To put a
        question, await `TrackedRequest.decide_topic`.
        """

    def rewritten(self, message: bytes) -> None:  # noqa: B027
        """Is shown a message that it let go on, if secrets were then masked. It may still deny."""


type Guard = Callable[[TrackedRequest, http.Request], Check | None]
"""Is called for every request, so it must be quick to return None. It may raise `Refusal`."""


class RefusalReply(Refusal):
    """Denies a message, and answers the client in the server's place.

    On a WebSocket the body goes to the client as a text message, and the connection stays open.
    """

    def __init__(
        self,
        trace: DecisionTrace,
        status: int,
        body: bytes,
        headers: tuple[tuple[bytes, bytes], ...] = ((b"Content-Type", b"application/json"),),
    ) -> None:
        """`trace` is that of the denial, which `decide_topic` has recorded."""
        super().__init__("reply", trace.get("reason", ""), trace)
        self.status, self.body, self.headers = status, body, headers
