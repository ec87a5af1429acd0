"""The command's standard streams: into the record, and to and from the attached clients."""

import asyncio
import os
import termios
from collections import deque
from contextlib import suppress

import orjson

from ..control import frames
from ..control.frames import Ending
from ..control.messages import Question
from ..record.schema import Stream
from ..record.writer import Recorder
from ..sandbox.sandbox import Launched
from .init_link import InitLink

# One read a turn of the loop, so that a flood of output cannot delay an approval.
READ_SIZE = 1 << 16
# What a client that attaches late is shown of the output so far.
BACKLOG_SIZE = 1 << 18
# Past this much unsent output the command blocks, as it would on a pipe.
UNSENT_LIMIT = 1 << 20

_KINDS: dict[Stream, bytes] = {"stdout": frames.STDOUT, "stderr": frames.STDERR}


class Console:
    def __init__(self, recorder: Recorder, has_terminal: bool, relay: InitLink | None) -> None:
        """With `relay`, the descriptors are pipes that stand in for the command's own."""
        self._relay = relay
        self._recorder = recorder
        self._has_terminal = has_terminal
        self._outputs: dict[Stream, int] = {}
        self._stdin: int | None = None
        self._terminal: int | None = None
        self._clients: dict[asyncio.StreamWriter, bool] = {}
        self._backlog: deque[bytes] = deque()
        self._backlog_size = 0
        self._started = asyncio.Event()
        self._typing = asyncio.Lock()
        self._catching_up: asyncio.Task[None] | None = None

    def start(self, launched: Launched, close_stdin: bool) -> None:
        self._stdin = launched.stdin
        self._terminal = launched.stdin if self._has_terminal else None
        self._outputs = dict(zip(_KINDS, launched.outputs, strict=False))
        for fd in (launched.stdin, *launched.outputs):
            os.set_blocking(fd, False)
        if close_stdin:
            self._close_stdin()
        self._resume()
        self._started.set()

    def has_person(self) -> bool:
        return any(self._clients.values())

    async def attach(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, person: bool
    ) -> None:
        """Serves one client's output until it leaves."""
        writer.transport.set_write_buffer_limits(high=UNSENT_LIMIT // 2)
        writer.write(frames.pack(frames.HELLO, orjson.dumps(self._has_terminal)))
        writer.writelines(self._backlog)
        self._clients[writer] = person
        try:
            await reader.read(1)
        finally:
            del self._clients[writer]

    async def feed(self, reader: asyncio.StreamReader, then_close: bool) -> None:
        await self._started.wait()
        with suppress(OSError):  # The command has closed its input.
            while data := await reader.read(READ_SIZE):
                async with self._typing:
                    await self._write(data)
        if then_close:
            async with self._typing:
                self._close_stdin()

    def resize(self, rows: int, columns: int) -> None:
        if self._terminal is None:
            return
        if self._relay:
            self._relay.resize(rows, columns)
        else:
            termios.tcsetwinsize(self._terminal, (rows, columns))

    def close_output(self, stream: Stream) -> None:
        """The reader of a pipe has gone, and the command should learn it by SIGPIPE."""
        if (fd := self._outputs.pop(stream, None)) is not None:
            asyncio.get_running_loop().remove_reader(fd)
            os.close(fd)

    def announce(self, question: Question) -> None:
        notice: frames.Notice = {"question": question, "line_mode": self._line_mode()}
        self._send(frames.pack(frames.NOTICE, orjson.dumps(notice)))

    def drain(self) -> None:
        """Takes what the command left in its pipes."""
        for stream, fd in list(self._outputs.items()):
            os.set_blocking(fd, bool(self._relay))  # The last of it may still be on its way.
            while self._pump(stream):
                pass
            self.close_output(stream)

    async def end(self, ending: Ending) -> None:
        self._send(frames.pack(frames.ENDING, orjson.dumps(ending)))
        for writer in list(self._clients):
            writer.transport.set_write_buffer_limits(high=0)
        await self._flush_clients()

    def _line_mode(self) -> bool:
        """A program that reads single keys may be drawing, whichever screen it is on."""
        if self._relay:
            return self._relay.line_mode
        return self._terminal is None or bool(termios.tcgetattr(self._terminal)[3] & termios.ICANON)

    def _pump(self, stream: Stream) -> bool:
        try:
            data = os.read(self._outputs[stream], READ_SIZE)
        except BlockingIOError:
            return False
        except OSError:  # How a terminal says that its other end has closed.
            data = b""
        if not data:
            self.close_output(stream)
            return False
        self._recorder.console(stream, data)
        frame = frames.pack(_KINDS[stream], data)
        self._remember(frame)
        self._send(frame)
        return True

    def _remember(self, frame: bytes) -> None:
        self._backlog.append(frame)
        self._backlog_size += len(frame)
        while self._backlog_size > BACKLOG_SIZE:
            self._backlog_size -= len(self._backlog.popleft())

    def _send(self, frame: bytes) -> None:
        for writer in self._clients:
            if writer.is_closing():
                continue
            writer.write(frame)
            if writer.transport.get_write_buffer_size() > UNSENT_LIMIT and not self._catching_up:
                self._catching_up = asyncio.create_task(self._catch_up())

    async def _catch_up(self) -> None:
        for fd in self._outputs.values():
            asyncio.get_running_loop().remove_reader(fd)
        await self._flush_clients()
        self._catching_up = None
        self._resume()

    async def _flush_clients(self) -> None:
        for writer in list(self._clients):
            with suppress(ConnectionError):
                await writer.drain()

    def _resume(self) -> None:
        for stream, fd in self._outputs.items():
            asyncio.get_running_loop().add_reader(fd, self._pump, stream)

    async def _write(self, data: bytes) -> None:
        while data:
            if self._stdin is None:
                raise BrokenPipeError
            try:
                data = data[os.write(self._stdin, data) :]
            except BlockingIOError:
                await writable(self._stdin)

    def _close_stdin(self) -> None:
        if self._stdin is not None and self._terminal is None:
            os.close(self._stdin)
            self._stdin = None


async def writable(fd: int) -> None:
    loop = asyncio.get_running_loop()
    room = asyncio.Event()
    loop.add_writer(fd, room.set)
    try:
        await room.wait()
    finally:
        loop.remove_writer(fd)
