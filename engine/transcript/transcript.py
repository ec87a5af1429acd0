"""Turns messages into what a person reads: words, and tool calls paired with their results.

All text is as stored: redacted, but not escaped. Only a `label` is safe to show as it is.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from ..llm.matching import commands_in
from ..llm.tool_labels import edited_files, is_script, label_line, subject_of
from ..model.zones import MAIN, zone_of
from ..record.schema import ConversationMessage, Part, ToolCallPart, ToolResultPart
from .edits import FileEdit, edits_in
from .wording import value_text

type Audience = Literal["everyone", "thinking", "internal"]
"""Who wants to see a part. `internal` is what neither the person nor the agent's screen said."""

# The values of `command` with which `str_replace_editor` changes a file.
_EDITOR_COMMANDS = ("create", "str_replace", "insert")


@dataclass(eq=False)
class ToolUse:
    """A tool call, and its result once that has been seen."""

    call: ToolCallPart
    result: ToolResultPart | None = None
    folder: str = ""
    """The run's folder, if the label is to give paths relative to it."""

    @cached_property
    def edits(self) -> list[FileEdit]:
        return edits_in(self.call["input"])

    @cached_property
    def label(self) -> str:
        """Returns one line, such as `Bash: pip install foo` or `apply_patch: a.py, b.py`."""
        name, input = self.call["name"], self.call["input"]
        if self.edits and not self._runs_command:
            subject = edited_files(input, [self._relative(edit.path) for edit in self.edits])
        elif isinstance(subject := subject_of(input, commands_in(input)), str):
            subject = subject if self._runs_command else self._relative(subject)
        return label_line(name, value_text(subject or ""))

    @property
    def is_only_edits(self) -> bool:
        """Returns whether `edits` shows all that the call asks. A script may do more than patch."""
        return bool(self.edits) and not (is_script(self.call["input"]) or self._runs_command)

    @property
    def line_counts(self) -> str:
        """Returns what follows an edit's label, such as `  +3 -1`; for other calls, nothing."""
        added, removed = (sum(edit.counts[side] for edit in self.edits) for side in (0, 1))
        return f"  +{added} -{removed}" if added or removed else ""

    def _relative(self, path: str) -> str:
        return path.removeprefix(f"{self.folder}/") if self.folder else path

    @cached_property
    def _runs_command(self) -> bool:
        commands = commands_in(self.call["input"])
        return any(each.stated and each.text not in _EDITOR_COMMANDS for each in commands)

    @property
    def failed(self) -> bool:
        return self.result is not None and self.result["failed"]


@dataclass(eq=False, slots=True)
class TranscriptEntry:
    """One part of a message. A result is an entry of its own only if its call was not seen."""

    message: ConversationMessage
    part: Part
    tool: ToolUse | None = None
    """Set if the part is a tool call."""

    @property
    def audience(self) -> Audience:
        message, kind = self.message, self.part["type"]
        is_aside = message["purpose"] in ("background", "compaction")
        if is_aside or message["role"] == "system" or kind == "context":
            return "internal"
        return "thinking" if kind == "thinking" else "everyone"


class Transcript:
    """Takes a conversation's messages in order, at a cost that does not grow with their number."""

    def __init__(self, messages: Iterable[ConversationMessage] = (), folder: str = "") -> None:
        self._folder = folder
        self.entries: list[TranscriptEntry] = []
        self.task: str | None = None
        """The first thing that the person typed."""
        self.conclusion: str | None = None
        """The main agent's latest words."""
        self.is_concluded = False
        """Whether those words ended its turn: no tool call or prompt came with or after them."""
        self._by_span: dict[str, ToolUse] = {}
        self._unanswered: dict[tuple[int, str], ToolUse] = {}
        for message in messages:
            self.add(message)

    def add(self, message: ConversationMessage) -> list[ToolUse]:
        """Appends the message's entries, and returns the earlier calls that it answers."""
        answered: list[ToolUse] = []
        for part in message["parts"]:
            if part["type"] == "tool_result" and (tool := self._call_of(message, part)):
                tool.result = part
                answered.append(tool)
            else:
                tool = self._begin(message, part) if part["type"] == "tool_call" else None
                self.entries.append(TranscriptEntry(message, part, tool))
        if message["purpose"] == "main" and zone_of(message) == MAIN:
            self._note_words(message)
        return answered

    def starter_of(self, message: ConversationMessage) -> ToolUse | None:
        """Returns the tool call that started a subagent's thread, where that is known."""
        return self._by_span.get(message.get("started_by", ""))

    def _begin(self, message: ConversationMessage, call: ToolCallPart) -> ToolUse:
        tool = self._unanswered[message["thread"], call["id"]] = ToolUse(call, folder=self._folder)
        if "span_id" in call:
            self._by_span[call["span_id"]] = tool
        return tool

    def _call_of(self, message: ConversationMessage, result: ToolResultPart) -> ToolUse | None:
        """Finds a result's call by its span, or else by its id, which some servers use again."""
        same_id = self._unanswered.pop((message["thread"], result["id"]), None)
        tool = self._by_span.get(result.get("span_id", ""), same_id)
        return tool if tool and tool.result is None else None

    def _note_words(self, message: ConversationMessage) -> None:
        parts, role = message["parts"], message["role"]
        words = "\n\n".join(part["text"] for part in parts if part["type"] == "text").strip()
        if role == "assistant":
            self.conclusion = words or self.conclusion
            self.is_concluded = bool(words) and parts[-1]["type"] != "tool_call"
        elif role == "user" and words:
            self.task = self.task or words
            self.is_concluded = False
