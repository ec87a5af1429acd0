"""Formats the rows of a conversation, and the details of each."""

import time
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from rich.text import Text

from ...engine.model.cost import Cost, cost_text
from ...engine.record import text_formats
from ...engine.record.schema import Span
from ...engine.util.clock import duration, epoch, in_local_zone
from ...engine.util.text import clip, counted, first_few, plain_line
from ...engine.view.conversation_rows import ConversationRows, ItemRow
from ...engine.view.diff import DiffText, changed_words
from ...engine.view.items import Item
from ...engine.view.outline import EARLIER
from ..controls.pager import fields, json_block, pretty, section, text_block
from . import change_text, request_text, zone_text
from .markdown import StyledLine, as_written, styled_lines
from .styled_text import MUTED, ROW_LIMIT, TextPiece, fit, joined, plain, spread

# The changed lines of an edit that are shown under its folded call.
PREVIEW_LINES = 6
# From this width on, each reply has its cost at the right, in a column of the second width.
PRICED_FROM, PRICE_WIDTH = 84, 9
DURATION_WIDTH = 6
FILES_NAMED = 3
# The share of a row that the facts on its right may take, and the characters of what was blocked.
FACTS_SHARE, BLOCKED_SHOWN = 0.65, 30
# Of a longer line, the details have the rest.
LINE_SHOWN = 4 * ROW_LIMIT

_LEADS = {"prompt": ("❯ ", "bold blue"), "reply": ("● ", "magenta"), "result": ("└ ", MUTED)}
_GROUPS = {"model": "model call", "command": "command", "request": "request"}
_THREADS = {"background": "Background call", "subagent": "Subagent"}


class ConversationText:
    """Draws the rows as they are now. `waiting` holds the items whose requests await an answer."""

    def __init__(self, rows: ConversationRows, live: bool, waiting: Collection[Item]) -> None:
        self._rows, self._conversation = rows, rows.conversation
        self._live, self._waiting = live, waiting

    def row(self, row: ItemRow, width: int) -> list[Text]:
        item, is_priced = row.item, width >= PRICED_FROM
        is_words = item.kind in ("prompt", "reply", "summary") and not row.depth
        indent = min(2 * row.depth + 2 * (not is_words), width // 2)
        room = width - indent - PRICE_WIDTH * is_priced
        # What a tool call's subagent cost is among its facts.
        has_price = item.kind not in ("tool", "group") and not (
            item.kind == "summary" and row.depth
        )
        price = _price(self._cost_of(item)) if has_price else Text()
        if row.line >= 0:
            lines = self._text(row, room)
        else:
            lines = self._heading(item, room, Text() if is_priced else price)
        lines = [Text.assemble(" " * indent, line) for line in lines]
        if call := row.line == (0 if item.kind == "reply" else -1) and self._conversation.calls.get(
            item
        ):
            price = Text(cost_text(call.cost(self._live)), MUTED)
        if is_priced and price:
            price = Text(price.plain.removeprefix("cost "), price.style)
            lines[0] = spread(lines[0], price, width)
        begins_turn = not row.line and item.kind == "prompt" and self._begins_later_turn(item)
        return [Text(), *lines] if begins_turn else lines

    def details(self, item: Item) -> list[Text]:
        conversation = self._conversation
        if item.kind in ("input", "result") and item.parent:
            return self.details(item.parent)
        lines = [] if item.lines else self._heading(item, None, Text())
        if tool := conversation.tool(item):
            input = tool.call["input"]
            lines += section("Input", pretty(input) if isinstance(input, str) else _inputs(input))
            lines += section(
                "Result", pretty(conversation.text(item.result)) if item.result else ()
            )
        elif item.message is not None:
            message = conversation.message(item)
            at = in_local_zone(message["timestamp"])
            about = (item.name or item.kind.title(), at, message["purpose"])
            title = plain(f"{' · '.join(about)} · thread {message['thread']}", MUTED)
            lines += [title, *text_block(conversation.text(item))]
        elif item.event is not None:
            event = conversation.event(item)
            files = conversation.files.get(event["data"].get("step", 0), ())
            lines += section("Files", (change_text.file_name(*each) for each in files))
            lines += section("Data", json_block(event["data"]))
        elif span := conversation.span(item):
            lines += section("Attributes", fields(span["attributes"]))
        elif (cost := self._cost_of(item))["calls"]:
            lines += section("Model calls", fields(cost | {"cost_usd": cost_text(cost)}))
        if call := conversation.span(conversation.calls.get(item)):
            lines += section("Model call", fields(call["attributes"]))
        return lines

    def totals(self, width: int) -> Text:
        """Returns one line of what the whole run did and cost, as fully as fits."""
        conversation, root = self._conversation, self._conversation.root
        done = [
            counted(tools, "tool call") if (tools := root.count("tools")) else "",
            (f"{failed:,} failed", "red") if (failed := root.count("failed")) else "",
            (f"{blocked:,} blocked", "bold red") if (blocked := root.count("blocked")) else "",
        ]
        price = _price(cost := root.cost(self._live))
        price.stylize("bold")
        both = {"changed": conversation.paths, "deleted": conversation.deleted}
        touched = [(verb, paths) for verb, paths in both.items() if paths]
        counts = [
            f"{len(paths):,} {verb}" if n else f"{counted(len(paths), 'file')} {verb}"
            for n, (verb, paths) in enumerate(touched)
        ]
        files = ", ".join(counts)
        names = joined([f"{verb} {first_few(paths, FILES_NAMED)}" for verb, paths in touched])
        tokens = joined([Text(_tokens(cost), MUTED), price])
        for changed, right in ((names, tokens), (files, tokens), (names, price)):
            if (left := joined([*done, changed])).cell_len + right.cell_len + 2 <= width:
                return spread(left, right, width)
        return spread(joined([*done, files]), price, width)

    def _text(self, row: ItemRow, width: int) -> list[Text]:
        """Draws one line of an item's text."""
        item, number, _ = row
        lines = self._rows.lines(item)
        line = lines[number]
        lead = Text.assemble(_LEADS.get(item.kind, "  ") if not number else "  ")
        lead = Text() if item.kind == "input" else lead
        if self._rows.is_cut(row):
            styled = StyledLine(Text(f"▸ {counted(len(lines) - number, 'more line')}", MUTED))
        elif not isinstance(line, str):
            styled = _diff_line(lines, number)
        elif item.kind == "result":
            failed = item.parent and item.parent.own.get("failed")
            text = Text(plain_line(line[:LINE_SHOWN]), "red" if failed else MUTED)
            styled = StyledLine(text)
        else:
            styled = self._words(item, line, number)
        first, *rest = styled.wrapped(width - lead.cell_len)
        if isinstance(line, str) and len(line) > LINE_SHOWN:
            rest.append(Text("… Enter shows more", MUTED))
        return [Text.assemble(lead, first), *(Text.assemble(" " * len(lead), t) for t in rest)]

    def _words(self, item: Item, line: str, number: int) -> StyledLine:
        styled = styled_lines(self._conversation.text(item)) if item.kind == "reply" else ()
        if number < len(styled) and len(line) <= LINE_SHOWN and (found := styled[number]):
            return found
        style = {"prompt": "bold", "reply": "", "input": "", "thinking": f"italic {MUTED}"}
        return StyledLine(Text(as_written(line[:LINE_SHOWN]), style.get(item.kind, MUTED)))

    def _heading(self, item: Item, width: int | None, price: Text) -> list[Text]:
        """Draws an item's own row. With no width, nothing of it is cut."""
        left, (*facts,) = self._label(item)
        if width is None:
            return [joined([left, *facts], "  ")]
        # The facts at the end give way first, and the price never.
        while (right := joined([*facts, price], " ")).cell_len > width * FACTS_SHARE and facts[1:]:
            facts.pop()
        is_folded = self._rows.is_folded(item)
        handle = ("▸ " if is_folded else "▾ ") if self._rows.can_fold(item) else ""
        left = Text.assemble((handle, MUTED), left)
        if item.name == "compaction":
            left.append(" " + "─" * (width - left.cell_len - right.cell_len - 2), MUTED)
        preview = self._preview(item, width) if item.kind == "tool" and is_folded else ()
        return [spread(left, right, width), *preview]

    def _label(self, item: Item) -> tuple[Text, Sequence[TextPiece]]:
        """Returns what an item's row says on the left, and the facts on its right."""
        span = self._conversation.span(item)
        if item.kind == "tool":
            return self._tool(item, span)
        if span:
            draw = {"model": self._model, "request": self._request}.get(item.kind, self._command)
            label = Text.assemble(zone_text.tag(span), draw(item, span))
            return label, [self._alarm(item), self._took(span)]
        if item.kind == "summary":
            return self._summary(item), [self._alarm(item)]
        if item.kind == "group":
            label = Text(counted(len(item.children), _GROUPS[item.name]), MUTED)
            return label, [self._alarm(item)]
        if item.kind == "thread":
            other = "── Context compacted" if item.name == "compaction" else plain(item.name).plain
            name = _THREADS.get(item.name, other)
            replies = [] if item.name == "compaction" else item.of_kind("reply")
            label = joined([(name, MUTED), *map(self._opening, replies[-1:])], "  ")
            return label, [self._alarm(item)]
        if item.event is not None:
            return self._event(item)
        name = item.name or "Thinking"
        opening = self._opening(item) if self._rows.is_folded(item) else ""
        size = (counted(item.lines, "line"), MUTED) if item.lines > 1 else ""
        return joined([(name, MUTED), opening], "  "), [size]

    def _opening(self, item: Item) -> Text:
        words = self._conversation.text(item)[:ROW_LIMIT].split()
        return plain(" ".join(words), f"italic {MUTED}")

    def _tool(self, item: Item, span: Span | None) -> tuple[Text, Sequence[TextPiece]]:
        conversation = self._conversation
        tool, command = conversation.tool(item), conversation.span(item.related)
        label = (
            tool.label if tool else span["attributes"].get("summary", "") if span else "Subagent"
        )
        name, colon, subject = plain(label).plain.partition(": ")
        code = command and command["attributes"].get("exit_code")
        if item.own.get("failed"):
            state = "✗", "bold red"
        elif item.result:
            state = "✓", "green"
        else:
            state = ("…", "cyan") if self._live and not (span and span["end"]) else ("?", "yellow")
        steps = [conversation.event(each)["data"] for each in item.of_kind("step")]
        inner = item.below.get("tools")
        facts = [
            self._alarm(item),
            plain(f"exit {code}", "red") if code else "",
            ("approved", "yellow") if item.count("approved") else "",
            *map(_step_beside_call, steps),
            (counted(round(inner), "tool call"), MUTED) if inner else "",
            _price(item.cost(self._live)),
            self._took(span) if span else "",
        ]
        return Text.assemble(state, " ", (name, "bold"), " " * bool(colon), subject), facts

    def _preview(self, item: Item, width: int) -> Iterator[Text]:
        """Yields the first changed lines of a folded call that edits files."""
        tool = self._conversation.tool(item)
        if not (tool and tool.edits) or item.own.get("errors"):
            return
        lines = self._rows.lines(item.children[0])
        end = len(tool.edits) * (len(tool.edits) > 1) + sum(len(e.lines) for e in tool.edits)
        changed = [
            number
            for number, line in enumerate(lines[:end])
            if isinstance(line, str) or (line and line.kind in ("added", "removed"))
        ]
        shown = changed if len(changed) <= PREVIEW_LINES else changed[: PREVIEW_LINES - 1]
        for number in shown:
            line = _diff_line(lines, number)
            yield fit(Text.assemble("    ", line.margin, line.text), width)
        if more := len(changed) - len(shown):
            yield Text(f"    … {counted(more, 'more line')}", MUTED)

    def _model(self, item: Item, span: Span) -> Text:
        about = span["attributes"]
        model = plain(text_formats.span_subject(about), "cyan")
        if span["status"] != "error":
            return joined([model, plain(", ".join(text_formats.agent_facts(about)), MUTED)], " ")
        why = ": ".join(
            str(about[name]) for name in ("error.type", "error.message") if name in about
        )
        title = "Model call failed, retried" if item.related else "Model call failed"
        return joined([(f"✗ {title}", "bold red"), plain(why, "red"), model], "  ")

    def _request(self, _item: Item, span: Span) -> Text:
        about = span["attributes"]
        entry = {"decision": "in flight" if self._live else "cut off", "status": 0, **about}
        entry["error"] = span["status"] == "error"
        is_http = "url" in about
        parts = [
            ("→", "blue"),
            plain(about["method"] if is_http else "MCP", "blue"),
            request_text.target(entry) if is_http else plain(text_formats.span_subject(about)),
            request_text.result(entry),
            ("approved", "yellow") if entry["decision"] == "approved" else "",
        ]
        return joined(parts, " ")

    def _command(self, _item: Item, span: Span) -> Text:
        code = span["attributes"].get("exit_code")
        command = plain(text_formats.span_subject(span["attributes"]))
        return joined(
            [("$", "magenta"), command, plain(f"exit {code}", "red") if code else ""], " "
        )

    def _event(self, item: Item) -> tuple[Text, Sequence[TextPiece]]:
        event = self._conversation.event(item)
        data = event["data"]
        if item.kind == "refusal":
            return joined([("BLOCK", "bold red"), plain(_refused(event["msg"]), "red")], " "), []
        if item.kind == "stop":
            why = plain(str(data["about"]).removeprefix("is "), "red")
            return joined([("✗ Model call refused", "bold red"), why], "  "), []
        files = self._conversation.files.get(data["step"], [])
        names = [change_text.file_name(*each) for each in files[:FILES_NAMED]]
        more = data["files"] - len(names)
        refs = [plain(f"git {ref.removeprefix('refs/heads/')}", "magenta") for ref in data["refs"]]
        label = joined([*names, f"{more:,} more" if more > 0 else "", *refs], ", ")
        mark = change_text.step_mark(data["step"], data["added"], data["removed"])
        return label or Text("No file's content changed", MUTED), [mark]

    def _summary(self, item: Item) -> Text:
        """Sums up a turn: its model calls, how long it took, and what is folded away in it."""
        turn, calls = item.parent or item, self._cost_of(item)["calls"]
        names = Counter(each.name for each in item.children)
        groups = (each for each in item.children if each.kind == "group" and each.name != "model")
        folded = [
            "earlier history" * bool(names[EARLIER["tool"]]),
            "system prompt" * bool(names["System prompt"]),
            "context" * bool(names["Context"]),
            counted(names["background"], "background call") * bool(names["background"]),
            *(
                counted(len(each.children), f"other {each.name}")
                for each in groups
                if each.children
            ),
        ]
        # A subagent's time is beside its tool call.
        prompts = (each for each in turn.children if each.kind == "prompt" and turn.kind == "turn")
        prompt, took = next(prompts, None), ""
        if prompt and prompt is not (last := turn.children[-2]):
            took = f" in {duration((epoch(last.at) - epoch(prompt.at)) * 1000)}"
        parts: list[TextPiece] = [
            ("waiting for the model…", "cyan") if self._live and turn.count("open") else "",
            (counted(calls, "model call") + took, MUTED) if calls else "",
            Text(", ".join(filter(None, folded)), MUTED),
        ]
        return joined(parts)

    def _begins_later_turn(self, prompt: Item) -> bool:
        turn = prompt.parent
        return bool(turn and turn.kind == "turn" and turn.at and turn.children[0] is prompt)

    def _cost_of(self, item: Item) -> Cost:
        return ((item.kind == "summary" and item.parent) or item).cost(self._live)

    def _alarm(self, item: Item) -> Text:
        """Tells of what waits or was blocked under an item, so that folding never hides it."""
        if item in self._waiting:
            return Text("WAITING", "bold reverse yellow")
        if not (count := round(item.below.get("blocked", 0))):
            return Text()
        while not item.own.get("blocked"):
            item = next(each for each in item.children if each.count("blocked"))
        if span := self._conversation.span(item):
            about = span["attributes"]
            host = text_formats.request_target(about.get("url", "")).partition("/")[0]
            what = host or about["gen_ai.tool.name"]
        else:
            what = _refused(self._conversation.event(item)["msg"])
        more = f" +{count - 1:,}" * (count > 1)
        return Text.assemble(
            ("BLOCK", "bold reverse red"), plain(f" {clip(what, BLOCKED_SHOWN)}{more}", "red")
        )

    def _took(self, span: Span) -> Text:
        lasted = span["duration_ms"]
        if lasted is None and self._live:
            lasted = max(0, time.time() - epoch(span["start"])) * 1000
        return fit(
            Text("" if lasted is None else duration(lasted), MUTED), DURATION_WIDTH, right=True
        )


def _diff_line(lines: Sequence[DiffText], number: int) -> StyledLine:
    line = lines[number]
    if line is None or isinstance(line, str):
        return StyledLine(plain(line, "bold"))
    colour = change_text.LINE_COLOURS.get(line.kind, MUTED)
    text = Text(line._replace(data=line.data[:ROW_LIMIT]).text, colour)
    for start, end in changed_words(lines, number):
        text.stylize("reverse", start, end)
    sign = Text.assemble((f"{line.sign.decode():2}", colour))
    return StyledLine(text, sign, Text.assemble(("↳ ", MUTED)), is_code=True)


def _step_beside_call(step: dict[str, Any]) -> Text:
    """Names a call's step, with its lines unless other calls have a share in them."""
    lines = (step["added"], step["removed"]) if len(step["tool_calls"]) == 1 else (0, 0)
    return change_text.step_mark(step["step"], *lines)


def _inputs(input: dict[str, Any]) -> Iterator[Text]:
    """Yields a tool's input by field, with a text's lines as lines."""
    for name, value in input.items():
        lines = text_block(value) if isinstance(value, str) else json_block(value)
        if len(lines) == 1:
            yield Text.assemble(plain(name, MUTED), "  ", lines[0])
        else:
            yield from (plain(name, MUTED), *(Text.assemble("  ", line) for line in lines))


def _refused(message: str) -> str:
    return message.removeprefix("blocked ")


def _price(cost: Cost) -> Text:
    return Text("cost unknown" if cost["cost_usd"] is None else cost_text(cost))


def _tokens(cost: Cost) -> str:
    if not (taken := cost["input_tokens"]):
        return ""
    cached = f" ({cost['cache_read_tokens'] / taken:.0%} cached)" * bool(cost["cache_read_tokens"])
    return f"{taken:,} in{cached}, {cost['output_tokens']:,} out"
