"""Lays a conversation out for a terminal or a pipe.

Only Crenel's own headings and marks start a line. All that a sandbox wrote stands behind them.
"""

import textwrap
from collections.abc import Iterable, Iterator, Mapping

from ..engine.record.schema import ConversationMessage, ToolResultPart
from ..engine.record.text_formats import time_of_day
from ..engine.transcript.transcript import Audience, ToolUse, Transcript, TranscriptEntry
from ..engine.transcript.wording import attachment_label, input_text, safe_lines, speaker
from ..engine.util.text import clip, counted, escape_controls, plain_line
from .output import DIFF_STYLES, columns, paint

# Without --full: the lines at each end of a result, those of a diff, and the characters of each.
RESULT_END, DIFF_LINES, LINE_WIDTH = 2, 12, 200
# Text is not wrapped more narrowly than this.
_NARROWEST = 20


class TranscriptText:
    """Takes messages a batch at a time, and gives the lines that each batch adds."""

    def __init__(self, folder: str, wanted: Mapping[Audience, bool], *, full: bool) -> None:
        self._wanted, self._full = wanted, full
        self._transcript = Transcript(folder=folder)
        self._columns = columns()
        self._speaker: tuple[int, str] | None = None
        self._margin = ""
        # The calls that were printed without a result, and the one that was printed last.
        self._waiting: dict[ToolUse, ConversationMessage] = {}
        self._last: ToolUse | None = None
        self._starters: set[ToolUse | None] = set()

    @property
    def hid_everything(self) -> bool:
        return bool(self._transcript.entries) and self._speaker is None

    def lines(self, messages: Iterable[ConversationMessage]) -> Iterator[str]:
        transcript, news = self._transcript, list[TranscriptEntry | tuple[ToolUse, str]]()
        for message in messages:
            known = len(transcript.entries)
            news += ((tool, message["timestamp"]) for tool in transcript.add(message))
            news += transcript.entries[known:]
            self._starters.add(transcript.starter_of(message))
        for new in news:
            if isinstance(new, tuple):
                yield from self._late_result(*new)
            elif self._wanted[new.audience]:
                yield from self._heading(new.message, new.message["timestamp"])
                self._last = new.tool
                yield from self._call(new.tool, new.message) if new.tool else self._part(new)

    def _heading(self, message: ConversationMessage, time: str) -> Iterator[str]:
        name = speaker(message)
        if self._speaker == (message["thread"], name):
            return
        if self._speaker:
            yield ""
        self._speaker = message["thread"], name
        self._margin = "" if message["purpose"] == "main" else paint("│ ", "dim")
        starter = self._transcript.starter_of(message)
        origin = paint(f" ({starter.label})", "dim") if starter else ""
        stamp = paint(f"[{time_of_day(time)[:8]}]", "dim")
        style = "bold cyan" if message["role"] == "user" else "bold"
        yield f"{self._margin}{stamp} {paint(name, style)}{origin}"

    def _part(self, entry: TranscriptEntry) -> Iterator[str]:
        part = entry.part
        if part["type"] == "attachment":
            yield self._marked("+", attachment_label(part), "dim")
        elif part["type"] == "tool_result":
            yield from self._result(part)
        elif part["type"] != "tool_call":
            style = "" if part["type"] == "text" else "dim"
            if style:
                yield self._marked("○", part["type"], style)
            for line in safe_lines(part["text"]):
                yield from self._indented("  ", line, style)

    def _call(self, tool: ToolUse, message: ConversationMessage) -> Iterator[str]:
        yield self._marked("●", tool.label + tool.line_counts, "red" if tool.failed else "green")
        if tool.edits:
            yield from self._edits(tool)
        if self._full and not tool.is_only_edits:
            for line in safe_lines(input_text(tool.call)):
                yield from self._indented("    ", line, "cyan")
        # A subagent's result belongs after its work.
        if tool.result and tool not in self._starters:
            yield from self._result(tool.result)
        else:
            self._waiting[tool] = message

    def _late_result(self, tool: ToolUse, time: str) -> Iterator[str]:
        if (message := self._waiting.pop(tool, None)) and tool.result:
            if self._last is not tool:
                yield from self._heading(message, time)
                yield self._marked("↳", tool.label, "dim")
            self._last = None
            yield from self._result(tool.result)

    def _edits(self, tool: ToolUse) -> Iterator[str]:
        rows: list[tuple[str, str]] = []
        for edit in tool.edits:
            if len(tool.edits) > 1 or edit.verb == "delete":
                rows.append((f"{edit.verb} {escape_controls(edit.path)}", "bold"))
            rows += (
                (line.sign.decode() + line.text, DIFF_STYLES[line.kind]) for line in edit.lines
            )
        shown = rows if self._full else rows[:DIFF_LINES]
        for text, style in shown:
            yield from self._excerpt("    ", text, style)
        if more := len(rows) - len(shown):
            yield from self._excerpt("    ", f"… {counted(more, 'more line')}", "dim")

    def _result(self, result: ToolResultPart) -> Iterator[str]:
        """Shortens a result to its two ends, as a command's last lines say how it went."""
        lines = result["text"].strip("\n").split("\n")
        if not self._full:
            lines = [line for line in lines if line.strip()]
        first, *rest = lines if any(lines) else ["(no output)"]
        style, failure = ("red", "failed: ") if result["failed"] else ("dim", "")
        yield from self._excerpt("  ⎿ ", failure + plain_line(first), style)
        if not self._full and (more := len(lines) - 2 * RESULT_END) > 1:
            rest[RESULT_END - 1 : -RESULT_END] = [f"… {counted(more, 'more line')}"]
        for line in rest:
            yield from self._excerpt("    ", plain_line(line), style)

    def _marked(self, mark: str, text: str, style: str) -> str:
        first, *cut = _chopped(text, self._room("   "))
        return f"{self._margin}{paint(mark, style)} {first}{'…' * bool(cut)}"

    def _excerpt(self, indent: str, text: str, style: str) -> Iterator[str]:
        limit = len(text) if self._full else min(LINE_WIDTH, self._room(indent))
        return self._indented(indent, clip(text, limit), style)

    def _indented(self, indent: str, text: str, style: str) -> Iterator[str]:
        room = self._room(indent)
        for piece in _wrapped(text, room):
            yield f"{self._margin}{paint(indent + piece, style)}".rstrip()
            indent = " " * len(indent)

    def _room(self, indent: str) -> int:
        return max(_NARROWEST, self._columns - len(indent) - 2 * bool(self._margin))


def _wrapped(text: str, room: int) -> list[str]:
    lines = textwrap.wrap(text, room) if len(text) > room else [text]
    return [piece for line in lines for piece in _chopped(line, room)]


def _chopped(text: str, room: int) -> list[str]:
    """Cuts a text into pieces that fit, though a letter may take two columns."""
    if len(text) * (1 if text.isascii() else 2) <= room:
        return [text]
    from rich.cells import chop_cells

    return chop_cells(text, room)
