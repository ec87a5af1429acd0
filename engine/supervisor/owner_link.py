"""Talks to the command that asked for the run. `run_handle.py` is the other end."""

import asyncio
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any

from ..control.messages import AbandonStart, StartCommand
from ..guest.channel import MessageChannel
from ..process.spawn import StartProgress, expect
from ..util.errors import CrenelError

_GIVEN_UP = "the run was given up before its command began"


class OwnerLink:
    def __init__(self, channel: MessageChannel) -> None:
        self._channel, self.send = channel, channel.send_unless_gone
        self._awaited: asyncio.Task[None] | None = None
        self._given_up: str | None = None
        self.signal: int | None = None
        """The signal on which the owner gave up its wait for the zones."""

    @property
    def is_waiting(self) -> bool:
        """Whether the owner is kept waiting for the start, and so shows what it is told."""
        return self._awaited is not None

    def say(self, text: str) -> None:
        self.send(StartProgress(text=text))

    def give_up(self, reason: str = _GIVEN_UP) -> None:
        """Keeps the command from starting, if it has not yet."""
        self._given_up = self._given_up or reason
        if self._awaited:
            self._awaited.cancel()

    async def keep_waiting(self, work: Coroutine[Any, Any, None]) -> None:
        """Does the work. Raises `CrenelError` if the start is given up, or the owner leaves."""
        loop = asyncio.get_running_loop()
        self._awaited = asyncio.create_task(work)
        loop.add_reader(self._channel.socket, self.give_up)
        if self._given_up:
            self.give_up()
        try:
            await self._awaited
        except asyncio.CancelledError:
            with suppress(EOFError):
                if self._channel.ready() and isinstance(
                    said := self._channel.receive(), AbandonStart
                ):
                    self.signal = said.signal
            raise CrenelError(self._given_up) from None
        finally:
            self._awaited = None
            loop.remove_reader(self._channel.socket)

    async def wait_for_begin(self) -> bool:
        """Waits while the first client attaches. Returns whether the run is detached."""
        loop = asyncio.get_running_loop()
        arrived = asyncio.Event()
        loop.add_reader(self._channel.socket, arrived.set)
        await arrived.wait()
        loop.remove_reader(self._channel.socket)
        detached = expect(self._channel, StartCommand, _GIVEN_UP).detached
        if self._given_up:
            raise CrenelError(self._given_up)
        return detached

    def watch(self, on_left: Callable[[], None]) -> None:
        """Calls `on_left` if the owner ends without having detached."""
        loop = asyncio.get_running_loop()

        def read() -> None:
            loop.remove_reader(self._channel.socket)
            try:
                self._channel.receive()
            except EOFError:
                on_left()

        loop.add_reader(self._channel.socket, read)
