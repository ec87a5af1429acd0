"""Serves the control socket. `control.client` describes the protocol."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import orjson

from ..approvals.authorizer import Authorizer
from ..control import frames, sockets
from ..control.messages import Status
from ..record.writer import Recorder
from ..util.errors import CrenelError
from .console import Console
from .init_client import InitClient
from .proxy_listener import ProxyListener
from .work_log import WorkLog

# Changes that come faster than this reach a watcher as one.
WATCH_INTERVAL = 0.05


class ControlServer:
    def __init__(
        self,
        recorder: Recorder,
        authorizer: Authorizer,
        proxy: ProxyListener,
        console: Console,
        init: InitClient,
        work: WorkLog,
    ) -> None:
        self._work = work
        self._recorder, self._authorizer, self._proxy, self._console = (
            recorder,
            authorizer,
            proxy,
            console,
        )
        self._watchers: set[asyncio.Event] = set()
        self._server: asyncio.Server | None = None
        self._calls: dict[str, Callable[..., object]] = {
            "status": self._status,
            "answer": authorizer.answer,
            "undo": authorizer.undo,
            "stop": init.stop,
            "signal": init.signal,
            "knock": init.poll_tty_reader,
            "resize": console.resize,
            "close_output": console.close_output,
        }
        authorizer.on_change = proxy.on_change = self.changed

    async def start(self) -> None:
        listener = sockets.listen(sockets.control_path(self._recorder.run_id))
        # Not `start_unix_server`, which looks the socket up by a name that was only lent to it.
        self._server = await asyncio.start_server(self._serve, sock=listener)

    def close(self) -> None:
        if self._server:
            self._server.close()
            self._server = None
        self.changed()

    def changed(self) -> None:
        for watcher in self._watchers:
            watcher.set()

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(ConnectionError):
            try:
                await self._dispatch(orjson.loads(await reader.readline()), reader, writer)
            except CrenelError as error:
                writer.write(orjson.dumps({"error": str(error)}) + b"\n")
            except (ValueError, KeyError, TypeError) as error:
                writer.write(orjson.dumps({"error": f"a malformed request: {error!r}"}) + b"\n")
        writer.close()

    async def _dispatch(
        self, request: dict[str, Any], reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        match request.pop("op"):
            case "watch":
                await self._watch(writer)
            case "attach":
                # The console writes its backlog before it first waits.
                caught_up = frames.pack(frames.CAUGHT_UP, b"")
                asyncio.get_running_loop().call_soon(writer.write, caught_up)
                await self._console.attach(reader, writer, **request)
            case "input":
                await self._console.feed(reader, **request)
            case "work":
                writer.write(_reply(await self._work.since(request["since"])))
            case op:
                writer.write(_reply(self._calls[op](**request)))

    async def _watch(self, writer: asyncio.StreamWriter) -> None:
        self._watchers.add(changed := asyncio.Event())
        try:
            while self._server and not writer.is_closing():
                changed.clear()
                writer.write(_reply(self._status()))
                await writer.drain()
                await asyncio.sleep(WATCH_INTERVAL)
                await changed.wait()
        finally:
            self._watchers.discard(changed)

    def _status(self) -> Status:
        return {
            "questions": self._authorizer.questions(),
            "in_flight": self._proxy.in_flight(),
            "counts": self._recorder.counts,
        }


def _reply(result: object) -> bytes:
    return orjson.dumps({"result": result}) + b"\n"
