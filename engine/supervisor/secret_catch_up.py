"""Lets a request wait until the monitor has named every file of secrets written before it."""

import asyncio
import os
import select
from collections.abc import Awaitable, Callable, Generator
from typing import Any

from ..guest.channel import MessageChannel
from ..workspace.messages import ReportSecretFiles


class SecretCatchUp:
    """Asks the monitor only if it has news, and has at most one question out at a time."""

    def __init__(self, channel: MessageChannel, news: list[int], *, always: bool) -> None:
        """Takes the descriptors that come with `FirstCheckpointTaken`.

        With `always` it asks in any case, since they tell nothing of writes on another machine.
        """
        self._channel, self._news, self._always = channel, news, always
        self._poll = select.poll()
        # They are checked in this order, which is the one in which news passes through them.
        for fd in news:
            self._poll.register(fd, select.POLLIN)
        self._asked: asyncio.Future[None] | None = None
        self._next: asyncio.Future[None] | None = None

    def wait(self) -> Awaitable[None] | None:
        """Returns what to wait for, or None if the monitor has nothing to tell."""
        if self._news and self._always:
            return _WhenAwaited(self._answer)
        has_news = self._news and (self._poll.poll(0) or self._channel.ready())
        return self._answer() if has_news else None

    def answered(self) -> None:
        if self._asked:
            self._asked.set_result(None)
        self._asked = None
        self._ask()

    def close(self) -> None:
        """Closes the descriptors. The last to close an inotify waits for the kernel."""
        while self._news:
            os.close(self._news.pop())

    def _answer(self) -> Awaitable[None]:
        # An answer that is under way may be older than the caller's file.
        self._next = answer = self._next or asyncio.get_running_loop().create_future()
        self._ask()
        return asyncio.shield(answer)

    def _ask(self) -> None:
        if self._next and not self._asked and self._news:
            self._asked, self._next = self._next, None
            self._channel.send_unless_gone(ReportSecretFiles())


class _WhenAwaited:
    """Puts off a question that takes a round trip, since some callers only look for news."""

    def __init__(self, ask: Callable[[], Awaitable[None]]) -> None:
        self._ask = ask

    def __await__(self) -> Generator[Any, None, None]:
        return self._ask().__await__()
