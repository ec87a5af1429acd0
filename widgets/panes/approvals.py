"""Shows the requests of all runs that wait for an answer. The pane never takes the focus."""

import math
import time
from collections.abc import Callable

from rich.text import Text
from textual import events
from textual.message import Message

from ...engine.model.cause import without_repeats
from ...engine.util.clock import duration
from ...engine.util.text import clip, first_few
from ...engine.view.approval_selection import ApprovalSelection, RunQuestion
from ...engine.view.question_text import held_for, size_text
from ...engine.view.run_registry import RunRegistry
from ..controls.text_block import TextBlock
from ..formatting import run_text, zone_text
from ..formatting.styled_text import (
    LOW_SCREEN,
    MUTED,
    TALL_SCREEN,
    WIDE_SCREEN,
    fit,
    flow,
    fold,
    hint,
    joined,
    meter,
    plain,
    spread,
    wrap,
)

METER_WIDTH = 8
URGENT_SECONDS = 10
# Other questions get one line each, and at most this share of the screen.
OTHERS_SHARE = 8
# Below this width the keys have short labels, and the countdown no meter.
ROOMY = 70
# The header, the footer, this pane's border, and a view with two rows.
KEPT_ROWS = 8
# The names of a usual `.env` fit. The request's own view has them all.
SECRETS_SHOWN, REASON_ROWS = 12, 3

_CAUSE = "unverified cause: "


class Approvals(TextBlock):
    class Selected(Message):
        """The selected question may be another one, or have changed."""

    def __init__(
        self,
        registry: RunRegistry,
        typing: Callable[[], bool],
        preview_key: Callable[[], str],
        alert: Callable[[RunQuestion], None],
    ) -> None:
        super().__init__(self._draw_questions, id="approvals")
        self.display = False
        self.questions = ApprovalSelection()
        self._registry, self._typing, self._alert = registry, typing, alert
        self._preview_key = preview_key

    def update(self) -> None:
        questions = self.questions
        if arrived := questions.update(self._registry.statuses):
            self._alert(arrived[-1])
        self.display = bool(questions.items) or self._has_own_place()
        self.set_class(bool(questions.waiting), "-waiting")
        title = "Blocked lately" if questions.items else "Approvals"
        title = f"{questions.waiting:,} waiting" if questions.waiting else title
        if title != self.border_title:
            self.border_title = title
        self.select(questions.position)

    def select(self, position: int) -> None:
        questions = self.questions
        questions.select(position)
        count = len(questions.items)
        place = f"{questions.position + 1} of {count:,} · J K select" if count > 1 else None
        if place != self.border_subtitle:
            self.border_subtitle = place
        self.post_message(self.Selected())
        self.redraw()

    def select_run(self, run_id: str) -> None:
        """Selects the run's oldest waiting question, if it has one."""
        items = enumerate(self.questions.items)
        own = (at for at, item in items if item.waiting and item.run_id == run_id)
        self.select(next(own, self.questions.position))

    def _has_own_place(self) -> bool:
        """Returns whether the screen is large enough to keep the pane while it is empty."""
        width, height = self.screen.size
        return (
            width >= WIDE_SCREEN and height >= TALL_SCREEN and not self.screen.has_class("-zoomed")
        )

    def on_click(self, event: events.Click) -> None:
        if (position := event.style.meta.get("question")) is not None:
            self.select(position)

    def _draw_questions(self, width: int) -> list[Text]:
        items, position = self.questions.items, self.questions.position
        if not items:
            return [Text(" No request waits for an answer", MUTED)]
        height = self.screen.size.height
        others = height // OTHERS_SHARE if height >= LOW_SCREEN else 0
        first = max(0, min(position - others // 2, len(items) - others - 1))
        margin = " " * (width >= ROOMY)
        keys = [
            Text.assemble(margin, line) for line in flow(self._keys(width), width - len(margin))
        ]
        lines: list[Text] = []
        for at, item in enumerate(items[first : first + others + 1], first):
            edge = ("▌", "yellow" if item.waiting else MUTED) if at == position else " "
            drawn = (self._selected if at == position else self._other)(item, width - 2)
            if at == position:
                drawn += _reason(item, width - 2, height - KEPT_ROWS - len(drawn) - len(keys))
                drawn += _cause(item, width - 2, height - KEPT_ROWS - len(drawn) - len(keys))
            for line in drawn:
                lines.append(Text.assemble(edge, line))
                lines[-1].apply_meta({"question": at})
        return lines + keys

    def _selected(self, item: RunQuestion, width: int) -> list[Text]:
        """Draws the selected question. Its path may be cut, but never its destination."""
        destination = plain(item.destination, "bold yellow" if item.waiting else "bold")
        destination = Text.assemble(zone_text.tag(item.question), destination)
        request, state = _request(item), self._state(item, width)
        whole = Text.assemble(destination, "  ", request)
        if whole.cell_len + state.cell_len < width:
            return [spread(whole, state, width)]
        if destination.cell_len + state.cell_len < width:
            return [spread(destination, state, width), fit(request, width)]
        last = joined([_size(item), _countdown(item, width)], "  ")
        return [*fold(destination, width), spread(request, last, width)]

    def _other(self, item: RunQuestion, width: int) -> list[Text]:
        why = plain(held_for(item.question), "magenta")
        destination = Text.assemble(zone_text.tag(item.question), plain(item.destination))
        text = joined([destination, _request(item), why], "  ")
        return [spread(text, self._state(item, width), width)]

    def _state(self, item: RunQuestion, width: int) -> Text:
        run = self._registry.runs.get(item.run_id)
        name = plain(run_text.name(run), MUTED) if run else Text()
        name.truncate(width // 5, overflow="ellipsis")
        return joined([_size(item), name, _countdown(item, width)], "  ")

    def _keys(self, width: int) -> list[Text]:
        if self._typing():
            return [Text("Enter or Esc ends the typing; then answer", MUTED)]
        roomy = width >= ROOMY
        item = self.questions.selected
        assert item
        verb = item.question.get("verb", "send" if "secrets" in item.question else "allow")
        scopes = item.question.get("scopes", ("once", "run", "always"))
        once = f"{verb} once" if roomy or verb != "allow" else "once"
        keys = [hint("a", once if len(scopes) > 1 else verb, style="bold green")]
        if "run" in scopes:
            keys.append(hint("r", "this run" if roomy else "run", style="bold green"))
        if "always" in scopes and "ask_rule" not in item.question:
            keys.append(hint("A", "always", style="bold green"))
        if item.question.get("can_mask"):
            keys += [
                hint("m", "mask once", style="bold magenta"),
                hint("M", "this run" if roomy else "run", style="bold magenta"),
                hint("F", "always", style="bold magenta"),
            ]
        keys.append(hint("d", "deny", style="bold red"))
        if "always" in scopes:
            keys.append(hint("D", "deny always" if roomy else "never", style="bold red"))
        if len(self.questions.choices()) > 1:
            choice = hint("w", self._covers(roomy))
            keys.append(fit(choice, min(choice.cell_len, width - 1)))
        if item.question["kind"] == "http" and (key := self._preview_key()):
            with_hint = [*keys, hint(key, "show")]
            if roomy or len(flow(with_hint, width)) == len(flow(keys, width)):
                return with_hint
        return keys

    def _covers(self, roomy: bool) -> str:
        item, choice = self.questions.selected, self.questions.applies_to
        if choice == "wildcard" and item:
            return plain(f"for {item.question['wildcard']}").plain
        if not roomy:
            return choice
        return "for this host" if choice == "host" else "for this method and path"


def _request(item: RunQuestion) -> Text:
    question = item.question
    count = (f"×{question['count']:,} ", "bold") if question["count"] > 1 else ""
    method = plain(question["method"] or "TCP", "blue")
    return Text.assemble(count, method, " ", plain(question["path"]))


def _size(item: RunQuestion) -> str:
    return f"↑ {size_text(item.question['size'])}" if "size" in item.question else ""


def _reason(item: RunQuestion, width: int, rows: int) -> list[Text]:
    """Draws the secrets that the request carries, or the rule that holds it: one row at least."""
    secrets = item.question.get("secrets", ())
    text = plain(held_for(item.question, limit=SECRETS_SHOWN), "bold magenta" if secrets else "")
    if not text:
        return []
    most = max(1, min(rows - 1, REASON_ROWS))
    if len(lines := wrap(text, width)) <= most:
        return lines
    if len(secrets) > 1:
        files = first_few(dict.fromkeys(secret["source"] for secret in secrets))
        names = first_few([secret["name"] for secret in secrets], SECRETS_SHOWN)
        text = plain(f"carries {len(secrets):,} secrets from {files}: {names}", "bold magenta")
    lines = fold(text, width)
    return [*lines[: most - 1], fit(Text().join(lines[most - 1 :]), width)][: len(lines)]


def _cause(item: RunQuestion, width: int, rows: int) -> list[Text]:
    """Draws the tool calls, then the process. In little room the innermost call keeps most."""
    steps = [plain(step) for step in without_repeats(item.question["cause"])]
    if not steps or rows < 1:
        return []
    room = width - len(_CAUSE)
    lines = [joined(steps, " → ")]
    if len(steps) > 1 and lines[0].cell_len > room:
        *_, tool, process = steps
        arrow = ("→ ", MUTED)
        lines = [tool, Text.assemble(arrow, process)]
        if rows < 3:
            program = plain(clip(process.plain.partition(" ")[0].rpartition("/")[2], room // 3))
            lines = [spread(tool, Text.assemble(arrow, program), room)]
    labels = [_CAUSE, " " * len(_CAUSE)]
    return [Text.assemble((labels[at], MUTED), fit(line, room)) for at, line in enumerate(lines)]


def _countdown(item: RunQuestion, width: int) -> Text:
    question = item.question
    if not item.waiting:
        return Text("denied", "red") if question["state"] == "denied" else Text("gave up", MUTED)
    left = max(0, math.ceil(question["deadline"] - time.time()))
    colour = "red" if left <= URGENT_SECONDS else "yellow"
    seconds = f"{left}s" if left <= 99 else duration(left * 1000)
    if width < ROOMY:
        return Text(seconds, f"bold {colour}")
    bar = meter(left / max(question["deadline"] - question["asked_at"], 1), METER_WIDTH, colour)
    return Text.assemble(bar, (f" {seconds:>6}", f"bold {colour}"), (" left", MUTED))
