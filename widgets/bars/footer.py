"""Shows on the last line the keys that work here, or for a few seconds a notice."""

from rich.text import Text
from textual.timer import Timer

from .. import keys
from ..controls.app_access import app_of
from ..controls.notice import Notice
from ..controls.text_block import TextBlock
from ..formatting.styled_text import flow, hint, plain, spread

NOTICE_SECONDS = 6
# A notice wraps to at most this share of the screen.
NOTICE_SHARE = 6

ALWAYS, GENERAL = ("help", "screen.leave"), ("search", "copy", "app.command_palette")


class Footer(TextBlock):
    def __init__(self) -> None:
        super().__init__(self._draw_line, id="footer")
        self._notice: Notice | None = None
        self._timer: Timer | None = None

    def tell(self, notice: Notice | None) -> None:
        if self._timer:
            self._timer.stop()
        self._notice = notice
        if notice and not notice.sticky:
            self._timer = self.set_timer(NOTICE_SECONDS, lambda: self.tell(None))
        self.redraw()

    def _draw_line(self, width: int) -> list[Text]:
        if notice := self._notice:
            text = plain(notice.text.replace("\n", " "), "bold red" if notice.failed else "bold")
            lines = text.wrap(app_of(self).console, max(width, 1))
            return list(lines)[
                : 1 if notice.sticky else max(1, self.screen.size.height // NOTICE_SHARE)
            ]
        return [self._keys(width)]

    def _keys(self, width: int) -> Text:
        """Draws the keys. Help and quit always fit, and the view's own are the last to give way."""
        shown: dict[str, Text] = {}
        for _, binding, *_ in self.screen.active_bindings.values():
            if binding.show and binding.tooltip:
                item = hint(binding.key, binding.description, name=keys.names(binding)[0])
                shown.setdefault(binding.action, item)
        right = Text("  ").join(shown.pop(action) for action in ALWAYS if action in shown)
        left = [shown[action] for action in sorted(shown, key=lambda action: action in GENERAL)]
        lines = flow(left, width - right.cell_len - 1)
        return spread(lines[0] if lines else Text(), right, width)
