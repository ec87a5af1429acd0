"""Talks to init for the supervisor, while the command runs."""

import asyncio
import socket
from collections import OrderedDict, deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from ..guest import protocol
from ..guest.channel import Failed, Message, MessageChannel
from ..guest.network import BACKLOG
from ..model.cause import Cause
from ..process.spawn import unexpected
from ..util.errors import CrenelError
from .channel_reader import ChannelReader

# How long a command has to tidy up before it is killed.
GRACE = 5
_ENDING_SIGNALS = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGKILL")

type HostPort = tuple[str, int]
type RedirectEntry = tuple[HostPort | None, Cause | None]


class InitClient:
    def __init__(self, channel: MessageChannel) -> None:
        self.cause_of: Callable[[int | None], Cause | None] = lambda _: None
        self.start_is_over = asyncio.Event()
        """Is set once a zone is ready, or has ended."""
        self.loopback_only: set[int] = set()
        """The ports at which another zone's latest connection found a server on loopback only."""
        self._send = channel.send_unless_gone
        self._reader = ChannelReader(channel, self._handle, self._end)
        self._handlers: dict[type[Message], Callable[[Any], None]] = {}
        self._redirects: OrderedDict[str, RedirectEntry] = OrderedDict()
        self._sockets: deque[tuple[protocol.Dial, asyncio.Future[socket.socket | None]]] = deque()
        self._code: int | None = None
        self._failure = "the sandbox was killed from outside"

    def subscribe[M: Message](self, report: type[M], handler: Callable[[M], None]) -> None:
        self._handlers[report] = handler

    def start(self) -> None:
        self._reader.start()

    async def exit_code(self) -> int:
        await self._reader.stopped.wait()
        if self._code is None:
            raise CrenelError(self._failure)
        return self._code

    def original_destination(self, address: str) -> RedirectEntry:
        """Returns where the connection that arrived at this address was going, and who made it."""
        # Init announces a connection before it makes it.
        self._reader.read_all_sent(until=lambda: address in self._redirects)
        return self._redirects.pop(address, (None, None))

    @property
    def has_started(self) -> bool:
        return self._reader.started

    @property
    def is_running(self) -> bool:
        return self._reader.started and not self._reader.stopped.is_set()

    def tell(self, request: Message) -> bool:
        """Sends a request if the command is running, and returns whether it is."""
        if isinstance(request, protocol.SendSignal) and request.name in _ENDING_SIGNALS:
            self.note_interrupt()
        if is_running := self.is_running:
            self._send(request)
        return is_running

    def note_interrupt(self) -> None:
        """Keeps a relay from waiting for a lost connection, even once the command has ended."""
        if self._reader.started:
            with suppress(OSError):  # A back end may have closed the channel since.
                self._send(protocol.Interrupted())

    def stop(self, first: str = "SIGTERM", grace: float = GRACE) -> None:
        self.tell(protocol.SendSignal(name=first))
        asyncio.get_running_loop().call_later(grace, self.tell, protocol.SendSignal(name="SIGKILL"))

    def fail_run(self, reason: str) -> None:
        """Ends the run as Crenel's own failure."""
        self._failure = reason
        self._end()

    def dial(self, port: int, *, for_zone: bool = False) -> asyncio.Future[socket.socket | None]:
        """Starts a connection to a server in the sandbox. The result is None if it is refused."""
        made: asyncio.Future[socket.socket | None] = asyncio.get_running_loop().create_future()
        if self.tell(request := protocol.Dial(port=port, for_zone=for_zone)):
            self._sockets.append((request, made))
        else:
            made.set_result(None)
        return made

    def _end(self) -> None:
        self._reader.stop()
        self.start_is_over.set()
        while self._sockets:
            if not (wanted := self._sockets.popleft()[1]).cancelled():
                wanted.set_result(None)

    def _handle(self, report: Message) -> None:
        match report:
            case protocol.Redirected():
                dialled = (report.host, report.port) if report.host else None
                self._redirects[report.address] = dialled, self.cause_of(report.parent)
                if len(self._redirects) > 2 * BACKLOG:  # Those connections never came.
                    self._redirects.popitem(last=False)
            case Failed():
                self.fail_run(report.error)
            case protocol.Dialled():
                made = socket.socket(fileno=report.fds[0]) if report.fds else None
                request, wanted = self._sockets.popleft()
                if request.for_zone and made:
                    ports = self.loopback_only
                    (ports.add if report.on_loopback else ports.discard)(request.port)
                if not wanted.cancelled():
                    wanted.set_result(made)
            case protocol.Exited():
                self._code = report.code
                self._end()
            case _:
                self._handlers.get(type(report), unexpected)(report)
