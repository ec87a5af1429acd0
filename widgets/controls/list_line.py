"""Paints one line of a list: the cursor's mark, the row's text and the scroll bar."""

from typing import NamedTuple

from rich.segment import Segment
from rich.style import Style
from textual.strip import Strip

# The cursor's mark on the left; the sign of a cut and the scroll bar on the right.
MARGINS = 3


class LineStyles(NamedTuple):
    normal: Style = Style()
    cursor: Style = Style()
    mark: Style = Style()


class LineLook(NamedTuple):
    """Holds all that a line shows, so that an equal one need not be painted again."""

    text: Strip
    shift: int = 0
    is_selected: bool = False
    has_thumb: bool = False

    def paint(self, width: int, styles: LineStyles) -> Strip:
        style = styles.cursor if self.is_selected else styles.normal
        text, room = self.text.crop(self.shift), width - MARGINS
        return Strip(
            [
                Segment("▌" if self.is_selected else " ", style + styles.mark),
                *text.apply_style(style).adjust_cell_length(room, style),
                Segment("…" if text.cell_length > room else " ", style),
                Segment("┃" if self.has_thumb else " ", styles.normal + styles.mark),
            ]
        )
