"""Records a run's tool calls: a span for each until its result is seen, then an audit entry."""

import asyncio
import math
import time
from collections import deque
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Protocol

import orjson

from ..record.events import ToolCalled
from ..record.redaction.redactor import REDACTED, Redactor
from ..record.spans import OpenSpan
from ..record.writer import Recorder
from ..util.text import clip
from .matching import ToolCommand, commands_in, page_of, tasks_in
from .messages import DecodedToolCall, Json, ToolResult
from .tool_labels import label_line, subject_of

# Calls that wait for a result. Past this, the oldest is recorded as having none.
OPEN_LIMIT = 128
# Init reports commands in batches, so a quick one may be heard of after its result.
ENDED_KEPT = 32
# Seconds after its result in which a call may still start a subagent, which runs in the background.
LATE_START = 60
# Characters at the end of a subagent's task by which it is known.
TASK_LIMIT = 500

# Characters of a tool's input, and of its output.
EXCERPT_LIMIT = 2000
NAME_LIMIT = 100


class ToolListener(Protocol):
    """Follows the tool calls that run in the sandbox, in order to take a checkpoint after each."""

    def tool_began(self, span_id: str, label: str) -> None: ...

    def tool_ended(self, span_id: str) -> None: ...

    def checkpoint(self) -> asyncio.Future[None] | None:
        """Is called with each model call, and returns what its reply must wait for."""


@dataclass(slots=True, eq=False)
class TrackedToolCall:
    span: OpenSpan
    id: str
    """The API's, or else the span's."""
    thread: int
    name: str
    label: str
    outer_calls: tuple[str, ...]
    """The tool calls that the agent itself runs under: none, unless an agent started it."""
    commands: list[ToolCommand] = field(default_factory=list[ToolCommand])
    page: str | None = None
    tasks: list[str] = field(default_factory=list[str])
    """What it may give a subagent to do."""
    subagents: int = 0
    links: set[str] = field(default_factory=set[str])
    """How the chains of the processes that it started name it."""
    end: float = math.inf
    """Until when it may start something."""
    doubtful: bool = False


class ToolCalls:
    def __init__(self, recorder: Recorder, listener: ToolListener | None) -> None:
        self._recorder, self._listener = recorder, listener
        self._open: dict[str, TrackedToolCall] = {}
        self._ended: deque[TrackedToolCall] = deque(maxlen=ENDED_KEPT)
        self.on_result: Callable[[str], None] = lambda _text: None

    def open_at(self, moment: float, outer_calls: tuple[str, ...]) -> list[TrackedToolCall]:
        """Returns the calls that an agent under `outer_calls` had, unanswered, at that moment."""
        siblings = (t for t in (*self._ended, *self._open.values()) if t.outer_calls == outer_calls)
        return [each for each in siblings if each.span.start <= moment <= each.end]

    @property
    def waiting(self) -> bool:
        return bool(self._open)

    def begin(
        self,
        call: DecodedToolCall,
        parent_span: str,
        outer_calls: tuple[str, ...],
        at: float,
        thread: int = 0,
    ) -> TrackedToolCall:
        self._end(call.id, None, at)
        if len(self._open) >= OPEN_LIMIT:
            self._end(next(iter(self._open)), None, at)
        span = OpenSpan("tool/call", parent_span, start=at)
        tool = self._describe(call, span, outer_calls, thread)
        self._open[tool.id] = tool
        self._recorder.open_span(tool.span)
        if self._listener and not call.hosted:
            self._listener.tool_began(tool.span.id, tool.label)
        return tool

    def answer(self, result: ToolResult, at: float, thread: int = 0) -> TrackedToolCall | None:
        """Ends the call that a new result belongs to, and returns it."""
        if tool := self._open.get(result.id) or self._unnamed(result, thread):
            self._end(tool.id, result, at)
        return tool

    def waits_for(self, result: ToolResult) -> bool:
        return result.id in self._open

    def delegation(
        self,
        is_given: Callable[[str], bool],
        outer_calls: tuple[str, ...],
        at: float,
        among: Collection[str] | None = None,
    ) -> TrackedToolCall | None:
        """Returns the call whose task a new subagent is given. With `among`, only the calls with
        those ids count, and only until they have started one."""
        fitting = [
            (not tool.subagents, len(task), tool)
            for tool in (*self._open.values(), *reversed(self._ended))
            if tool.outer_calls == outer_calls and at < tool.end + LATE_START
            if among is None or (tool.id in among and not tool.subagents)
            for task in tool.tasks
            if is_given(task)
        ]
        return max(fitting, key=lambda each: each[:2])[2] if fitting else None

    def behind(self, chain: tuple[str, ...]) -> TrackedToolCall | None:
        """Returns the innermost of the tool calls that a process runs under."""
        for tool in (*self._open.values(), *reversed(self._ended)):
            if tool.outer_calls == chain[:-1] and chain[-1] in tool.links:
                return tool
        return None

    def doubt(self, model_span: str) -> None:
        """Marks a failed reply's calls as doubtful: the agent may drop them and ask again."""
        for tool in self._open.values():
            tool.doubtful |= tool.span.parent == model_span

    def model_called(self, at: float) -> asyncio.Future[None] | None:
        """Stops doubtful calls from competing with the new reply's, though they may still get a
        result. Returns the checkpoint that follows the calls which have ended, if one runs."""
        for tool in self._open.values():
            if tool.doubtful:
                tool.end = min(tool.end, at)
                self._note_end(tool)
        return self._listener.checkpoint() if self._listener else None

    def close(self) -> None:
        for id in list(self._open):
            self._end(id, None, time.time())

    def _unnamed(self, result: ToolResult, thread: int) -> TrackedToolCall | None:
        """Finds a result's call where one of the two has no id: the first that waits, with the same
        name, in the thread's latest reply."""
        waiting = [tool for tool in self._open.values() if tool.thread == thread]
        for tool in waiting:
            is_latest = tool.span.parent == waiting[-1].span.parent
            lacks_id = tool.id == tool.span.id or not result.id
            if is_latest and lacks_id and result.name[:NAME_LIMIT] in ("", tool.name):
                return tool
        return None

    def _note_end(self, tool: TrackedToolCall) -> None:
        if self._listener:
            self._listener.tool_ended(tool.span.id)

    def _describe(
        self, call: DecodedToolCall, span: OpenSpan, outer_calls: tuple[str, ...], thread: int
    ) -> TrackedToolCall:
        redactor = self._recorder.redactor
        name = excerpt(call.name, redactor, NAME_LIMIT)
        commands = commands_in(call.input)
        shown = label(name, subject_of(call.input, commands), redactor)
        span.attributes = {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": name,
            "gen_ai.tool.type": "extension" if call.hosted else "function",
            "gen_ai.tool.call.id": excerpt(call.id or span.id, redactor, NAME_LIMIT),
            "gen_ai.tool.call.arguments": excerpt(call.input, redactor),
            "summary": shown,
        }
        tool = TrackedToolCall(span, call.id or span.id, thread, name, shown, outer_calls)
        if not call.hosted:
            tool.commands = commands
            tool.page = None if isinstance(call.input, str) else page_of(call.input.get("url"))
            # The subagent is sent a stand-in for any secret in its task.
            clean = (redactor.only_known(task).split(REDACTED) for task in tasks_in(call.input))
            ends = (max(pieces, key=len).strip()[-TASK_LIMIT:] for pieces in clean)
            tool.tasks = [*filter(None, ends)]
        return tool

    def _end(self, id: str, result: ToolResult | None, at: float) -> None:
        if not (tool := self._open.pop(id, None)):
            return
        tool.end = min(tool.end, at)
        self._ended.append(tool)
        self._note_end(tool)
        if result:
            self.on_result(result.text)
        output = result and excerpt(result.text, self._recorder.redactor)
        outcome = "none" if result is None else "error" if result.failed else "ok"
        about = tool.span.attributes
        about["result"] = outcome
        if output is not None:
            about["gen_ai.tool.call.result"] = output
        self._recorder.end_span(tool.span, at, failed=outcome == "error")
        self._recorder.event(
            ToolCalled(
                msg=tool.label,
                tool=tool.name,
                call_id=about["gen_ai.tool.call.id"],
                input=about["gen_ai.tool.call.arguments"],
                output=output,
                result=outcome,
                duration_ms=round((at - tool.span.start) * 1000, 1),
                span_id=tool.span.id,
            )
        )


def excerpt(value: Json | str, redactor: Redactor, limit: int = EXCERPT_LIMIT) -> str:
    """Returns the record's excerpt of a value: redacted first, then cut."""
    if not isinstance(value, str):
        return clip(orjson.dumps(redactor.value(value)).decode(), limit)
    return clip(redactor.head(value, limit), limit)


def label(name: str, subject: Json | str, redactor: Redactor) -> str:
    """Returns one line that names a tool call, such as `Bash: pip install foo`."""
    return label_line(name, excerpt(subject, redactor) if subject else "")
