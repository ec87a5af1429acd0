"""Reads a message channel on the event loop, in slices, so that a flood starves nothing else."""

import asyncio
import time
from collections.abc import Callable

from ..guest.channel import Message, MessageChannel

# Seconds spent on messages in one turn of the loop.
TURN = 0.002
# More messages than the channel holds, so reading this many reaches any that was sent already.
_AHEAD = 16384


class ChannelReader:
    def __init__(
        self, channel: MessageChannel, handle: Callable[[Message], None], lost: Callable[[], None]
    ) -> None:
        self._channel, self._handle, self._lost = channel, handle, lost
        self._next_turn: asyncio.Handle | None = None
        self.started = False
        self.stopped = asyncio.Event()

    def start(self) -> None:
        self.started = True
        loop = asyncio.get_running_loop()
        loop.add_reader(self._channel.socket, self._read)
        self._channel.socket.setblocking(True)  # The loop has turned that off.
        self._next_turn = loop.call_soon(self._read)  # For what the channel has read ahead.

    def stop(self) -> None:
        asyncio.get_running_loop().remove_reader(self._channel.socket)
        self.stopped.set()

    def read_one(self) -> bool:
        """Handles the next message if it has come, and returns whether it had."""
        if not self.started or self.stopped.is_set() or not self._channel.ready():
            return False
        try:
            self._handle(self._channel.receive())
        except EOFError:
            self._lost()
        return True

    def read_all_sent(self, until: Callable[[], bool] = lambda: False) -> None:
        """Handles the messages that have been sent already, or as many as make `until` true."""
        for _ in range(_AHEAD):
            if until() or not self.read_one():
                return

    def _read(self) -> None:
        if self._next_turn:
            self._next_turn.cancel()
        self._next_turn = asyncio.get_running_loop().call_soon(self._read)
        deadline = time.monotonic() + TURN
        while self.read_one():
            if time.monotonic() > deadline:
                return
        self._next_turn.cancel()
