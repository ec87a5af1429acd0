"""Tells a terminal that is as a shell left it from one that a program has taken over."""

import termios

_EDITING = termios.ICANON | termios.ECHO


def in_line_mode(terminal: int) -> bool:
    """Returns whether lines are edited and echoed: not so for single keys or a password prompt."""
    return termios.tcgetattr(terminal)[3] & _EDITING == _EDITING
