"""Takes one line of typing: a filter, a search, a command or a confirmation."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal
from textual.message import Message
from textual.widget import Widget
from textual.widgets import Input

from ..formatting.styled_text import KEY, plain
from .app_access import app_of
from .text_block import TextBlock

# Room for any command line that someone would type here.
LENGTH_LIMIT = 2000


@dataclass(frozen=True)
class Ask:
    label: str
    value: str = ""
    example: str = ""
    typed: Callable[[str], object] = lambda _: None
    """Gets the text at each change, and `value` again if the person backs out."""
    entered: Callable[[str], object] = lambda _: None


class Prompt(Horizontal):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape", "cancel")]

    class Toggled(Message):
        """The prompt has opened or closed."""

    def __init__(self) -> None:
        super().__init__()
        self.display = False
        self._ask = Ask("")
        self._asker: Widget | None = None
        self._label = TextBlock(lambda _: [plain(f" {self._ask.label}", KEY)])
        self._input = Input(
            restrict=r"[^\x00-\x1f\x7f-\x9f]*",
            max_length=LENGTH_LIMIT,
            select_on_focus=False,
            compact=True,
        )
        self._input.cursor_blink = False

    def compose(self) -> ComposeResult:
        yield self._label
        yield self._input

    def ask(self, ask: Ask) -> None:
        """Opens the prompt and takes the focus at once, so that the very next key is text."""
        self._ask, self._asker = ask, self.screen.focused
        self._label.styles.width = plain(ask.label).cell_len + 2
        self._label.refresh()
        self._input.value, self._input.placeholder = ask.value, ask.example
        self._input.cursor_position = len(ask.value)
        self.display = True
        self.screen.set_focus(self._input)
        self.post_message(self.Toggled())

    def on_input_changed(self) -> None:
        if self.display:
            self._ask.typed(self._input.value)

    def on_input_submitted(self, event: Input.Submitted) -> None:
        self._ask.typed(event.value)
        self._close()
        self._ask.entered(event.value)

    def on_input_blurred(self) -> None:
        if app_of(self).app_focus and self.screen.focused is not self._input:
            self._close()

    def action_cancel(self) -> None:
        self._ask.typed(self._ask.value)
        self._close()

    def _close(self) -> None:
        if self.screen.focused is self._input:
            self.screen.set_focus(self._asker)
        self.display = False
        self.post_message(self.Toggled())
