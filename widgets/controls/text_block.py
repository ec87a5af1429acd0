"""Shows a few lines of text, which are drawn anew for each width."""

from collections.abc import Callable, Sequence

from rich.text import Text
from textual import events
from textual.geometry import Size
from textual.strip import Strip
from textual.widget import Widget

from ..formatting.styled_text import strip
from .app_access import app_of


class TextBlock(Widget):
    ALLOW_SELECT = False
    DEFAULT_CSS = "TextBlock { height: auto; }"

    def __init__(self, draw: Callable[[int], Sequence[Text]], *, id: str | None = None) -> None:
        super().__init__(id=id)
        self._draw = draw
        self._lines: Sequence[Text] = ()
        self._width = 0

    def redraw(self) -> None:
        """Redraws, with a repaint only if the text changed and a layout only if its height did."""
        before = self._lines
        self._lines = self._draw(self._width) if self._width else ()
        if self._lines != before or not self._width:
            self.refresh(layout=not self._width or len(self._lines) != len(before))

    def get_content_height(self, container: Size, viewport: Size, width: int) -> int:
        return len(self._lines_for(width))

    def render_line(self, y: int) -> Strip:
        lines = self._lines_for(self.size.width)
        line = strip(lines[y] if y < len(lines) else Text())
        return line.apply_style(self.rich_style).adjust_cell_length(
            self.size.width, self.rich_style
        )

    def on_click(self, event: events.Click) -> None:
        if key := event.style.meta.get("key"):
            app_of(self).simulate_key(key)

    def _lines_for(self, width: int) -> Sequence[Text]:
        if width != self._width:
            self._width, self._lines = width, self._draw(width)
        return self._lines
