"""Shows what was asked, what the agent said and did, and what it cost."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, cast

from rich.text import Text
from textual.binding import BindingType
from textual.message import Message

from ...engine.record.conversation import is_recorded, why_none
from ...engine.record.runs import Run
from ...engine.record.schema import CONVERSATION, DAMAGE
from ...engine.view.rows import Listed, RowFilter, Rows
from ..controls.notice import Notice
from ..formatting.styled_text import MUTED, ROW_LIMIT, fit, plain, wrap
from ..keys import key
from .base import RunPane

if TYPE_CHECKING:  # Importing these would delay the first screen of a run with no model calls.
    from ...engine.view.conversation import Conversation
    from ...engine.view.conversation_rows import ConversationRows, ItemRow
    from ...engine.view.items import Item
    from ..formatting.conversation_text import ConversationText

# From these heights on, the heading has a rule under it, and a second line for a long task.
RULED, TALL = 14, 26


def has_messages(run: Run) -> bool:
    with suppress(OSError):
        return is_recorded(run) and (run.folder / CONVERSATION).stat().st_size > 0
    return False


class ConversationPane(RunPane["ItemRow"]):
    BINDINGS: ClassVar[list[BindingType]] = [
        key("space", "fold", "Fold or unfold the row", "fold"),
        key("h,left", "fold(True)", "Fold the row, or go to what holds it"),
        key("l,right", "fold(False)", "Unfold the row"),
        key("o", "go_to_source", "Go to the row's span, request or change", "go to"),
        key("}", "turn(1)", "Go to the next prompt", "prompt"),
        key("{", "turn(-1)", "Go to the previous prompt"),
    ]

    fields = ("kind", "status")
    example = "text  !without  kind:reply  kind:tool  status:failed  status:blocked"
    _conversation: "Conversation | None" = None
    _run_id = ""

    @dataclass
    class Chosen(Message):
        """The person wants to see a step, or else a span or the request that it stands for."""

        span_id: str = ""
        is_request: bool = False
        step: int | None = None

    @property
    def _rows(self) -> "ConversationRows":
        """Returns the list's rows, which have this type only while there are any."""
        return cast("ConversationRows", self.list.rows)

    def rows_of(self, run: Run, query: RowFilter) -> "Rows[ItemRow]":
        if run.id != self._run_id:
            self.on_unmount()
        if not is_recorded(run):
            return Listed()
        from ...engine.view.conversation import Conversation
        from ...engine.view.conversation_rows import ConversationRows

        self._conversation, self._run_id = self._conversation or Conversation(run), run.id
        return ConversationRows(self._conversation, query, lambda: self.live)

    def on_unmount(self) -> None:
        if self._conversation:
            self._conversation.close()
        self._conversation = None

    def nothing_yet(self) -> str:
        return f"{why_none(self.run)}.\n2 shows its logs." if self.run else ""

    def heading(self, width: int) -> Sequence[Text]:
        """Keeps the task, the totals and the cost in sight."""
        if not (self.list.rows.numbers and self._conversation):
            return ()
        lines: list[Text] = []
        with suppress(*DAMAGE):
            lines += self._tasks(self._conversation.prompts, width)
        rule = [Text("─" * width, MUTED)] * (self.size.height >= RULED)
        return [*lines, self._text().totals(width), *rule]

    def draw(self, row: "ItemRow", width: int) -> Sequence[Text]:
        lines, room = self._text().row(row, width), max(self.list.size.height, 2)
        more = Text("  … Enter shows more", MUTED)
        return lines if len(lines) <= room else [*lines[: room - 1], more]

    def describe(self, row: "ItemRow") -> Sequence[Text]:
        return self._text().details(row.item)

    def text_to_copy(self, row: "ItemRow") -> str:
        """Returns a message whole and as it was written, a URL, or else the row's details."""
        conversation, item = self._rows.conversation, row.item
        if item.lines and item.kind != "input":
            return conversation.text(item)
        span = conversation.span(item)
        return (span and span["attributes"].get("url")) or super().text_to_copy(row)

    async def find(self, query: RowFilter, direction: int) -> bool:
        """Moves to the next match, and unfolds whatever hides it."""
        while await super().find(query, direction):
            row, cursor = self.list.current, self.list.viewport.cursor
            if not (row and self._rows.hides(row, query)):
                return True
            self._rows.fold(row.item, False)
            if direction < 0:
                cursor = self._rows.end_of(row.item)
            elif row.line >= 0:
                cursor -= 1
            self.list.go_to(cursor)
            self.list.redraw()
        return False

    def action_open(self) -> None:
        if (row := self.list.current) and row.item.kind in ("request", "step"):
            self.action_go_to_source()
        else:
            self.action_inspect()

    def action_fold(self, folded: bool | None = None) -> None:
        if not (row := self.list.current):
            return
        rows, item = self._rows, row.item
        if rows.can_fold(item) and folded != (was := rows.is_folded(item)):
            rows.fold(item, not was)
            number = self.list.viewport.cursor if was else rows.number_of(item)
        elif folded is not False and (holder := rows.holder_of(item)):
            rows.fold(holder, folded is None)
            number = rows.number_of(holder)
        else:
            return
        self.list.go_to(number)
        self.list.redraw()
        if not rows.is_folded(item):
            self.list.reveal(rows.end_of(item) - 1)

    def action_turn(self, direction: int) -> None:
        if not (self.list.current and self._conversation):
            return
        cursor = self.list.viewport.cursor
        starts = map(self._rows.number_of, self._conversation.prompts[::direction])
        if (found := next((n for n in starts if (n - cursor) * direction > 0), None)) is not None:
            self.list.viewport.top = found
            self.list.go_to(found)
        elif direction > 0:
            self.list.action_stick("tail")

    def action_go_to_source(self) -> None:
        with suppress(*DAMAGE):
            if row := self.list.current:
                self.post_message(self._source_of(row.item) or Notice("This row has no span"))

    def _source_of(self, item: "Item") -> Chosen | None:
        conversation = self._rows.conversation
        item = item.parent if item.kind in ("input", "result") and item.parent else item
        for step in [item] if item.kind == "step" else item.of_kind("step"):
            return self.Chosen(step=conversation.event(step)["data"]["step"])
        if span := conversation.span(item):
            if item.kind == "model" and span["status"] == "error":
                return self.Chosen(str(span["parent_span_id"]), is_request=True)
            span_id = span["attributes"].get("request_span_id", span["span_id"])
            return self.Chosen(span_id, item.kind == "request")
        call = item.message is not None and conversation.message(item).get("call")
        return self.Chosen(call) if call else None

    def _text(self) -> "ConversationText":
        from ..formatting.conversation_text import ConversationText

        by_span = self._rows.conversation.by_span
        questions = self.status["questions"] if self.status else ()
        ids = (id for each in questions if each["state"] == "waiting" for id in each["span_ids"])
        held = (item for item in map(by_span.get, ids) if item)
        waiting = {each for item in held for each in (item, *item.ancestors())}
        return ConversationText(self._rows, self.live, waiting)

    def _tasks(self, prompts: "list[Item]", width: int) -> list[Text]:
        """Returns the first prompt, and then that of the turn under the cursor or else the last."""

        def lines(label: str, prompt: "Item", most: int) -> list[Text]:
            words = " ".join(self._rows.conversation.text(prompt)[:ROW_LIMIT].split())
            pieces = wrap(plain(words, "bold"), width - len(label))
            pieces[most - 1 :] = [Text(" ").join(pieces[most - 1 :])] * (len(pieces) >= most)
            margins = [label, *[" " * len(label)] * most]
            pairs = zip(margins, pieces, strict=False)
            return [fit(Text.assemble((margin, MUTED), piece), width) for margin, piece in pairs]

        if len(prompts) < 2:
            return lines("Task  ", prompts[0], 1 + (self.size.height >= TALL)) if prompts else []
        row = self.list.current
        turn = (row and self._rows.conversation.turn_of(row.item)) or len(prompts) - 1
        label = f"{turn + 1:,} of {len(prompts):,}  "
        return [*lines("Task  ", prompts[0], 1), *lines(label, prompts[turn], 1)]
