"""Tracks the terminal modes that a command sets, to undo them, and cleans output for replay."""

import re

from ...engine.util.patterns import lazy_pattern

_ALTERNATE_SCREENS = (47, 1047, 1049)
# DEC private modes: cursor keys, wrapping, the cursor, mouse, focus, paste and synchronised output.
_OFF = (1, 9, 1000, 1002, 1003, 1004, 1005, 1006, 1015, 1016, 2004, 2026, 2031, 2048)
_DEFAULTS = {7: True, 25: True} | dict.fromkeys((*_OFF, *_ALTERNATE_SCREENS), False)
# Terminals keep a short stack of kitty keyboard modes.
_KITTY_DEPTH = 16
# Longer than any sequence that sets a mode, and than the usual title or link.
_TAIL = 512

_SETTING = lazy_pattern(
    rb"\x1b(?:\[\?(?P<modes>[\d;]{1,64})(?P<state>[hl])"
    rb"|\[(?P<kitty>[<>=])(?P<flags>\d{0,4})(?:;\d)?u"
    rb"|\[>4;?(?P<other_keys>\d?)m"
    rb"|(?P<keypad>[=>]))"
)
_UNFINISHED = lazy_pattern(rb"\x1b(?:\[[0-?]*[ -/]*|[\]P_][^\x07\x1b]*\x1b?)?\Z")
# A terminal types its answer to a query, and the command that asked has stopped waiting for it.
_NOT_REPLAYED = lazy_pattern(
    rb"\x1b\[(?:\??[\d;]*n|[>=]?0?c|\??\d+\$p|>0?q|\?u|\?\d+m|(?:1[13-689]|2[01])(?:;\d)?t)"
    # Queries of colours, settings and images; the clipboard; desktop notifications.
    rb"|\x1b(?:\][\d;]+\?|P[$+]q|_G|\](?:9|52|99|777);)[^\x07\x1b]*(?:\x07|\x1b\\)"
)


class Modes:
    def __init__(self) -> None:
        self._changed: dict[int, bool] = {}
        self._kitty: list[bytes] = []
        self._other_keys = b""
        self._keypad = False
        self.unfinished = b""
        """The start of a sequence that the output so far ends in."""

    @property
    def full_screen(self) -> bool:
        return any(mode in self._changed for mode in _ALTERNATE_SCREENS)

    @property
    def mid_sequence(self) -> bool:
        """Whether anything written now would land inside one of the command's sequences."""
        return bool(self.unfinished)

    def feed(self, output: bytes) -> None:
        output = self.unfinished + output
        for match in _SETTING.finditer(output):
            self._apply(match)
        unfinished = _UNFINISHED.search(output, max(0, len(output) - _TAIL))
        self.unfinished = unfinished[0] if unfinished else b""

    def undo(self) -> bytes:
        """Returns the escape sequences that put the terminal back as it was."""
        return b"".join(
            [
                b"\x1b[<%du" % len(self._kitty) if self._kitty else b"",
                b"\x1b[>4m" if self._other_keys else b"",
                b"\x1b>" if self._keypad else b"",
                *(_switch(mode, not state) for mode, state in self._changed.items()),
                b"\x1b[m",
            ]
        )

    def redo(self) -> bytes:
        return b"".join(
            [
                *(_switch(mode, state) for mode, state in self._changed.items()),
                b"\x1b=" if self._keypad else b"",
                b"\x1b[>4;%sm" % self._other_keys if self._other_keys else b"",
                *(b"\x1b[>%su" % flags for flags in self._kitty),
            ]
        )

    def _apply(self, match: re.Match[bytes]) -> None:
        if match["modes"]:
            for mode in map(int, filter(None, match["modes"].split(b";"))):
                self._changed.pop(mode, None)
                if _DEFAULTS.get(mode) is (match["state"] == b"l"):
                    self._changed[mode] = match["state"] == b"h"
        elif match["kitty"] == b"<":
            del self._kitty[-(int(match["flags"] or 1) or 1) :]
        elif match["kitty"]:
            kept = self._kitty if match["kitty"] == b">" else self._kitty[:-1]
            self._kitty = [*kept, match["flags"]][-_KITTY_DEPTH:]
        elif match["keypad"]:
            self._keypad = match["keypad"] == b"="
        else:
            self._other_keys = match["other_keys"].strip(b"0")


def for_replay(output: bytes | bytearray) -> bytes:
    """Returns old output without the sequences that must not act twice, such as queries."""
    return _NOT_REPLAYED.sub(b"", output)


def _switch(mode: int, state: bool) -> bytes:
    return b"\x1b[?%d%s" % (mode, b"h" if state else b"l")
