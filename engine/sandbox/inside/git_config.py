"""Hands the supervisor the rename by which git replaces its config, which a mount would refuse.

This is a convenience, not a guard: the supervisor reads and judges the file for itself.
"""

import os
from collections import deque
from contextlib import suppress

from . import kernel
from .caller import Caller, resolve
from .channel import Channel, Message
from .seccomp import Call

# What the C libraries make of rename(3), and which of its arguments is the new name.
CALL, _NEW_NAME = kernel.for_machine(("rename", 1), ("renameat", 3))
# Git's lock lets one writer of a file wait at a time. Any beyond these meet the mount.
_WAITING_LIMIT = 16


class GitConfig:
    def __init__(self, channel: Channel, configs: list[str]) -> None:
        self._channel = channel
        self._configs = frozenset(configs)
        self._names = frozenset(map(os.path.basename, configs))
        self._number = kernel.number(CALL)
        self._waiting: deque[Call] = deque()

    def takes(self, call: Call) -> bool:
        """Whether the call is now the supervisor's to answer."""
        if call.number == self._number and len(self._waiting) < _WAITING_LIMIT:
            with suppress(OSError, OverflowError):
                if config := self._replaced(call):
                    self._channel.send("git_config", path=config)
                    self._waiting.append(call)
                    return True
        return False

    def answer(self, order: Message) -> None:
        with suppress(OSError):  # The thread has gone.
            self._waiting.popleft().reply(order["error"])

    def _replaced(self, call: Call) -> str | None:
        caller = Caller(call.thread)
        new = caller.text(call.arguments[_NEW_NAME])
        if os.path.basename(new) not in self._names:
            return None
        if caller.text(call.arguments[_NEW_NAME // 2]) != f"{new}.lock":
            return None
        config = resolve(caller.locate(None, new))
        return config if config in self._configs else None
