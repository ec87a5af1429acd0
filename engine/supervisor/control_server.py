"""Serves the control socket. `control.client` describes the protocol."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from ..control import messages, sockets
from ..control.activity import ActivityRecord
from ..control.messages import Status
from ..control.summary import ZoneStatus
from ..guest import protocol
from ..guest.channel import Failed, Message, decode, encode
from ..util.errors import CrenelError
from .run_context import RunContext

# Changes that come faster than this reach a watcher as one.
WATCH_INTERVAL = 0.05


class ControlServer:
    def __init__(self, run: RunContext, stop: Callable[[], None]) -> None:
        self._run, self._recorder, self._stop = run, run.recorder, stop
        self._console, self._init = run.main.console, run.main.init
        self._watchers: set[asyncio.Event] = set()
        self._server: asyncio.Server | None = None
        self.activity: ActivityRecord | None = None
        self.zones: Callable[[], list[ZoneStatus]] = list
        self.kill_slow_zones: Callable[[], None] = lambda: None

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
                await self._dispatch(decode(await reader.readline()), reader, writer)
            except CrenelError as error:
                writer.write(encode(Failed(error=str(error))))
            except (AttributeError, ValueError, KeyError, TypeError) as error:
                writer.write(encode(Failed(error=f"a malformed request: {error!r}")))
        writer.close()

    async def _dispatch(
        self, request: Message, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        match request:
            case messages.WatchStatus():
                await self._watch(writer)
            case messages.WatchScreen():
                await self._watch_screen(reader, writer)
            case messages.Attach():
                await self._console.attach(reader, writer, request.person)
            case messages.SendInput():
                await self._console.feed(reader, request.keys, request.then_close)
            case messages.GetPreviews():
                self._recorder.redactor.known.refresh()
                writer.write(_reply(self._run.previews(request.span_ids)))
            case messages.GetWorkSince():
                by_user = isinstance(request, messages.GetUserWorkSince)
                writer.write(_reply(await self._run.work_since(request.moment, by_user=by_user)))
            case messages.Exec():
                execs = self._run.running(request.zone).execs
                writer.write(_reply(None))
                await execs.serve(reader, writer)
            case _:
                writer.write(_reply(self._call(request)))

    def _call(self, request: Message) -> object:
        match request:
            case messages.GetStatus():
                return self._status()
            case messages.GiveAnswer():
                return self._run.answer(request.answer)
            case messages.UndoAnswer():
                return self._run.undo()
            case messages.StopRun():
                return self._stop()
            case messages.KillSlowZones():
                return self.kill_slow_zones()
            case messages.Publish():
                ports = self._run.running(request.zone).ports
                return ports.publish(request.port, request.host_port)
            case messages.CloseOutput():
                return self._console.close_output(request.stream)
            case protocol.Resize():
                return self._console.resize(request)
            case protocol.SendSignal() | protocol.PollReader():
                return self._init.tell(request)
            case _:
                raise TypeError(type(request).__name__)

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

    async def _watch_screen(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        from .screen_preview import live_screens

        async for screen in live_screens(self._console.screen, self._recorder.redactor):
            if not self._server or reader.at_eof():
                break
            if screen:
                writer.write(_reply(screen))
                await writer.drain()

    def _status(self) -> Status:
        status: Status = {
            "questions": self._run.questions(),
            "in_flight": [request for each in self._run for request in each.proxy.in_flight()],
            "counts": self._recorder.counts,
        }
        if self.activity:
            status["activity"] = self.activity
        if self._run.meter:
            status["spending"] = self._run.meter.spending()
        alive = (each for each in self._run if not each.has_ended)
        if ports := [port for each in alive for port in each.ports.ports()]:
            status["ports"] = ports
        if zones := self.zones():
            status["zones"] = zones
        return status


def _reply(result: object) -> bytes:
    return encode(messages.Reply(result=result))
