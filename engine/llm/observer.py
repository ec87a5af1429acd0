"""Follows a run's model calls, and links processes and requests to the tool calls behind them."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, Protocol

from ..record.events import ModelUndecoded
from ..record.exchange import Exchange
from ..record.spans import OpenSpan
from ..record.writer import Recorder
from .decoder import ApiDecoder, TooLarge
from .framing import Budget
from .matching import launch_of, page_of, runs_among_others, runs_exactly
from .tool_calls import ToolCalls, ToolListener, label
from .turns import Turns

if TYPE_CHECKING:
    from .conversation.follower import ConversationFollower


class ToolCallMatch(NamedTuple):
    """Names the tool call that is inferred to be behind a process or a request."""

    span: str
    chain: tuple[str, ...]
    """The tool calls, outermost first, for a `Cause`."""
    evidence: str

    @property
    def attributes(self) -> dict[str, str]:
        return {"link": "inferred", "link_evidence": self.evidence}


class EndedCall(NamedTuple):
    """Describes a model call whose span is still to be written."""

    api: ApiDecoder
    span: OpenSpan
    record: Callable[[], None]
    """Writes the span."""


class CallMeter(Protocol):
    """Adds to the span of each model call, and must then record it."""

    def began(self, span: OpenSpan, exchange: Exchange) -> None: ...

    def ended(self, call: EndedCall) -> None: ...


class ModelObserver:
    """Finds the tool call behind a process or request, unless two fit. It catches up on decoding
    first, so a call that the agent has been sent is known even while its stream goes on."""

    def __init__(self, recorder: Recorder, listener: ToolListener | None = None) -> None:
        self.recorder = recorder
        self.tools = ToolCalls(recorder, listener)
        self.turns = Turns(recorder.redactor)
        self.budget = Budget()
        self.meter: CallMeter | None = None
        self._deferred: deque[Callable[[], None]] = deque()

    @cached_property
    def conversation(self) -> "ConversationFollower":
        """Is loaded by the first model call."""
        from .conversation.follower import ConversationFollower

        return ConversationFollower(self.recorder, self.tools)

    def defer(self, step: Callable[[], None]) -> None:
        """Puts a step of decoding off until the bytes have been sent on. It never outlasts a turn
        of the loop, so no more is held than one turn has read."""
        if not self._deferred:
            asyncio.get_running_loop().call_soon(self._catch_up)
        self._deferred.append(step)

    def link_process(
        self, argv: Sequence[str], at: float, outer_calls: tuple[str, ...]
    ) -> ToolCallMatch | None:
        """Returns the tool call that started a process. `outer_calls` are the parent process's, so
        what one tool call has started is never given to its sibling."""
        self._catch_up()
        if not (tools := [tool for tool in self.tools.open_at(at, outer_calls) if tool.commands]):
            return None
        launch = launch_of(argv)
        for runs in (runs_exactly, runs_among_others):
            found = {tool: each for tool in tools for each in tool.commands if runs(launch, each)}
            if len(found) > 1:
                break
            for tool, command in found.items():
                shown = label(tool.name, command.text, self.recorder.redactor)
                tool.links.add(shown)
                return ToolCallMatch(tool.span.id, (*outer_calls, shown), "command")
        return None

    def link_request(self, url: str, outer_calls: tuple[str, ...]) -> ToolCallMatch | None:
        self._catch_up()
        if not self.tools.waiting:
            return None
        fetches = [tool for tool in self.tools.open_at(time.time(), outer_calls) if tool.page]
        match [tool for tool in fetches if tool.page == page_of(url)]:
            case [tool]:
                return ToolCallMatch(tool.span.id, (*outer_calls, tool.label), "url")
            case _:
                return None

    def note_fault(self, exchange: Exchange, error: Exception) -> None:
        """Records that decoding failed. Only `TooLarge` is quoted: others might hold traffic."""
        reason = str(error) if isinstance(error, TooLarge) else "its shape is unknown"
        message = f"a model call to {exchange.host} was not fully decoded: {reason}"
        event = ModelUndecoded(
            msg=message, reason=reason, error=type(error).__name__, span_id=exchange.span.id
        )
        self.recorder.event(event)

    def close(self) -> None:
        self._catch_up()
        if "conversation" in vars(self):
            self.conversation.close()
        self.tools.close()

    def _catch_up(self) -> None:
        while self._deferred:
            self._deferred.popleft()()
