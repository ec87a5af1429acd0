"""Shows on the first line which run is selected, and how it is doing."""

from rich.text import Text

from ...engine.control.messages import Status
from ...engine.record.runs import Run
from ..controls.text_block import TextBlock
from ..formatting import run_text
from ..formatting.styled_text import MUTED, badge, fit, plain, spread


class Header(TextBlock):
    def __init__(self) -> None:
        super().__init__(self._draw_line, id="header")
        self._run: Run | None = None
        self._status: Status | None = None

    def follow(self, run: Run | None, status: Status | None) -> None:
        self._run, self._status = run, status
        self.redraw()

    def _draw_line(self, width: int) -> list[Text]:
        brand = badge("crenel", "blue")
        if not (run := self._run):
            return [brand]
        state = Text.assemble(run_text.state(run), " ", (run_text.age(run), MUTED))
        left = Text("  ").join([brand, plain(run_text.name(run), "bold"), state])
        tally = run_text.tally(run, self._status)
        if left.cell_len + tally.cell_len >= width:
            return [fit(left, width)]
        return [spread(Text.assemble(left, "  ", run_text.command(run)), tally, width - 1)]
