"""Carries the requests of revision 2026-07-28, which has no sessions, to one shared process.

Two clients may choose the same id or progress token, so the server sees a serial number for both.
"""

import asyncio
import itertools

from ....llm.messages import Json, member
from .. import json_rpc
from .http_server import HttpReply
from .server_link import ServerLink, WaitingRequest, ZoneServer

# Seconds for which `server/discover` waits. An older server may never answer it.
DISCOVERY_PATIENCE = 10

_DISCOVER = "server/discover"
_SUBSCRIPTION = "io.modelcontextprotocol/subscriptionId"
# The errors that have an HTTP status of their own: an unknown method, and a request whose headers,
# capabilities or revision do not fit.
_STATUSES = {json_rpc.METHOD_NOT_FOUND: 404, -32020: 400, -32021: 400, -32022: 400}


class StatelessLink(ServerLink):
    def __init__(self, server: ZoneServer) -> None:
        super().__init__(server)
        self._serials = itertools.count(1)
        self._has_served = False

    def _request(self, request: WaitingRequest, message: Json, line: bytes) -> None:
        self._waiting[serial := next(self._serials)] = request
        request.reply.on_abandoned = lambda: self._cancel(serial)
        if request.progress_token is not None:
            json_rpc.meta_of(message)["progressToken"] = serial
        self._process.write(json_rpc.write(message | {"id": serial}))
        if request.method == _DISCOVER and not self._has_served:
            asyncio.get_running_loop().call_later(DISCOVERY_PATIENCE, self._unanswered, serial)

    def _cancel(self, serial: int) -> None:
        """Here a client cancels a request by closing its connection."""
        request = self._waiting.pop(serial)
        notice = {"method": "notifications/cancelled", "params": {"requestId": serial}}
        self._process.write(json_rpc.write(notice))
        if request.method == _DISCOVER:
            self._stop_if_unwanted()

    def _stop_if_unwanted(self) -> None:
        """A client whose discovery has failed begins a session, which has its own process."""
        if not (self._has_served or self._waiting):
            self.stop("was stopped, as no client had a use for it")

    def _notify(self, message: Json, line: bytes) -> None:
        if message.get("method") not in (
            None,
            "notifications/cancelled",
        ):  # Their ids mean nothing.
            self._process.write(line)

    def _route(self, message: Json, line: bytes) -> HttpReply | None:
        params, meta = member(message, "params"), json_rpc.meta_of(message)
        if "method" not in message:
            request = self._waiting.pop(message.get("id"), None)
        elif (named := meta.get(_SUBSCRIPTION, params.get("progressToken"))) is not None:
            request = self._waiting.get(json_rpc.id_of(named))
        else:  # Such as a line of its log, which names no request.
            calls = [it for it in self._waiting.values() if it.method != "subscriptions/listen"]
            request = calls[0] if len(calls) == 1 and calls[0].method != _DISCOVER else None
        if not request:
            return None
        if _SUBSCRIPTION in meta:
            meta[_SUBSCRIPTION] = request.id
        if "progressToken" in params:
            params["progressToken"] = request.progress_token
        if "method" in message:
            request.reply.send(json_rpc.write(message))
        else:
            self._respond(request, message)
        return request.reply

    def _respond(self, request: WaitingRequest, message: Json) -> None:
        self._has_served |= "result" in message
        code = member(message, "error").get("code")
        status = _STATUSES.get(code, 200) if isinstance(code, int) else 200
        if not self._has_served:  # That tells the client to try `initialize`.
            status = 400
        request.reply.finish(json_rpc.write(message | {"id": request.id}), status)
        self._stop_if_unwanted()

    def _unanswered(self, serial: int) -> None:
        if serial in self._waiting:
            self._decline(serial)

    def _decline(self, serial: object) -> None:
        text = self._server.words(f"did not answer {_DISCOVER}")
        error = {"code": json_rpc.METHOD_NOT_FOUND, "message": text}
        self._respond(self._waiting.pop(serial), {"error": error})

    def _died(self, ending: str) -> None:
        """Some older servers exit at any first message but `initialize`, which is no fault."""
        for serial, request in [*self._waiting.items()]:
            if request.method == _DISCOVER and not self._has_served:
                self._decline(serial)
        if not self.ending:
            super()._died(ending)
