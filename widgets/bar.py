"""A few lines of text that are drawn for the width there is."""

from collections.abc import Callable, Sequence

from rich.text import Text
from textual import events
from textual.geometry import Region, Size
from textual.strip import Strip
from textual.widget import Widget

from .host import app_of
from .paint import strip


class Bar(Widget):
    ALLOW_SELECT = False
    DEFAULT_CSS = "Bar { height: auto; }"

    def __init__(self, draw: Callable[[int], Sequence[Text]], *, id: str | None = None) -> None:
        super().__init__(id=id)
        self._draw = draw
        self._lines: Sequence[Text] = ()

    def redraw(self) -> None:
        """Costs no repaint unless the text has changed, and no layout unless its height has."""
        lines = self._draw(self.size.width) if self.size.width else None
        if lines != self._lines:
            self.refresh(layout=lines is None or len(lines) != len(self._lines))

    def get_content_height(self, container: Size, viewport: Size, width: int) -> int:
        return len(self._draw(width))

    def render_lines(self, crop: Region) -> list[Strip]:
        self._lines = self._draw(self.size.width)
        return super().render_lines(crop)

    def render_line(self, y: int) -> Strip:
        line = strip(self._lines[y] if y < len(self._lines) else Text(), app_of(self).console)
        return line.apply_style(self.rich_style).adjust_cell_length(
            self.size.width, self.rich_style
        )

    def on_click(self, event: events.Click) -> None:
        if key := event.style.meta.get("key"):
            app_of(self).simulate_key(key)
