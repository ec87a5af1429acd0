"""Serves `crenel exec`: joins a client to a shim in the sandbox, and records what was run.

What is typed and printed passes through, and is not recorded.
"""

import asyncio
import itertools
import socket
from contextlib import suppress

from ..control.messages import ApprovalWaiting, Question
from ..guest import frames, protocol
from ..guest.channel import READ_SIZE, Failed, Message, decode
from ..model.cause import USER_STEP
from ..record.events import UserExecEnded, UserExecStarted
from ..record.spans import OpenSpan
from ..record.writer import Recorder
from ..util.errors import CrenelError
from .init_client import InitClient
from .processes import ProcessRecorder, command_of, label

# A shim's connection closes at most this many seconds before the news of the run's end.
_END_FOLLOWS_WITHIN = 1
_KILLED = 137


class ExecServer:
    def __init__(
        self, recorder: Recorder, init: InitClient, processes: ProcessRecorder, cwd: str
    ) -> None:
        self._recorder, self._init, self._processes, self._cwd = recorder, init, processes, cwd
        self._serials = itertools.count(-1, -1)
        self._opening: dict[int, asyncio.Future[protocol.ExecOpened]] = {}
        self._open: dict[str, OpenSpan] = {}
        self._clients: set[asyncio.StreamWriter] = set()
        self._closed = asyncio.Event()
        self._is_disconnected = False
        init.subscribe(protocol.ExecOpened, lambda it: self._opening.pop(it.serial).set_result(it))

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """Runs one client's command. The connection carries `frames` in both directions."""
        with suppress(EOFError):
            _, payload = await next_frame(reader)
            request = decode(payload)
            if not isinstance(request, protocol.StartExec):
                raise TypeError(type(request).__name__)
            span = self._begin(request.argv)
            self._clients.add(writer)
            try:
                ending = await self._run(request, span, reader, writer)
            except CrenelError as error:
                ending = Failed(error=str(error))
            finally:
                self._clients.remove(writer)
            self._end(span, ending)
            if ending and not writer.is_closing():
                writer.write(frames.pack(ending))

    async def open_shim(
        self, users: OpenSpan | None = None
    ) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        """Connects to a new shim. What it runs is the user's if it has a span, `users`."""
        serial = next(self._serials)
        if not self._init.tell(protocol.OpenExec(serial=serial, by_user=bool(users))):
            raise CrenelError("the run's own command has not begun, or has ended")
        self._opening[serial] = asyncio.get_running_loop().create_future()
        opened = await self._opening[serial]
        if not opened.fds:
            raise CrenelError(opened.error or "this machine is out of descriptors")
        if users:
            self._processes.add_users(serial, opened.pid, users)
        return await asyncio.open_connection(sock=socket.socket(fileno=opened.fds[0]))

    def announce(self, question: Question) -> None:
        """Tells the clients of a request that waits, if a command of the user's has made it."""
        if question["cause"][:1] == [USER_STEP]:
            self._tell_clients(ApprovalWaiting(question=question))

    def tell_of_connection(self, notice: protocol.Disconnected | protocol.Reconnected) -> None:
        self._is_disconnected = isinstance(notice, protocol.Disconnected)
        self._tell_clients(notice)

    def close(self) -> None:
        """Ends the spans of the commands that have died with the sandbox."""
        self._closed.set()
        for serial, opening in self._opening.items():
            if not opening.done():
                opening.set_result(protocol.ExecOpened(fds=[], serial=serial, error="it has ended"))
        for span in [*self._open.values()]:
            self._end(span, None)

    async def _run(
        self,
        request: protocol.StartExec,
        span: OpenSpan,
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
    ) -> Message | None:
        """Returns the shim's last message, or None if the run has ended."""
        if self._is_disconnected:
            raise CrenelError(f"{protocol.CONNECTION_LOST}. Try again once it is back")
        from_shim, to_shim = await self.open_shim(span)
        if not reader.at_eof():  # The client may have given up on an outage.
            to_shim.write(frames.pack(request))
        passing = asyncio.create_task(_pass_input(reader, to_shim))
        try:
            return await _pass_output(from_shim, writer)
        except (EOFError, ConnectionError):
            with suppress(TimeoutError):
                await asyncio.wait_for(self._closed.wait(), _END_FOLLOWS_WITHIN)
            return None if self._closed.is_set() else protocol.ExecExited(code=_KILLED, killed=True)
        finally:
            passing.cancel()
            to_shim.close()

    def _tell_clients(self, message: Message) -> None:
        for client in self._clients:
            if not client.is_closing():
                client.write(frames.pack(message))

    def _begin(self, argv: list[str]) -> OpenSpan:
        if self._closed.is_set():
            raise EOFError
        line = protocol.CommandLine(program="", argv=argv, more=False, cwd=self._cwd)
        command = command_of(line, self._recorder.redactor)
        shown = label(command) if argv else "a shell"
        about = {"by": "user", "argv": command["argv"], "summary": shown}
        span = OpenSpan("user/exec", self._processes.top_span, about)
        self._open[span.id] = span
        message = f"the user started {shown}"
        self._recorder.event(UserExecStarted(msg=message, argv=command["argv"], span_id=span.id))
        self._recorder.open_span(span)
        return span

    def _end(self, span: OpenSpan, ending: Message | None) -> None:
        if not self._open.pop(span.id, None):
            return
        code, how = None, "ended with the run"
        if isinstance(ending, protocol.ExecExited):
            span.attributes["exit_code"] = code = ending.code
            how = f"exited {code}"
        elif isinstance(ending, Failed):
            how = f"could not start: {ending.error}"
        message = f"{span.attributes['summary']}, which the user started, {how}"
        self._recorder.event(UserExecEnded(msg=message, exit_code=code, span_id=span.id))
        self._recorder.end_span(span, failed=bool(code) or isinstance(ending, Failed))


async def next_frame(reader: asyncio.StreamReader) -> tuple[int, bytes]:
    kind, size = frames.HEADER.unpack(await reader.readexactly(frames.HEADER.size))
    return kind, await reader.readexactly(size)


async def _pass_input(client: asyncio.StreamReader, shim: asyncio.StreamWriter) -> None:
    """Passes all on until the client has gone, and then tells the shim so."""
    with suppress(OSError):
        while (data := await client.read(READ_SIZE)) and not shim.is_closing():
            shim.write(data)
            await shim.drain()
    if not shim.is_closing():
        shim.write_eof()


async def _pass_output(shim: asyncio.StreamReader, client: asyncio.StreamWriter) -> Message:
    """Passes frames on while the client is there, and returns the last one instead."""
    while True:
        kind, payload = await next_frame(shim)
        message = decode(payload) if kind == frames.MESSAGE else None
        if isinstance(message, protocol.ExecExited | Failed):
            return message
        if not client.is_closing():
            client.write(frames.pack_data(kind, payload))
            with suppress(ConnectionError):
                await client.drain()
