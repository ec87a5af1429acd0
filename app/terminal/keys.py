"""The two keys that Crenel takes from an attached command."""

import os

from ...engine.util.patterns import lazy_pattern

DASHBOARD, DETACH = "Ctrl-]", "Ctrl-^"
UNDER_DASHBOARD = "CRENEL_UNDER_DASHBOARD"
"""A dashboard sets this for a command that it gives its terminal to. Both keys then return."""

_HAS_DASHBOARD = UNDER_DASHBOARD in os.environ
HINT = f"{DASHBOARD} {'returns to' if _HAS_DASHBOARD else 'opens'} the dashboard, {DETACH} detaches"

# Each as a control byte, in kitty's CSI-u form (with any lock key on) and in xterm's.
_CTRL, _CTRL_SHIFT = rb"(?:5|69|133|197)", rb"(?:6|70|134|198)"
_HOTKEY = lazy_pattern(
    rb"(?P<dashboard>\x1d|\x1b\[93(?::\d*)*;%s(?::1)?u|\x1b\[27;5;93~)" % _CTRL
    + rb"|\x1e|\x1b\[(?:54|94)(?::\d*)*;(?:%s|%s)(?::1)?u|\x1b\[27;[56];94~" % (_CTRL, _CTRL_SHIFT)
)


def split(typed: bytes) -> tuple[bytes, str | None]:
    """Returns what was typed up to the first hotkey, and that key."""
    if match := _HOTKEY.search(typed):
        opens = match["dashboard"] and not _HAS_DASHBOARD
        return typed[: match.start()], DASHBOARD if opens else DETACH
    return typed, None
