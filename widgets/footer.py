"""The last line: the keys that work here, or for a few seconds a notice."""

from rich.text import Text
from textual.timer import Timer

from . import keys
from .bar import Bar
from .host import app_of
from .notice import Notice
from .paint import hint, plain, spread

NOTICE_SECONDS = 6
# A notice wraps to at most this many lines, and to one on a low screen.
NOTICE_LINES, LOW_SCREEN = 3, 20


class Footer(Bar):
    def __init__(self) -> None:
        super().__init__(self._draw_line, id="footer")
        self._notice: Notice | None = None
        self._timer: Timer | None = None

    def tell(self, notice: Notice | None) -> None:
        if self._timer:
            self._timer.stop()
        self._notice = notice
        if notice:
            self._timer = self.set_timer(NOTICE_SECONDS, lambda: self.tell(None))
        self.redraw()

    def _draw_line(self, width: int) -> list[Text]:
        if notice := self._notice:
            text = plain(notice.text.replace("\n", " "), "bold red" if notice.failed else "bold")
            lines = text.wrap(app_of(self).console, max(width, 1))
            return list(lines)[: NOTICE_LINES if self.screen.size.height >= LOW_SCREEN else 1]
        here: dict[str, Text] = {}
        everywhere: dict[str, Text] = {}
        for node, binding, *_ in self.screen.active_bindings.values():
            if binding.show and binding.tooltip:
                group = everywhere if node is self.screen else here
                item = hint(binding.key, binding.description, name=keys.names(binding)[0])
                group.setdefault(binding.action, item)
        right, left = Text("  ").join(everywhere.values()), list(here.values())
        while left and sum(item.cell_len + 2 for item in left) + right.cell_len > width:
            left.pop()
        return [spread(Text("  ").join(left), right, width)]
