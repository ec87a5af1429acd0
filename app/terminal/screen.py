"""The user's terminal while a command has it, and while the dashboard is open over it."""

import os
import select
import subprocess
import termios
import tty
from collections import deque
from contextlib import suppress

from ...engine.itself import CRENEL
from .modes import Modes

# Output kept while the dashboard is open. Older output is in the record only.
HELD_LIMIT = 1 << 22


def write_all(fd: int, data: bytes) -> None:
    """Also where another program has left the descriptor non-blocking."""
    while data:
        try:
            data = data[os.write(fd, data) :]
        except BlockingIOError:
            select.select([], [fd], [])


class Screen:
    def __init__(self) -> None:
        self.modes = Modes()
        self._cooked = termios.tcgetattr(0)
        self._dashboard: subprocess.Popen[bytes] | None = None
        self._dashboard_exit: int | None = None
        self._held: deque[bytes] = deque()
        self._held_size = 0
        self._aside = b""
        self._at_line_start = True
        tty.setraw(0, termios.TCSANOW)

    @property
    def dashboard_exit(self) -> int | None:
        """While the dashboard is open: a descriptor that is readable once it has closed."""
        return self._dashboard_exit

    def show(self, output: bytes) -> None:
        if self._dashboard:
            self._hold(output)
            return
        self.modes.feed(output)
        self._at_line_start = output.endswith(b"\n")
        write_all(1, output)
        self.interject(b"")

    def interject(self, signals: bytes, line: str | None = None) -> None:
        """Crenel's own bytes, which never go into the middle of the command's sequences."""
        if self._dashboard:
            return
        self._aside += signals
        if line and not self.modes.full_screen:
            self._aside += b"\r\n" * (not self._at_line_start) + line.encode() + b"\r\n"
            self._at_line_start = True
        if not self.modes.mid_sequence:
            write_all(1, self._aside)
            self._aside = b""

    def open_dashboard(self, run_id: str) -> None:
        """In a process of its own, so that the run's output is read whatever it does."""
        self._give_back()
        self._dashboard_exit, alive = os.pipe()
        command = [*CRENEL, run_id]
        self._dashboard = subprocess.Popen(command, pass_fds=[alive], stderr=1)
        os.close(alive)

    def resume(self) -> None:
        """Waits for the dashboard to close, and gives the terminal to the command again."""
        if not self._dashboard or self._dashboard_exit is None:
            return
        self._dashboard.wait()
        os.close(self._dashboard_exit)
        self._dashboard = self._dashboard_exit = None
        tty.setraw(0, termios.TCSANOW)
        write_all(1, self.modes.redo())
        while self._held:
            self.show(self._held.popleft())
        self._held_size = 0

    def close(self) -> None:
        with suppress(OSError, termios.error):  # The terminal may be gone.
            self.resume()
            self._give_back()
            if not self._at_line_start and not self.modes.full_screen:
                write_all(1, b"\n")

    def _give_back(self) -> None:
        write_all(1, self.modes.undo())
        termios.tcsetattr(0, termios.TCSADRAIN, self._cooked)

    def _hold(self, output: bytes) -> None:
        self._held.append(output)
        self._held_size += len(output)
        while self._held_size > HELD_LIMIT:
            self._held_size -= len(self._held.popleft())
