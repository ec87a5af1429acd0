"""Runs one process of a zone's stdio server, through a shim as `crenel exec` does."""

import asyncio
from collections import deque
from typing import TYPE_CHECKING

from ...guest import frames, protocol
from ...guest.channel import Failed, Message, decode
from ...llm.decoder import TooLarge
from ...llm.framing import MESSAGE_LIMIT
from ...util.errors import CrenelError
from ..exec_server import next_frame

if TYPE_CHECKING:
    from ..supervised_sandbox import SupervisedSandbox

# As MCP asks, its stdin is closed first. These signals follow after so many seconds.
SIGNALS_AFTER = {"SIGTERM": 2, "SIGKILL": 7}


class StdioProcess:
    """It starts, and its stderr is recorded, as `read_line` is called."""

    def __init__(self, zone: "SupervisedSandbox") -> None:
        self._zone = zone
        self._shim: tuple[asyncio.StreamReader, asyncio.StreamWriter] | None = None
        start = protocol.StartExec(argv=zone.sandbox.command, env={}, terminal=None)
        self._unsent = [frames.pack(start)]
        self._lines, self._unfinished = deque[bytes](), bytearray()
        self._is_stopping = self._skips_line = False
        self.unread = 0
        self.ending = ""
        self.ended = asyncio.Event()

    def write(self, line: bytes) -> None:
        if not self._is_stopping:
            self.unread += len(line) + 1
            self._send(frames.pack_data(frames.STDIN, line + b"\n"))

    async def read_line(self) -> bytes | None:
        while not (self._lines or self.ending):
            try:
                self._take(*await next_frame(await self._output()))
            except CrenelError as error:
                self._end(f"could not start: {error}")
            except (EOFError, ConnectionError):
                self._end("was killed")
        return self._lines.popleft() if self._lines else None

    def log(self, line: bytes) -> None:
        self._zone.console.record("stdout", line + b"\n")

    def stop(self) -> None:
        if self._is_stopping:
            return
        self._is_stopping = True
        self._send(frames.pack_data(frames.STDIN, b""))
        for name, seconds in SIGNALS_AFTER.items():
            signal = frames.pack(protocol.SendSignal(name=name))
            asyncio.get_running_loop().call_later(seconds, self._send, signal)

    async def _output(self) -> asyncio.StreamReader:
        if not self._shim:
            self._shim = await self._zone.execs.open_shim()
            self._shim[1].writelines(self._unsent)
            self._unsent.clear()
        return self._shim[0]

    def _send(self, frame: bytes) -> None:
        if not self._shim:
            self._unsent.append(frame)
        elif not self._shim[1].is_closing():
            self._shim[1].write(frame)

    def _take(self, kind: int, payload: bytes) -> None:
        if kind == frames.STDOUT:
            self._split(payload)
        elif kind == frames.STDERR:
            self._zone.console.record("stderr", payload)
        else:
            self._note(decode(payload))

    def _split(self, data: bytes) -> None:
        *ends, rest = data.split(b"\n")
        for end in ends:
            if not self._skips_line:
                self._lines.append(bytes(self._unfinished + end))
            self._unfinished, self._skips_line = bytearray(), False
        if not self._skips_line:
            self._unfinished += rest
        if len(self._unfinished) > MESSAGE_LIMIT:
            self._unfinished, self._skips_line = bytearray(), True
            raise TooLarge(f"a message is over {MESSAGE_LIMIT >> 20} MB")

    def _note(self, message: Message) -> None:
        if isinstance(message, protocol.InputTaken):
            self.unread -= message.size
        elif isinstance(message, protocol.ExecExited):
            self._end(f"exited {message.code}")
        elif isinstance(message, Failed):
            self._end(f"could not start: {message.error}")

    def _end(self, ending: str) -> None:
        if self._unfinished:
            self._split(b"\n")
        self.ending = ending
        self.ended.set()
        if self._shim:
            self._shim[1].close()
