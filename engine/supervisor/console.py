"""Carries the command's standard streams into the record, and to and from attached clients."""

import asyncio
import os
import termios
from collections import defaultdict, deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import cast

from ..control import messages
from ..control.messages import Question
from ..control.summary import ExitReport
from ..guest import protocol
from ..guest.job import in_line_mode
from ..guest.protocol import Terminal
from ..record.schema import ScreenText, Stream
from ..record.writer import Recorder
from .init_client import InitClient
from .screen_client import ScreenClient

# One read a turn of the loop, so that a flood of output cannot delay an approval.
READ_SIZE = 1 << 16
# What a client that attaches late is shown of the output so far.
BACKLOG_SIZE = 1 << 18
# Past this much unsent output the command blocks, as it would on a pipe.
UNSENT_LIMIT = 1 << 20
# Seconds for the last output of a stopped command to arrive before the news of its stop.
STOP_NOTICE_DELAY = 0.03
# No event tells of a change of a terminal's mode. Most come with output, and this finds the rest.
MODE_POLL = 0.1
# Ctrl-C as a terminal sends it: plainly, by kitty's protocol, and by xterm's `modifyOtherKeys`.
_CTRL_C = (b"\x03", b"\x1b[99;5u", b"\x1b[27;5;99~")


class Console:
    def __init__(
        self,
        recorder: Recorder,
        terminal: Terminal | None,
        init: InitClient,
        *,
        relayed: bool,
        reads_screen: bool,
    ) -> None:
        """If `relayed`, the descriptors are pipes that take the place of the command's own."""
        self._relay = init if relayed else None
        self._recorder = recorder
        self._terminal_stream: Stream | None = terminal and (
            "stdout" if 1 in terminal.streams else "stderr"
        )
        self.screen: ScreenClient | None = None
        if terminal and self._terminal_stream and reads_screen:
            record = partial(self._record_screen, self._terminal_stream)
            self.screen = ScreenClient(terminal.rows, terminal.columns, record, recorder.event)
        self._shares_keyboard = terminal and not {0, 1} <= {*terminal.streams}
        self._line_mode = True
        self._outputs: dict[Stream, int] = {}
        self._stdin: int | None = None
        self._terminal: int | None = None
        self._clients: dict[asyncio.StreamWriter, bool] = {}
        self._backlog: deque[bytes] = deque()
        self._backlog_size = 0
        self._started = asyncio.Event()
        self._typing: defaultdict[int | None, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._catching_up: asyncio.Task[None] | None = None
        self.on_output: Callable[[Stream, bytes], None] = lambda _stream, _data: None
        self.on_keys: Callable[[], None] = lambda: None
        self.on_drawn: Callable[[bytes], None] = lambda _: None
        self._requests_frame = messages.pack(messages.RequestsWaiting(destinations=[]))
        self._outage_frame = b""
        init.subscribe(protocol.Stopped, self._stopped)
        init.subscribe(protocol.Reading, lambda report: self._send(messages.pack(report)))
        init.subscribe(protocol.LineMode, lambda report: self._set_mode(report.on))

    def start(self, inputs: list[int], outputs: dict[str, int], close_stdin: bool) -> None:
        """Takes the command's streams, as `guest.job.Streams` has them."""
        self._stdin = inputs[-1]
        self._terminal = inputs[0] if self._terminal_stream else None
        self._outputs = cast(dict[Stream, int], outputs)
        for fd in (*inputs, *outputs.values()):
            os.set_blocking(fd, False)
        if close_stdin:
            self._close_stdin()
        self._resume()
        self._started.set()
        if self._shares_keyboard:
            self._poll_mode()

    def record(self, stream: Stream, data: bytes) -> None:
        """Records output that has come by another way than the command's own streams."""
        self._recorder.console(stream, data)

    def has_clients(self) -> bool:
        return bool(self._clients)

    def has_person(self) -> bool:
        return any(self._clients.values())

    async def attach(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, person: bool
    ) -> None:
        """Serves one client's output until it leaves. It sends a byte when it gets a keyboard."""
        writer.transport.set_write_buffer_limits(high=UNSENT_LIMIT // 2)
        writer.write(messages.pack(messages.Attached(terminal=self._terminal_stream)))
        writer.writelines([*self._backlog, self._mode_frame(), messages.pack(messages.CaughtUp())])
        writer.write(self._requests_frame + self._outage_frame)
        self._clients[writer] = person
        try:
            while await reader.read(1):
                self._clients[writer] = True
        finally:
            del self._clients[writer]

    async def feed(self, reader: asyncio.StreamReader, keys: bool, then_close: bool) -> None:
        """Passes one client's input on: its `keys` to the terminal, or else its stdin."""
        await self._started.wait()
        fd = self._terminal if keys else self._stdin
        with suppress(OSError):  # The command has closed its input.
            while data := await reader.read(READ_SIZE):
                self.on_keys()
                if keys and self._relay and any(key in data for key in _CTRL_C):
                    self._relay.note_interrupt()
                async with self._typing[fd]:
                    await self._write(fd, data)
        if then_close:
            async with self._typing[fd]:
                self._close_stdin()

    def resize(self, size: protocol.Resize) -> None:
        if self._terminal is None:
            return
        if self.screen:
            self.screen.resize(size.rows, size.columns)
        if self._relay:
            self._relay.tell(size)
        else:
            termios.tcsetwinsize(self._terminal, (size.rows, size.columns))

    def close_output(self, stream: Stream) -> None:
        """Closes an output whose reader has gone, so that the command learns of it by SIGPIPE."""
        if (fd := self._outputs.pop(stream, None)) is not None:
            asyncio.get_running_loop().remove_reader(fd)
            os.close(fd)

    def announce(self, question: Question) -> None:
        self._look_at_mode()
        self._send(messages.pack(messages.ApprovalWaiting(question=question)))

    def tell_of_slow_transfer(self, seconds: int) -> None:
        self._send(messages.pack(messages.LastTransferSlow(seconds=seconds)))

    def tell_of_slow_stop(self, zone: str) -> None:
        self._send(messages.pack(messages.ZoneSlowToStop(zone=zone)))

    def tell_of_connection(self, notice: protocol.Disconnected | protocol.Reconnected) -> None:
        self._send(frame := messages.pack(notice))
        self._outage_frame = frame if isinstance(notice, protocol.Disconnected) else b""

    def show_requests(self, destinations: list[str]) -> None:
        frame = messages.pack(messages.RequestsWaiting(destinations=destinations))
        if frame != self._requests_frame:
            self._requests_frame = frame
            self._send(frame)

    async def drain(self) -> None:
        """Reads and records what the command left in its pipes, however slow the clients are."""
        outputs, self._outputs = self._outputs, {}
        for fd in outputs.values():
            asyncio.get_running_loop().remove_reader(fd)
        for stream, fd in outputs.items():
            while (data := _read(fd)) or (data is None and self._relay):
                if data:
                    self._take(stream, data)
                else:  # The last of it is still on its way.
                    await readable(fd)
            os.close(fd)

    async def finish_recording(self) -> None:
        if self.screen:
            await self.screen.finish()

    async def end(self, report: ExitReport) -> None:
        self._send(messages.pack(messages.RunEnded(report=report)))
        for writer in list(self._clients):
            writer.transport.set_write_buffer_limits(high=0)
        await self._flush_clients()

    def _stopped(self, report: protocol.Stopped) -> None:
        asyncio.get_running_loop().call_later(STOP_NOTICE_DELAY, self._send, messages.pack(report))

    def _poll_mode(self) -> None:
        asyncio.get_running_loop().call_later(MODE_POLL, self._poll_mode)
        if self._relay:
            self._relay.tell(protocol.PollMode())
        self._look_at_mode()

    def _look_at_mode(self) -> None:
        if self._terminal is not None and not self._relay:
            self._set_mode(in_line_mode(self._terminal))

    def _set_mode(self, line_mode: bool) -> None:
        if line_mode != self._line_mode:
            self._line_mode = line_mode
            self._send(self._mode_frame())

    def _mode_frame(self) -> bytes:
        return messages.pack(protocol.LineMode(on=self._line_mode))

    def _pump(self, stream: Stream) -> None:
        if data := _read(self._outputs[stream]):
            self._take(stream, data)
        elif data is not None:
            self.close_output(stream)

    def _take(self, stream: Stream, data: bytes) -> None:
        if stream == self._terminal_stream:
            self._look_at_mode()  # Before the output, which may ask the terminal something.
            self.on_drawn(data)
        if self.screen and stream == self._terminal_stream:
            self.screen.add(data)
        else:
            self._recorder.console(stream, data)
        if self.screen and self.screen.is_behind:
            self._hold_output()
        self.on_output(stream, data)
        frame = messages.pack_output(stream, data)
        self._remember(frame)
        self._send(frame)

    def _record_screen(self, stream: Stream, shown: bytes | ScreenText) -> None:
        if isinstance(shown, bytes):
            self._recorder.console(stream, shown)
        else:
            self._recorder.screen(stream, shown)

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
            if writer.transport.get_write_buffer_size() > UNSENT_LIMIT:
                self._hold_output()

    def _hold_output(self) -> None:
        self._catching_up = self._catching_up or asyncio.create_task(self._catch_up())

    async def _catch_up(self) -> None:
        for fd in self._outputs.values():
            asyncio.get_running_loop().remove_reader(fd)
        await self._flush_clients()
        if self.screen:
            await self.screen.catch_up()
        self._catching_up = None
        self._resume()

    async def _flush_clients(self) -> None:
        for writer in list(self._clients):
            with suppress(ConnectionError):
                await writer.drain()

    def _resume(self) -> None:
        for stream, fd in self._outputs.items():
            asyncio.get_running_loop().add_reader(fd, self._pump, stream)

    async def _write(self, fd: int | None, data: bytes) -> None:
        while data:
            if fd is None or fd not in (self._stdin, self._terminal):
                raise BrokenPipeError
            try:
                data = data[os.write(fd, data) :]
            except BlockingIOError:
                await writable(fd)

    def _close_stdin(self) -> None:
        if self._stdin is not None and self._stdin != self._terminal:
            os.close(self._stdin)
            self._stdin = None


def _read(fd: int) -> bytes | None:
    """Returns what has come, which is empty at the end, or None if nothing has yet."""
    try:
        return os.read(fd, READ_SIZE)
    except BlockingIOError:
        return None
    except OSError:  # How a terminal says that its other end has closed.
        return b""


async def readable(fd: int) -> None:
    loop = asyncio.get_running_loop()
    arrived = asyncio.Event()
    loop.add_reader(fd, arrived.set)
    try:
        await arrived.wait()
    finally:
        loop.remove_reader(fd)


async def writable(fd: int) -> None:
    loop = asyncio.get_running_loop()
    room = asyncio.Event()
    loop.add_writer(fd, room.set)
    try:
        await room.wait()
    finally:
        loop.remove_writer(fd)
