"""Describes and drives the user's terminal, while a command has it or the dashboard is over it."""

import os
import select
import subprocess
import termios
import tty
from contextlib import suppress
from typing import Any

from ...engine.guest.job import in_line_mode
from ...engine.guest.protocol import Terminal
from ...engine.process.spawn import SELF_ARGV
from .modes import Modes
from .title import Title

# Output kept while the dashboard is open. Older output is in the record only.
HELD_LIMIT = 1 << 22

_KEYS = ("VINTR", "VQUIT", "VERASE", "VWERASE", "VKILL", "VEOF", "VSUSP")


def write_all(fd: int, data: bytes) -> None:
    """Writes all of `data`, even if another program has left the descriptor non-blocking."""
    while data:
        try:
            data = data[os.write(fd, data) :]
        except BlockingIOError:
            select.select([], [fd], [])


class Screen:
    def __init__(self, fd: int) -> None:
        """Prepares to show the command's terminal on `fd`."""
        self.fd = fd
        self.keyboard = 0 if os.isatty(0) else os.open("/dev/tty", os.O_RDWR)
        self.modes = Modes()
        self._title = Title()
        self._cooked: list[Any] | None = None
        self._dashboard: subprocess.Popen[bytes] | None = None
        self.dashboard_exit: int | None = None
        """While the dashboard is open: a descriptor that is readable once it has closed."""
        self._held = bytearray()
        self._interjected = self._echo = b""
        self._modes_undone = False
        self._at_line_start = True

    @property
    def has_keyboard(self) -> bool:
        return self._cooked is not None

    def take_keyboard(self) -> None:
        """Puts the terminal in raw mode. Call it again if something has reset the terminal."""
        self._cooked = cooked = self._cooked or termios.tcgetattr(self.keyboard)
        tty.cfmakeraw(raw := termios.tcgetattr(self.keyboard))
        if self.fd != 1:  # Others in the pipeline write here too, and their lines must end.
            raw[tty.OFLAG] = cooked[tty.OFLAG]
        termios.tcsetattr(self.keyboard, termios.TCSANOW, raw)
        self._redo_modes()
        self.interject(b"")

    def give_back(self) -> None:
        """Leaves the terminal as it was found, unless a program that had it first has done so."""
        write_all(self.fd, self._title.restore())
        if not self._modes_undone:
            write_all(self.fd, self.modes.undo())
        self._modes_undone = True
        if cooked := self._cooked:
            self._cooked = None
            if not termios.tcgetattr(self.keyboard)[tty.LFLAG] & termios.ICANON:
                termios.tcsetattr(self.keyboard, termios.TCSADRAIN, cooked)

    def is_interrupt(self, typed: bytes) -> bool:
        return self._cooked is not None and self._cooked[tty.CC][termios.VINTR] in typed

    def expect_echo(self, line: bytes) -> None:
        """Hides the command's coming echo of a line that the user's terminal has shown already."""
        self._echo += line.replace(b"\n", b"\r\n")
        self._at_line_start = True

    def show(self, output: bytes) -> None:
        if self._dashboard:
            self._held += output
            del self._held[:-HELD_LIMIT]
            return
        if self._echo.startswith(output):
            self._echo = self._echo[len(output) :]
            return
        output, self._echo = output.removeprefix(self._echo), b""
        if b"\x1b" in output:
            self._redo_modes()
        self._title.note(self.modes.unfinished + output)
        self.modes.feed(output)
        self._at_line_start = output.endswith(b"\n")
        write_all(self.fd, output)
        self.interject(b"")

    def set_title(self, text: str) -> None:
        """Takes the terminal's title over, or with an empty text gives it back."""
        self._title.wanted = text
        self.interject(b"")

    def interject(self, signals: bytes, line: str | None = None) -> None:
        """Writes Crenel's own bytes, but never in the middle of one of the command's sequences."""
        if self._dashboard:
            return
        self._interjected += signals
        if line and not self.modes.full_screen:
            self._interjected += b"\r\n" * (not self._at_line_start) + line.encode() + b"\r\n"
            self._at_line_start = True
        if not self.modes.mid_sequence:
            write_all(self.fd, self._title.update() + self._interjected)
            self._interjected = b""

    def open_dashboard(self, run_id: str) -> None:
        """Starts the dashboard as another process, so that the run's output is still read."""
        self.give_back()
        self.dashboard_exit, alive = os.pipe()
        self._dashboard = subprocess.Popen(
            [*SELF_ARGV, run_id],
            pass_fds=[alive],
            stdin=self.keyboard,
            stdout=self.fd,
            stderr=self.fd,
        )
        os.close(alive)

    def resume(self) -> None:
        """Waits for the dashboard to close, and gives the terminal to the command again."""
        if not self._dashboard or self.dashboard_exit is None:
            return
        self._dashboard.wait()
        os.close(self.dashboard_exit)
        self._dashboard = self.dashboard_exit = None
        self.take_keyboard()
        self.show(bytes(self._held))
        self._held.clear()

    def close(self) -> None:
        with suppress(OSError, termios.error):  # The terminal may be gone.
            self.resume()
            self.give_back()
            if not self._at_line_start and not self.modes.full_screen:
                write_all(self.fd, b"\n")

    def _redo_modes(self) -> None:
        if self._modes_undone:
            write_all(self.fd, self.modes.redo())
        self._modes_undone = False


def terminal_for(detached: bool) -> Terminal | None:
    """Returns the settings of the command's terminal, or None if it gets none. A detached command
    gets one if it was started at one, so that it can be attached to."""
    streams = [*filter(os.isatty, (0, 1, 2))]
    if streams[:1] == [0] and (detached or 1 in streams):
        return _settings_of(0, [0, 1, 2] if detached else streams)
    fd = None if detached else next(filter(_is_controlling, (1, 2)), None)
    return None if fd is None else _settings_of(fd, streams)


def _is_controlling(fd: int) -> bool:
    with suppress(OSError):
        os.tcgetpgrp(fd)
        return True
    return False


def _settings_of(fd: int, streams: list[int]) -> Terminal:
    columns, rows = os.get_terminal_size(fd)
    terminal = Terminal(rows=rows, columns=columns, streams=streams, keys={}, flow_control=True)
    if in_line_mode(fd):  # Or these are a line editor's settings, not the user's.
        settings, off = termios.tcgetattr(fd), os.fpathconf(fd, "PC_VDISABLE")
        keys = {name: ord(settings[tty.CC][getattr(termios, name)]) for name in _KEYS}
        terminal.keys = {name: 0 if key == off else key for name, key in keys.items()}
        terminal.flow_control = bool(settings[tty.IFLAG] & termios.IXON)
    return terminal
