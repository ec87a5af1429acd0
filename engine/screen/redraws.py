"""Finds where a terminal's output stops being plain lines, and starts to redraw the screen."""

import re

from ..record.schema import LINE_LIMIT

HOLDING_MODES = (1000, 1002, 1003, 1004, 2004, 2026)
"""Mouse, focus and paste reports, and synchronised frames: a program that has one on is drawing."""
_SCREEN_MODES = (47, 1047, 1049)
_MODES = "|".join(map(str, HOLDING_MODES + _SCREEN_MODES)).encode()

REDRAW = re.compile(
    rb"\x1b(?:\[(?:[0-9;]{0,12}+[@A-FHJLMPSTdfru]|(?![01]?G)[0-9]{1,4}G"
    rb"|\?(?:[0-9]{1,4};){0,4}(?:%b)(?:;[0-9]{1,4}){0,4}[hl])|[8Mc])" % _MODES
)
"""Moves the cursor, scrolls, erases or takes the screen. A colour does not, and neither does a
return to the line's start, with which a simple progress bar makes do."""
LONGEST_REDRAW = 64

# More than a screen of lines, as a rule.
_RECENT = 32 * 1024
# More of a line than the record holds back.
_UNFINISHED = 2 * LINE_LIMIT


class PlainOutput:
    """Passes plain output on, and keeps what an emulator needs in order to take over from it."""

    def __init__(self) -> None:
        self.recent = b""
        """The last whole lines, of which the first may have lost its start."""
        self._unfinished = bytearray()

    def split(self, data: bytes) -> tuple[bytes, bytes]:
        """Returns the plain start of `data`, and then all from the first line that redraws.

        That line is whole, though its start may have been returned as plain before.
        """
        joined = bytes(self._unfinished[-LONGEST_REDRAW:]) + data
        if not (found := b"\x1b" in joined and REDRAW.search(joined)):
            self._keep(data)
            return data, b""
        cut = data.rfind(b"\n", 0, max(0, found.start() - len(joined) + len(data))) + 1
        self._keep(data[:cut])
        redrawn, self._unfinished = bytes(self._unfinished) + data[cut:], bytearray()
        return data[:cut], redrawn

    def _keep(self, data: bytes) -> None:
        if end := data.rfind(b"\n") + 1:
            earlier = self.recent + self._unfinished if end < _RECENT else b""
            self.recent, self._unfinished = (earlier + data[:end])[-_RECENT:], bytearray()
        self._unfinished += data[end:]
        del self._unfinished[:-_UNFINISHED]
