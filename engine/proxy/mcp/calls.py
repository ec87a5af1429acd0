"""Records a run's MCP tool calls: a span for each until its result, and then an audit entry."""

import asyncio
import time
from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from ...approvals.decision_log import Decision
from ...llm.messages import Json, ToolResult, member
from ...llm.observer import ModelObserver
from ...llm.tool_calls import NAME_LIMIT, excerpt, label
from ...record.events import McpCalled
from ...record.schema import DecisionTrace, Outcome
from ...record.spans import OpenSpan
from ...util.text import counted, escape_controls, first_lines
from ..request_log import TrackedRequest
from ..secrets.scanner import packs_secret
from .json_rpc import id_of
from .linking import tool_call_behind

TOOLS_CALL = "tools/call"
WITHDRAWN = "the call ended before it was decided"
# Calls that wait for a result. Past this, the oldest is recorded as having none.
OPEN_LIMIT = 256
# Kinds of refusal that are counted for the summary, and that it lists.
REFUSALS_KEPT, REFUSALS_LISTED = 1000, 10


class McpSession(NamedTuple):
    """Identifies the requests that share their JSON-RPC ids."""

    destination: str
    name: str
    """`Mcp-Session-Id`, the URL that an HTTP+SSE stream has named, or else the request's span."""


@dataclass(eq=False)
class McpCall:
    session: McpSession
    id: str | float | None
    tool: str
    """Redacted, as are the arguments."""
    arguments: str
    span: OpenSpan
    tracked: TrackedRequest
    trace: DecisionTrace = field(default_factory=DecisionTrace)
    outcome: Outcome | None = None
    """That under the `mcp` rules, if its host has any."""
    deciding: asyncio.Future[Decision] | None = None

    @property
    def key(self) -> tuple[McpSession, object]:
        return self.session, self.span.id if self.id is None else self.id


class McpCalls:
    def __init__(self, models: ModelObserver) -> None:
        self._models, self._recorder = models, models.recorder
        self._open: dict[tuple[McpSession, object], McpCall] = {}
        self._refusals = Counter[tuple[str, str]]()

    def begin(self, tracked: TrackedRequest, session: McpSession, message: Json) -> McpCall:
        exchange, params = tracked.exchange, member(message, "params")
        self._recorder.redactor.known.refresh()
        tool = escape_controls(self.shown(str(params.get("name")), NAME_LIMIT))
        span = OpenSpan("mcp/call", exchange.span.id)
        span.attributes = {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": tool,
            "mcp.method.name": TOOLS_CALL,
            "server.address": exchange.host,
            "server.port": exchange.port,
            "request_span_id": exchange.span.id,
            "summary": f"{tool} at {exchange.host}",
        }
        arguments = self.shown(member(params, "arguments"))
        call = McpCall(session, id_of(message.get("id")), tool, arguments, span, tracked)
        outer_calls = cause.tool_calls if (cause := tracked.request.cause) else ()
        siblings = self._models.tools.open_at(span.start, outer_calls)
        if not (cause and cause.by_user) and (
            link := tool_call_behind(siblings, params, arguments)
        ):
            span.parent = link.span
            span.attributes |= link.attributes
            tracked.attribute_to(link.chain)
        if earlier := self._open.get(call.key):
            self.end(earlier)
        if len(self._open) >= OPEN_LIMIT:
            self.end(next(iter(self._open.values())))
        self._open[call.key] = call
        self._recorder.open_span(span)
        return call

    def is_open(self, call: McpCall) -> bool:
        return self._open.get(call.key) is call

    def answer(self, session: McpSession, message: Json) -> None:
        """Ends the call that a server's message is the response to, if there is one."""
        call = self._open.get((session, id_of(message.get("id"))))
        if not call or "method" in message:
            return
        result = member(message, "result")
        if error := member(message, "error"):
            self.end(call, "error", error=f"{error.get('code')}: {error.get('message')}")
        elif result.get("resultType") in ("input_required", "task"):
            self.end(call, result["resultType"], result)
        elif "task" in result:
            self.end(call, "task", result)
        else:
            output = ToolResult("", content).text if (content := result.get("content")) else result
            self.end(call, "error" if result.get("isError") else "ok", output)

    def cancel(self, session: McpSession, message: Json) -> None:
        """Takes a client's word that it has given up on a call."""
        if call := self._open.get((session, id_of(member(message, "params").get("requestId")))):
            self.end(call, error="the client cancelled it")

    def end(
        self,
        call: McpCall,
        result: str = "none",
        output: Json | str | None = None,
        error: str | None = None,
    ) -> None:
        """Records how a call ended, and withdraws any question about it."""
        if not self.is_open(call):
            return
        del self._open[call.key]
        exchange, span, now = call.tracked.exchange, call.span, time.time()
        decision = call.outcome or exchange.outcome
        if call.deciding:
            call.deciding.cancel()
            call.outcome, call.trace = "denied", DecisionTrace(reason=WITHDRAWN)
        if call.deciding or not call.tracked.passed:
            decision = "denied"
        if decision == "denied":
            result, output = "denied", None
            call.trace = call.trace if call.outcome == "denied" else exchange.trace
            error = error or call.trace.get("reason")
        output = None if output is None else self.shown(output)
        error = error and self.shown(error)
        known = {"gen_ai.tool.call.result": output, "error.message": error}
        span.attributes |= {name: value for name, value in known.items() if value is not None}
        span.attributes |= {"gen_ai.tool.call.arguments": call.arguments}
        span.attributes |= {"result": result, "decision": decision}
        self._recorder.end_span(span, now, failed=result in ("error", "denied"))
        self._recorder.event(
            McpCalled(
                msg=label(span.attributes["summary"], call.arguments, self._recorder.redactor),
                host=exchange.host,
                port=exchange.port,
                path=self.shown(call.tracked.request.path),
                tool=call.tool,
                input=call.arguments,
                output=output,
                error=error,
                result=result,
                decision=decision,
                rule=None if "guards" in call.trace else call.trace.get("rule"),
                duration_ms=round((now - span.start) * 1000, 1),
                span_id=span.id,
                tool_span_id=span.parent if "link" in span.attributes else None,
            )
        )
        if call.outcome == "denied":
            self._count_refusal(call)

    def end_session(self, session: McpSession) -> None:
        for call in [each for each in self._open.values() if each.session == session]:
            self.end(call)

    def close(self) -> None:
        for call in list(self._open.values()):
            self.end(call)

    def warnings(self) -> list[str]:
        """Returns the exit summary's lines about the calls that `mcp` rules refused."""
        rows = [f"{what}   ×{n}   {why}" for (what, why), n in self._refusals.most_common()]
        heading = f"{counted(self._refusals.total(), 'MCP tool call')} refused:"
        return ["\n".join([heading, *first_lines(rows, REFUSALS_LISTED)])] if rows else []

    def shown(self, value: Json | str, *limit: int) -> str:
        """Returns a value's redacted excerpt, or a note if it cannot be kept."""
        redactor = self._recorder.redactor
        try:
            text = excerpt(value, redactor, *limit)
        except (TypeError, RecursionError):
            return "[nested too deeply]…"
        return "[packs a secret]…" if packs_secret(redactor.known, text.encode()) else text

    def _count_refusal(self, call: McpCall) -> None:
        trace, where = call.trace, self._recorder.redactor.text(call.session.destination)
        line, why = trace.get("allow_with"), trace.get("reason", "").rpartition("; ")[2]
        kind = f"{call.tool} at {where}", escape_controls(f"allow with: {line}" if line else why)
        if kind in self._refusals or len(self._refusals) < REFUSALS_KEPT:
            self._refusals[kind] += 1
