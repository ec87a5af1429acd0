"""Serves the calls that name another user or group, where the sandbox has only the user's own.

The kernel answers EINVAL for an id that a user namespace does not map. Outside the answer is EPERM,
which programs expect and often pass over.
"""

import errno
import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from . import syscalls
from .channel import MessageChannel
from .process_tree import ProcessTree
from .protocol import FileRefused
from .seccomp import UNCHANGED_ID, Call, OwnIds
from .tracee import Tracee

# For each call, the arguments that hold a user, and those that hold a group.
_CALLS: dict[str, tuple[tuple[int, ...], tuple[int, ...]]] = {
    **dict.fromkeys(("chown", "lchown", "fchown"), ((1,), (2,))),
    "fchownat": ((2,), (3,)),
    "setuid": ((0,), ()),
    "setreuid": ((0, 1), ()),
    "setresuid": ((0, 1, 2), ()),
    "setgid": ((), (0,)),
    "setregid": ((), (0, 1)),
    "setresgid": ((), (0, 1, 2)),
}


def own_ids() -> OwnIds:
    """Returns, by call and argument, the one id that is mapped. It is empty if others are too."""
    mapped = []
    with suppress(FileNotFoundError), open("/proc/self/uid_map", "rb") as mapping:
        mapped = mapping.read().split()[2:]
    if mapped != [b"1"]:
        return {}
    return {
        name: dict.fromkeys(_CALLS[name][0], os.getuid())
        | dict.fromkeys(_CALLS[name][1], os.getgid())
        for name in syscalls.present(_CALLS)
    }


class IdHandler:
    def __init__(self, channel: MessageChannel, processes: ProcessTree) -> None:
        self._channel, self._processes = channel, processes
        self._has_reported = False
        self._denied_thread = 0
        """The last to name another user. `cp -p` then tries the group alone, as in vain outside."""
        self.handlers: dict[int, Callable[[Call], int | None]] = {
            syscalls.number(name): partial(self._serve, name) for name in syscalls.present(_CALLS)
        }

    def _serve(self, name: str, call: Call) -> int | None:
        if os.readlink(f"/proc/{call.thread}/ns/user") != os.readlink("/proc/self/ns/user"):
            return None  # An inner namespace has ids of its own.
        if "chown" in name:
            if not os.path.lexists(located := _file_of(name, call)):
                return None
            user, group = (call.arguments[at] & UNCHANGED_ID for (at,) in _CALLS[name])
            if user not in (os.getuid(), UNCHANGED_ID):
                self._denied_thread = call.thread
            # The user's other groups all have one id here, which is not mapped.
            if not os.getuid() or (group in os.getgroups() and call.thread != self._denied_thread):
                self._report(call.thread, located)
        return errno.EPERM

    def _report(self, thread: int, located: str) -> None:
        """Reports the first change of owner that would have worked outside."""
        if not self._has_reported:
            self._has_reported = True
            path, parent = os.path.realpath(located), self._processes.owner(thread)
            self._channel.queue(FileRefused(operation="chown", path=path, parent=parent))


def _file_of(name: str, call: Call) -> str:
    tracee, (first, second, *_) = Tracee(call.thread), call.arguments
    if name == "fchown":
        return tracee.locate(first, "")
    if name == "fchownat":
        return tracee.locate(first, tracee.text(second))
    return tracee.locate(None, tracee.text(first))
