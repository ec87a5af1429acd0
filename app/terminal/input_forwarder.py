"""Passes stdin, or the keyboard, to a run's command, as fast as it reads."""

import os
import select
import socket
import termios
from contextlib import suppress

from ...engine.control import client
from ...engine.control.messages import SendInput
from ...engine.guest.line_mode import in_line_mode

READ_SIZE = 1 << 18


def in_foreground(fd: int) -> bool:
    """Returns whether this job is in the foreground. Reading from the background would stop it."""
    try:
        return os.tcgetpgrp(fd) == os.getpgrp()
    except OSError:
        return True


def is_free(fd: int) -> bool:
    """Returns whether `fd` may be read: not in the background, nor while a pager or a password
    prompt of the same pipeline takes keys."""
    with suppress(OSError, termios.error):  # Not this job's terminal, or not any more.
        return os.tcgetpgrp(fd) == os.getpgrp() and in_line_mode(fd)
    return True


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
