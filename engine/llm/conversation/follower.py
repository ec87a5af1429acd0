"""Follows a run's model calls, and decides what in each is new to the conversation."""

from collections import deque
from dataclasses import dataclass, field, replace

from ...record import schema
from ...record.writer import Recorder
from ..decoder import ApiDecoder
from ..messages import Context, DecodedPart, DecodedToolCall, Json, Media, Text, ToolResult
from ..tool_calls import ToolCalls, TrackedToolCall
from .lines import ConversationLines, LineSource, as_context, stored
from .prompts import KeyedPart, PromptReader
from .threads import ConversationThread, ConversationThreads, is_summary

type _Said = list[tuple[schema.Role, schema.Part]]


@dataclass(eq=False, slots=True)
class OpenReply:
    """Holds a reply until it is in the conversation."""

    source: LineSource
    api: ApiDecoder
    continues: str | None
    typed: str
    """The last thing that the person said in the request, if that is new."""
    tools: deque[TrackedToolCall | None] = field(default_factory=deque[TrackedToolCall | None])
    """For each tool call and hosted tool's result still to be written, what tracks the call."""
    written: int = 0
    """How many of its parts have been written."""

    @property
    def attributes(self) -> dict[str, object]:
        return {"thread": self.source.thread.number, "purpose": self.source.thread.purpose}


class ConversationFollower:
    def __init__(self, recorder: Recorder, tools: ToolCalls) -> None:
        self._tools = tools
        self._prompts = PromptReader(recorder.redactor)
        self._threads = ConversationThreads(tools, recorder.thread_numbers)
        self._lines = ConversationLines(recorder)
        self._open: set[OpenReply] = set()

    def asked(
        self, api: ApiDecoder, request: Json, call: str, outer_calls: tuple[str, ...], at: float
    ) -> OpenReply | None:
        """Records what is new in a request, and ends the tool calls that it answers. Returns None
        for one that only warms a connection up."""
        prompt = self._prompts.read(api, request)
        if request.get("generate") is False and not (prompt.texts(Text) or prompt.continues):
            return None
        thread, owner = self._threads.assign(prompt, outer_calls, at)
        self._write_starter(thread, at)
        quote = thread.quote
        turn = self._threads.enter(thread, prompt)
        # What stands before a summary is kept from the history that it replaces.
        kept = max((n for n, each in enumerate(turn, 1) if is_summary(each, quote)), default=0)
        earlier, turn = prompt.earlier + turn[:kept], turn[kept:]
        results = self._answer(earlier, turn, owner, at) if owner else {}
        if owner and owner is not thread:
            self._lines.add(LineSource(owner, call, at), [("tool", r) for r in results.values()])
        said: _Said = [
            ("system", part) for text in prompt.system if (part := self._instruction(thread, text))
        ]
        for parts, is_turn in ((earlier, False), (turn, True)):
            for each in parts:
                if result := results.get(id(each)):
                    part = result if owner is thread else None
                else:
                    part = self._if_new(each, thread, is_turn, owner is thread)
                self._lines.note(each)
                if part:
                    said.append((each.role, part))
        self._lines.add(source := LineSource(thread, call, at), said)
        typed = [part["text"] for role, part in said if role == "user" and part["type"] == "text"]
        self._open.add(reply := OpenReply(source, api, prompt.continues, "".join(typed[-1:])))
        return reply

    def answered(self, reply: OpenReply, at: float) -> None:
        """Records a reply, or as much of it as came. It does nothing the second time."""
        if reply not in self._open:
            return
        self._open.remove(reply)
        api, parts = reply.api, reply.api.reply()
        keyed = [*self._prompts.keyed("assistant", parts)]
        for each in keyed:
            self._lines.note(each)
        is_whole = api.finished and not api.error
        # A conversation that the server stores keeps its id from one call to the next.
        ids = [api.id, reply.continues] if is_whole else [api.id]
        self._threads.leave(reply.source.thread, keyed, ids, is_whole)
        self._write(reply, parts, at)

    def close(self) -> None:
        self._lines.flush()

    def _answer(
        self, earlier: list[KeyedPart], turn: list[KeyedPart], owner: ConversationThread, at: float
    ) -> dict[int, schema.Part]:
        """Ends the tool calls that have results, and returns those by the `id()` of their parts.

        Some servers use an id again, so the turn's results go first, and an old one never counts.
        """
        late = [each for each in reversed(earlier) if not self._lines.has_exactly(each)]
        results: dict[int, schema.Part] = {}
        for parts in (turn, late):
            for each in parts:
                if (
                    isinstance(result := each.part, ToolResult)
                    and (parts is turn or self._tools.waits_for(result))
                    and (tool := self._tools.answer(result, at, owner.number))
                ):
                    results[id(each)] = stored(result, tool)
        return results

    def _if_new(
        self, each: KeyedPart, thread: ConversationThread, is_turn: bool, owns_results: bool
    ) -> schema.Part | None:
        """Returns a request's part as it is to be stored, unless it has been."""
        match each.part:
            case Text(text) if each.role == "system":
                return self._instruction(thread, text)
            case Text(text) if is_turn and each.role == "user":
                return self._lines.typed(thread, text)
            case Context(text) if is_turn:
                return stored(each.part) if self._lines.is_new_in(thread, text) else None
            case ToolResult() if is_turn and owns_results:
                return None if self._lines.has_exactly(each) else stored(each.part)
            case Media() if is_turn:
                return stored(each.part)
            case _:
                return None if self._lines.has(each) else as_context(each.part)

    def _instruction(self, thread: ConversationThread, text: str) -> schema.Part | None:
        return stored(Text(text)) if self._lines.is_new_in(thread, text) else None

    def _write_starter(self, thread: ConversationThread, at: float) -> None:
        """Writes the call that started a subagent before the subagent's lines, though the reply
        that holds it still streams."""
        for reply in self._open if thread.started_by else ():
            if any(tool and tool.span.id == thread.started_by for tool in reply.tools):
                parts = reply.api.reply()
                while not isinstance(parts[-1], DecodedToolCall):
                    parts.pop()
                self._write(reply, parts, at)

    def _write(self, reply: OpenReply, parts: list[DecodedPart], at: float) -> None:
        said: _Said = []
        for part in parts[reply.written :]:
            is_tool = isinstance(part, DecodedToolCall | ToolResult)
            tool = reply.tools.popleft() if is_tool and reply.tools else None
            said.append(("assistant", stored(part, tool)))
        reply.written = len(parts)
        self._lines.add(replace(reply.source, at=at), said)
