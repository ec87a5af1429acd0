"""Shows what the selected question's requests would send, in place of the panes."""

import asyncio
from collections.abc import Sequence
from functools import partial
from typing import ClassVar

from rich.text import Text
from textual.binding import BindingType

from ...engine.control import client
from ...engine.control.messages import Preview
from ...engine.util.errors import CrenelError
from ...engine.view.approval_selection import RunQuestion
from ...engine.view.question_text import held_for, unshown
from .. import keys
from ..controls.pager import Pager, text_block
from ..formatting import request_text
from ..formatting.styled_text import MUTED, plain


class HeldRequestView(Pager):
    BINDINGS: ClassVar[list[BindingType]] = [*keys.HELD_REQUEST]

    def __init__(self) -> None:
        super().__init__()
        self.border_title = "Before you answer"
        self._item: RunQuestion | None = None
        self._shown: Sequence[Text] = ()
        self._fetching = False

    def open(self, item: RunQuestion) -> None:
        self._item = None
        self.follow(item)
        self.screen.set_focus(self)

    def follow(self, item: RunQuestion) -> None:
        """Shows the question, and fetches its requests anew, since more of a body may have come."""
        is_other = not self._item or self._item.key != item.key
        self._item = item
        if is_other:  # One question's request must never stand above another's keys.
            self._shown = [Text("Reading…", MUTED)]
            self.show(lambda _: self._shown)
        if is_other or not self._fetching:
            self._fetching = True
            self.run_worker(partial(self._read_previews, item), group="preview", exclusive=True)

    async def _read_previews(self, item: RunQuestion) -> None:
        try:
            spans = item.question["span_ids"]
            lines = _lines(item, await asyncio.to_thread(client.previews, item.run_id, spans))
        except (CrenelError, OSError) as error:
            lines = [plain(error, "red")]
        self._fetching = False
        if lines != self._shown:
            self._shown = lines
            self.lay_out_again()


def _lines(item: RunQuestion, previews: list[Preview]) -> list[Text]:
    why = held_for(item.question, limit=len(item.question.get("secrets", ())))
    lines = [Text(line.plain, "bold magenta") for line in text_block(why)]
    if "zone" in item.question:
        lines.insert(0, plain(f"Sent by the zone {item.question['zone']}", "cyan"))
    for number, preview in enumerate(previews, 1):
        if len(previews) > 1:
            lines += [Text()] * (number > 1) + [Text(f"Request {number}", "bold reverse")]
        lines += request_text.preview(preview)
    if note := unshown(item.question, len(previews)):
        lines += [Text(), Text(note, "yellow")]
    return lines
