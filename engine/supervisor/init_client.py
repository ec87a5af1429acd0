"""Talks to init for the supervisor, while the command runs."""

import asyncio
import socket
import time
from collections import OrderedDict, deque
from collections.abc import Callable
from contextlib import suppress

from ..guest.channel import Message, MessageChannel
from ..guest.network import BACKLOG
from ..model.cause import Cause
from ..util.errors import CrenelError

# How long a command has to tidy up before it is killed.
GRACE = 5
# Seconds spent on messages in one turn of the loop, so that a storm of them starves nothing else.
TURN = 0.002
# More messages than the channel holds, so reading this many reaches any that was sent already.
_AHEAD = 16384

type HostPort = tuple[str, int]
type RedirectEntry = tuple[HostPort | None, Cause | None]


class InitClient:
    def __init__(self, channel: MessageChannel) -> None:
        self.on_datagram: Callable[[HostPort], None] = lambda _: None
        self.handlers: dict[str, Callable[[Message], None]] = {}
        """Handles the reports of what the sandbox does, by their kind."""
        self.cause_of: Callable[[int | None], Cause | None] = lambda _: None
        self._channel = channel
        self._tickets: OrderedDict[str, RedirectEntry] = OrderedDict()
        self._next_turn: asyncio.Handle | None = None
        self._sockets: deque[asyncio.Future[socket.socket | None]] = deque()
        self._code: int | None = None
        self._failure = "the sandbox was killed from outside"
        self._ended = asyncio.Event()
        self._started = False

    def start(self) -> None:
        self._started = True
        asyncio.get_running_loop().add_reader(self._channel.socket, self._read)

    async def exit_code(self) -> int:
        await self._ended.wait()
        if self._code is None:
            raise CrenelError(self._failure)
        return self._code

    def original_destination(self, ticket: str) -> RedirectEntry:
        """Returns where the connection that arrived at this address was going, and who made it."""
        # Init announces a connection before it makes it.
        for _ in range(_AHEAD):
            if ticket in self._tickets or not self._read_one():
                break
        return self._tickets.pop(ticket, (None, None))

    def signal(self, name: str) -> None:
        if self._started:
            self._send("signal", name=name)

    def poll_tty_reader(self) -> None:
        """Asks init to report "reading" if the command waits for a line from its terminal."""
        if self._started:
            self._send("knock")

    def stop(self, first: str = "SIGTERM") -> None:
        self.signal(first)
        asyncio.get_running_loop().call_later(GRACE, self.signal, "SIGKILL")

    def fail_run(self, reason: str) -> None:
        """Ends the run as Crenel's own failure."""
        self._failure = reason
        self._end()

    def resize(self, rows: int, columns: int) -> None:
        """Resizes a terminal that only the relay can reach."""
        self._send("resize", size=(rows, columns))

    def wake_relay(self) -> None:
        """Makes the relay look at the terminal's mode and report a change, as any message does."""
        self._send("wake")

    def dial(self, port: int) -> asyncio.Future[socket.socket | None]:
        """Starts a connection to a server in the sandbox. The result is None if it is refused."""
        self._sockets.append(made := asyncio.get_running_loop().create_future())
        self._send("dial", port=port)
        return made

    def ask_for_work(self) -> bool:
        """Asks when the sandbox has worked, and returns whether init is there to answer."""
        if is_there := self._started and not self._ended.is_set():
            self._send("work")
        return is_there

    def _send(self, kind: str, **fields: object) -> None:
        with suppress(ConnectionError):  # Init has gone, as its reader will find.
            self._channel.send(kind, (), **fields)

    def _read(self) -> None:
        if self._next_turn:
            self._next_turn.cancel()
        self._next_turn = asyncio.get_running_loop().call_soon(self._read)
        deadline = time.monotonic() + TURN
        while self._read_one():
            if time.monotonic() > deadline:
                return
        self._next_turn.cancel()

    def _read_one(self) -> bool:
        if not self._started or self._ended.is_set() or not self._channel.ready():
            return False
        try:
            self._handle(self._channel.receive())
        except EOFError:
            self._end()
        return True

    def _handle(self, message: Message) -> None:
        dialled: HostPort | None = message.get("dialled") and tuple(message["dialled"])
        match message["kind"]:
            case "connect":
                self._tickets[message["ticket"]] = dialled, self.cause_of(message["parent"])
                if len(self._tickets) > 2 * BACKLOG:  # Those connections never came.
                    self._tickets.popitem(last=False)
            case "datagram" if dialled:
                self.on_datagram(dialled)
            case "failed":
                self.fail_run(message["error"])
            case "dial":
                made = socket.socket(fileno=message["fds"][0]) if message["fds"] else None
                if not (wanted := self._sockets.popleft()).cancelled():
                    wanted.set_result(made)
            case "exit":
                self._code = message["code"]
                self._end()
            case kind if kind in self.handlers:
                self.handlers[kind](message)
            case _:
                raise CrenelError(f"init sent an unknown message, {message['kind']}")

    def _end(self) -> None:
        asyncio.get_running_loop().remove_reader(self._channel.socket)
        self._ended.set()
