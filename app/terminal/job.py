"""Makes a run's command behave as this process's shell job: signals, keyboard, Ctrl-Z and `fg`."""

import os
import signal
import sys
import termios
import time
from collections.abc import Callable
from contextlib import suppress

from ...engine.control import client
from ...engine.guest.channel import Message
from ...engine.guest.job import in_line_mode
from ...engine.guest.protocol import Resize, SendSignal
from ...engine.util.errors import CrenelError
from .screen import Screen

# Time for a program to see one window size before the next arrives.
REDRAW_PAUSE = 0.05

_FORWARDED = (signal.SIGINT, signal.SIGTERM, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2)


class Job:
    def __init__(self, run_id: str, screen: Screen | None) -> None:
        self._run_id, self._screen = run_id, screen
        self.line_mode = True
        """Whether the command's terminal is in line mode."""
        self._standalone = os.isatty(0) and os.isatty(1)
        self._interrupted: int | None = None

    def forward_signals(self) -> None:
        for number in _FORWARDED:
            _handle(number, self._signal)
        _handle(signal.SIGTSTP, self._told_to_stop)
        _handle(signal.SIGHUP, lambda number: sys.exit(128 + number))
        signal.signal(signal.SIGWINCH, lambda _number, _frame: self._resize())
        signal.signal(signal.SIGCONT, lambda _number, _frame: self._continued())

    def on_interrupt(self, request: Message) -> None:
        """Makes Ctrl-C send this request, in place of a signal to the command."""
        _handle(signal.SIGINT, lambda _number: self.tell(request))

    @property
    def lacks_keyboard(self) -> bool:
        """Whether the command should have the keyboard and does not. A part of a pipeline leaves it
        to the others, until the command leaves line mode."""
        screen, wanted = self._screen, self._standalone or not self.line_mode
        return wanted and bool(screen and not screen.has_keyboard and not screen.dashboard_exit)

    def take_keyboard(self) -> bool:
        """Takes the keyboard if the command lacks it and this job may. Returns whether it did."""
        screen = self._screen
        may = in_foreground if self._standalone else is_free
        if not (screen and self.lacks_keyboard and may(screen.keyboard)):
            return False
        screen.take_keyboard()
        self.redraw(force=screen.modes.full_screen)
        return True

    def mode_changed(self, line_mode: bool) -> None:
        """Notes the command's terminal mode. A background job that leaves line mode is stopped, as
        the kernel would stop it."""
        self.line_mode = line_mode
        if self._screen and not line_mode and not in_foreground(self._screen.keyboard):
            _suspend(os.getpid(), signal.SIGTTOU)

    def stopped(self) -> None:
        """Suspends this job because the command has stopped, but only if it has the keyboard."""
        if self._screen and self._screen.has_keyboard:
            self._screen.give_back()
            _suspend(0, signal.SIGTSTP)
            self.take_keyboard()
            self._signal(signal.SIGCONT)

    def typed(self, keys: bytes) -> None:
        if self._screen and self.line_mode and self._screen.is_interrupt(keys):
            self._interrupted = 0

    def end(self, code: int) -> None:
        """Dies of SIGINT if Ctrl-C ended the command, since only then does a shell end its loop.

        A typed Ctrl-C goes to the whole job, which missed it while Crenel had the keyboard.
        """
        if code == 128 + signal.SIGINT and self._interrupted is not None:
            signal.signal(signal.SIGINT, signal.SIG_DFL)
            os.kill(self._interrupted, signal.SIGINT)

    def redraw(self, *, force: bool) -> None:
        """Sends the window's size. `force` changes it first: only that makes a program repaint."""
        if self._screen and force:
            self._resize(narrower=1)
            time.sleep(REDRAW_PAUSE)
        self._resize()

    def tell(self, request: Message) -> None:
        with suppress(CrenelError):  # The run has just ended, as the output will say.
            client.call(self._run_id, request)

    def _told_to_stop(self, number: int) -> None:
        """Forwards SIGTSTP. Without the keyboard it also suspends at once, since a write to a
        stopped program of the pipeline would never return."""
        self._signal(number)
        if not (self._screen and self._screen.has_keyboard):
            _suspend(os.getpid(), number)
            self._signal(signal.SIGCONT)

    def _continued(self) -> None:
        """Restores raw mode on SIGCONT, since the shell resets the terminal after SIGSTOP."""
        if self._screen and self._screen.has_keyboard and in_foreground(self._screen.keyboard):
            self._screen.take_keyboard()

    def _signal(self, number: int) -> None:
        if number == signal.SIGINT:
            self._interrupted = os.getpid()
        self.tell(SendSignal(name=signal.Signals(number).name))

    def _resize(self, narrower: int = 0) -> None:
        if self._screen:
            columns, rows = os.get_terminal_size(self._screen.fd)
            self.tell(Resize(rows=rows, columns=max(0, columns - narrower)))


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


def _handle(number: int, handler: Callable[[int], None]) -> None:
    """Installs a handler, unless the signal is ignored, as under nohup or a script's `&`."""
    if signal.getsignal(number) != signal.SIG_IGN:
        signal.signal(number, lambda number, _frame: handler(number))


def _suspend(pid: int, number: int) -> None:
    """Stops `pid` until the shell says `fg` or `bg`. Returns at once if no shell could."""
    handler = signal.signal(number, signal.SIG_DFL)
    os.kill(pid, number)
    signal.signal(number, handler)
