"""Serves the calls that open, make, move or remove a file, and reports those that are refused.

The mounts do the refusing. Init adds to them only by turning down a path that an `fs deny` rule
names, which matters for a file that was not there to be covered when the run began.
"""

import errno
import os
import re
from collections.abc import Callable
from functools import partial

from . import syscalls
from .channel import MessageChannel
from .process_tree import ProcessTree
from .protocol import FileRefused, Tracing
from .seccomp import OPENS, WRITING, Call
from .tracee import Tracee, resolve

type PathArguments = tuple[tuple[int | None, int], ...]
"""For each path that a call takes, the arguments that hold its starting folder and its text."""

_PLAIN, _AT = ((None, 0),), ((0, 1),)
CALLS: dict[str, tuple[str, PathArguments]] = {
    "open": ("open", _PLAIN),
    "openat": ("open", _AT),
    "creat": ("create", _PLAIN),
    "mkdir": ("mkdir", _PLAIN),
    "mkdirat": ("mkdir", _AT),
    "unlink": ("delete", _PLAIN),
    "unlinkat": ("delete", _AT),
    "rmdir": ("delete", _PLAIN),
    "rename": ("rename", ((None, 0), (None, 1))),
    "renameat": ("rename", ((0, 1), (2, 3))),
    "renameat2": ("rename", ((0, 1), (2, 3))),
}
# Python tries to keep bytecode beside every module that it loads, and carries on without.
_ROUTINE = re.compile(r"^/(?:dev|proc|sys)/|/__pycache__(?:/|$)")
# Refusals that init remembers having reported, so that a loop of them sends one message.
_REMEMBERED = 4096


class FileHandler:
    def __init__(self, channel: MessageChannel, processes: ProcessTree, tracing: Tracing) -> None:
        self._channel = channel
        self._processes = processes
        self._denied = [re.compile(expression) for expression in tracing.denied_paths]
        inner_first = sorted(tracing.mounts, reverse=True)
        self._mounts = [(f"{target}/", f"{source}/") for target, source in inner_first]
        self._moved = tuple(target for target, source in self._mounts if target != source)
        self._reported: set[tuple[str, bool]] = set()
        self.handlers: dict[int, Callable[[Call], int | None]] = {
            syscalls.number(name): partial(self._serve, name) for name in syscalls.present(CALLS)
        }

    def _serve(self, name: str, call: Call) -> int | None:
        operation, named = CALLS[name]
        if operation == "open":
            flags = call.arguments[OPENS[name]]
            operation = "create" if flags & os.O_CREAT else "write" if flags & WRITING else "read"
        tracee = Tracee(call.thread)
        for folder, text in named:
            start = None if folder is None else call.arguments[folder]
            located = tracee.locate(start, tracee.text(call.arguments[text]))
            if error := self._check_path(call.thread, operation, located):
                return error
        return None

    def _check_path(self, thread: int, operation: str, located: str) -> int | None:
        follow = operation not in ("delete", "rename")
        existing, missing = _nearest(located.rstrip("/"), follow)
        path = os.path.join(existing, *missing)
        exists = os.path.lexists(path) if not follow else not missing
        if not exists and operation in ("read", "write", "delete") and os.access(existing, os.X_OK):
            return None
        if (rule := self._rule_against(path)) is not None:
            self._report(thread, FileRefused(operation=operation, path=path, rule=rule))
            return errno.EACCES
        if operation == "read" or (operation == "mkdir" and exists):
            return None
        if os.statvfs(existing).f_flag & os.ST_RDONLY:
            self._report(thread, FileRefused(operation=operation, path=path, read_only=True))
        elif len(missing) > 1 and operation == "create" and not self._mount_of(f"{path}/"):
            self._report(thread, FileRefused(operation=operation, path=path))
        return None

    def _rule_against(self, path: str) -> int | None:
        names = [path := f"{path}/"]
        if path.startswith(self._moved) and (mount := self._mount_of(path)):
            names.append(mount[1] + path.removeprefix(mount[0]))
        for index, denied in enumerate(self._denied):
            if any(map(denied.match, names)):
                return index
        return None

    def _mount_of(self, path: str) -> tuple[str, str] | None:
        return next((mount for mount in self._mounts if path.startswith(mount[0])), None)

    def _report(self, thread: int, refusal: FileRefused) -> None:
        key = (refusal.path, refusal.operation == "read")
        if key in self._reported or (refusal.rule is None and _ROUTINE.search(refusal.path)):
            return
        if len(self._reported) >= _REMEMBERED:
            self._reported.clear()
        self._reported.add(key)
        refusal.parent = self._processes.owner(thread)
        self._channel.queue(refusal)


def _nearest(located: str, follow: bool) -> tuple[str, list[str]]:
    """Returns as much of a path as can be resolved, and the names that remain."""
    missing: list[str] = []
    while True:
        if follow or missing:
            try:
                return resolve(located), missing
            except (FileNotFoundError, PermissionError):
                pass
        located, name = os.path.split(located)
        missing.insert(0, name)
