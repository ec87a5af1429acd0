"""Picks out the requests that may be MCP's, and holds those to hosts with `mcp` rules."""

import asyncio
import hashlib
import json
import re
from collections.abc import Generator
from contextlib import contextmanager

from ...approvals.authorizer import Authorizer
from ...llm.messages import Json, member
from ...llm.observer import ModelObserver
from ...policy.mcp_rules import McpRule
from ...policy.mcp_tool_use import McpToolUse
from ...record.schema import DecisionTrace
from ..credentials.reflected_secrets import ask_for_uncompressed
from ..guards import Check
from ..http import headers
from ..http.mitm_adapter import http
from ..origin import Refusal
from ..request_log import TrackedRequest
from . import strict
from .calls import WITHDRAWN, McpCalls
from .tap import McpTap, RunMcp

# Without MCP's headers, a tool call is known by its method within this many bytes of its body.
METHOD_WITHIN = 512

_CALLS = re.compile(rb'"tools\\?/call"')


class McpGuard:
    def __init__(self, authorizer: Authorizer, models: ModelObserver) -> None:
        self.calls = McpCalls(models)
        self._authorizer, self._run = authorizer, RunMcp(self.calls, models.recorder)

    def __call__(self, tracked: TrackedRequest, request: http.Request) -> Check | None:
        rule = self._authorizer.latest_policy.mcp_restriction(tracked.request)
        is_get = request.data.method == b"GET"
        if rule or self._has_marks(tracked, request, is_get):
            tracked.mcp = McpTap(self._run, tracked, request)
        if not (rule and tracked.mcp):
            return None
        check = _McpCheck(tracked, request, tracked.mcp, rule, self.calls)
        with check.refusing_doubt():
            strict.check_head(request, has_body=not tracked.sent.whole)
        if is_get and _accepts_events(request):  # A refusal may have to go into the stream.
            ask_for_uncompressed(request)
        return check

    def look_at_body(self, tracked: TrackedRequest, request: http.Request, data: bytes) -> None:
        """Taps a request if the start of its body, which `data` continues, is a tool call's."""
        if _CALLS.search((before := tracked.sent.start) + data[:METHOD_WITHIN]):
            tracked.mcp = McpTap(self._run, tracked, request)
            tracked.mcp.sent(before)

    def _has_marks(self, tracked: TrackedRequest, request: http.Request, is_get: bool) -> bool:
        if is_get:
            return _accepts_events(request)
        if self._run.streams and any(
            session.destination == tracked.request.destination for session in self._run.streams
        ):
            return True
        return any(name[:4].lower() == b"mcp-" for name, _ in request.data.headers.fields)


def _accepts_events(request: http.Request) -> bool:
    return b"text/event-stream" in b"".join(headers.values(request, b"accept"))


class _McpCheck(Check):
    def __init__(
        self,
        tracked: TrackedRequest,
        request: http.Request,
        tap: McpTap,
        rule: McpRule,
        calls: McpCalls,
    ) -> None:
        self._tracked, self._request, self._tap = tracked, request, tap
        self._rule, self._calls = rule, calls
        self._tool: str | None = None

    async def decide(self, message: bytes | None) -> None:
        with self.refusing_doubt():
            if not (found := strict.tool_call_in(self._request, message)):
                return
            if len(self._tap.calls) != 1:
                raise strict.Ambiguous("has a tool call that cannot be recorded")
        call, params = self._tap.calls[0], member(found, "params")
        self._tool = tool = params["name"]
        topic = McpToolUse(tool, call.tool, _digest(params), self._calls.shown(call.arguments))
        if self._calls.is_open(call):
            call.deciding = deciding = asyncio.ensure_future(self._tracked.decide_topic(topic))
            await asyncio.wait([deciding])
            if self._calls.is_open(call):
                call.deciding, (call.outcome, call.trace, _) = None, deciding.result()
        if call.outcome not in ("allowed", "approved"):
            raise Refusal("mcp", "", call.trace or DecisionTrace(reason=WITHDRAWN))
        if call.outcome == "approved":
            self._tracked.exchange.outcome = call.outcome
            self._tracked.exchange.trace.update(call.trace)
        self._tracked.write_ahead()

    def rewritten(self, message: bytes) -> None:
        with self.refusing_doubt():
            found = strict.tool_call_in(self._request, message)
            if (found and found["params"]["name"]) != self._tool:
                raise strict.Ambiguous("names another tool once its secrets are masked")

    @contextmanager
    def refusing_doubt(self) -> Generator[None]:
        try:
            yield
        except strict.Ambiguous as doubt:
            reason = f"the request {doubt}, so {self._rule.text} cannot be applied to it"
            raise Refusal("mcp", reason) from None


def _digest(params: Json) -> bytes:
    return hashlib.sha256(json.dumps(params.get("arguments"), sort_keys=True).encode()).digest()
