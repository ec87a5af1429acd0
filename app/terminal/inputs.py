"""Passes stdin and the keyboard to a run's command as fast as it reads, and acts on hotkeys."""

import os
import select
import socket
import time
from collections.abc import Container
from contextlib import suppress

from ...engine.control import client
from ...engine.control.messages import SendInput
from ...engine.guest.protocol import PollReader
from . import keys
from .job import Job, is_free
from .screen import Screen

READ_SIZE = 1 << 18

# How often to look whether the terminal has come back from the shell, or from a pager.
TERMINAL_POLL = 0.2

_END_OF_FILE = b"\x04"


class InputForwarder:
    def __init__(self, run_id: str, fd: int, *, keys: bool, then_close: bool = False) -> None:
        self.fd = fd
        self.socket: socket.socket | None = client.open_request(
            run_id, SendInput(keys=keys, then_close=then_close)
        )
        self.socket.setblocking(False)
        self.unsent = b""

    @property
    def wants_input(self) -> bool:
        return bool(self.socket) and not self.unsent

    def read(self) -> bytes | None:
        """Returns the input that is ready: empty at its end, None if another reader took it."""
        with suppress(OSError):  # A closed terminal, or no stdin at all.
            return os.read(self.fd, READ_SIZE) if select.select([self.fd], [], [], 0)[0] else None
        return b""

    def send(self, data: bytes = b"") -> None:
        self.unsent += data
        try:
            if self.socket and self.unsent:
                self.unsent = self.unsent[self.socket.send(self.unsent) :]
        except BlockingIOError:
            pass
        except ConnectionError:
            self.close()

    def close(self) -> None:
        if self.socket:
            self.socket.close()
        self.socket, self.unsent = None, b""


class Inputs:
    def __init__(self, run_id: str, screen: Screen | None, job: Job, *, owner: bool) -> None:
        """Opens the input connections. The end of an `owner`'s stdin closes the command's too."""
        self._run_id, self._screen, self._job = run_id, screen, job
        self._keys = screen and InputForwarder(run_id, screen.keyboard, keys=True)
        typed = self._keys and self._keys.fd == 0
        self._stdin = None if typed else InputForwarder(run_id, 0, keys=False, then_close=owner)
        self._forwarders = [source for source in (self._keys, self._stdin) if source]
        self._polled_at = 0.0
        self.detached = False

    @property
    def piping(self) -> bool:
        return bool(self._stdin and self._stdin.socket)

    def awaited(self) -> tuple[list[int], list[socket.socket], float | None]:
        """Returns the arguments of a `select`: what to read, what to write, and the time-out."""
        covered = self._screen and self._screen.dashboard_exit
        ready = [source for source in self._forwarders if source.wants_input and not covered]
        readers = [source.fd for source in ready if self._may_read(source)]
        writers = [source.socket for source in self._forwarders if source.socket and source.unsent]
        paused = len(readers) < len(ready) or self._job.lacks_keyboard
        return readers, writers, TERMINAL_POLL if paused else None

    def serve(self, readable: Container[object], writable: Container[object]) -> None:
        for source in self._forwarders:
            if source.socket in writable:
                source.send()
            elif source.fd not in readable or not self._may_read(source):
                continue
            elif source.fd == 0 or self._is_raw_keyboard(source):
                self._read(source)
            else:  # Stdin is read ahead, but a line on /dev/tty stays until the command wants it.
                self._polled_at = time.monotonic()
                self._job.tell(PollReader())

    def give_line(self) -> None:
        if self._keys and is_free(self._keys.fd):
            self._read(self._keys)

    def _is_raw_keyboard(self, source: InputForwarder) -> bool:
        return source is self._keys and bool(self._screen and self._screen.has_keyboard)

    def _may_read(self, source: InputForwarder) -> bool:
        waiting = source is self._keys and time.monotonic() < self._polled_at + TERMINAL_POLL
        return self._is_raw_keyboard(source) or (is_free(source.fd) and not waiting)

    def _read(self, source: InputForwarder) -> None:
        if (data := source.read()) is None:
            return
        key = None
        if data and self._is_raw_keyboard(source):
            data, key = keys.split(data)
            self._job.typed(data)
        elif self._screen and source is self._keys and os.isatty(source.fd):
            self._screen.expect_echo(data)
            data += _END_OF_FILE * (not data.endswith(b"\n"))
        elif not data:
            source.close()
        source.send(data)
        self.detached |= key == keys.DETACH
        if self._screen and key == keys.DASHBOARD:
            self._screen.open_dashboard(self._run_id)
