"""Shows the demo's line of advice above the pending approvals."""

from rich.text import Text

from ..controls.app_access import app_of
from ..controls.text_block import TextBlock
from ..formatting.styled_text import KEY, LOW_SCREEN, badge, hang


class DemoHint(TextBlock):
    def __init__(self) -> None:
        super().__init__(self._draw_advice, id="demo-hint")
        self.display = False
        self._advice = ""

    def tell(self, advice: str) -> None:
        """Shows the advice, with keys between backticks. It must be Crenel's own text."""
        self._advice = advice
        self.display = bool(advice)
        self.redraw()

    def _draw_advice(self, width: int) -> list[Text]:
        """Draws the advice, or only its first sentence on a low screen."""
        low = self.screen.size.height < LOW_SCREEN
        parts = (self._advice.partition(". ")[0] if low else self._advice).split("`")
        words = [(part, KEY if at % 2 else "") for at, part in enumerate(parts)]
        text = Text.assemble(badge("DEMO", "cyan"), " ", *words)
        return hang(text, width, app_of(self).console)
