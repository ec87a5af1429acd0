"""Reports a program, or a script's interpreter, that a process tries to run and cannot find."""

import os
import re
from contextlib import suppress

from .channel import MessageChannel
from .process_tree import ProcessTree
from .protocol import ProgramMissing

# The kernel's BINPRM_BUF_SIZE.
_FIRST_LINE = 256
_INTERPRETER = re.compile(rb"#![ \t]*(/[^\s\0]+)")
# Each path is looked at once, since a search of PATH misses the same ones again and again.
_REMEMBERED = 4096


class MissingPrograms:
    def __init__(self, channel: MessageChannel, processes: ProcessTree) -> None:
        self._channel, self._processes = channel, processes
        self._seen: set[str] = set()

    def check_program(self, thread: int, path: str, located: str) -> None:
        """Reports where a path leads, if nothing is there. `located` is init's way to it."""
        if self._is_new(path) and not os.path.exists(located):
            is_plain = path.startswith("/") and not os.path.islink(located)
            missing = os.path.normpath(path) if is_plain else os.path.realpath(located)
            self._channel.queue(ProgramMissing(path=missing, parent=self._processes.owner(thread)))

    def check_interpreter(self, thread: int, program: str) -> None:
        if self._is_new(program):
            with suppress(OSError), open(os.open(program, os.O_NONBLOCK), "rb", 0) as file:
                if named := _INTERPRETER.match(file.read(_FIRST_LINE) or b""):
                    self.check_program(thread, path := os.fsdecode(named[1]), path)

    def _is_new(self, path: str) -> bool:
        if is_new := path not in self._seen and len(self._seen) < _REMEMBERED:
            self._seen.add(path)
        return is_new
