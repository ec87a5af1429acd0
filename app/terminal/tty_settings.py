"""Describes the user's terminal, so that the command's own can be like it."""

import os
import termios
import tty
from contextlib import suppress

from ...engine.guest.job import in_line_mode
from ...engine.guest.protocol import Terminal

_KEYS = ("VINTR", "VQUIT", "VERASE", "VWERASE", "VKILL", "VEOF", "VSUSP")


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
