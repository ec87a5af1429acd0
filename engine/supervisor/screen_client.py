"""Sends a terminal's output through the screen reader, from the first time that it redraws.

The reader is another process, so neither its start nor its work delays the terminal, and its crash
harms nothing else. Output is then recorded as it was printed.
"""

import asyncio
import re
import socket
import subprocess
import sys
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress

import orjson

from ..guest.channel import take_frames
from ..process import spawn
from ..record.events import Report, ScreenUnread
from ..record.schema import ScreenText
from ..screen import protocol
from ..screen.protocol import HEADER, NO_PICTURE, SIZE, PacketKind, ScreenPicture, packet
from ..screen.redraws import PlainOutput

READER = (sys.executable, "-I", "-m", f"{protocol.__package__}.reader_process")
# Past this much unread output the command blocks, as it would on a slow terminal.
UNREAD_LIMIT = 16 << 20
# Seconds that the reader then has to catch up, and that it has at the end of the run.
PATIENCE = 10
# A few bytes can fill many screens. Redacting more than this at once would hold up the run.
PACKET_LIMIT = 4 << 20
READ_SIZE = 1 << 16
# Bytes of the latest drawing that are kept, to stand in for the screen if the reader fails.
DRAWN_KEPT = 1 << 16

# Output may be cut before one of these without splitting a secret.
_BREAK = re.compile(rb"[\n\x1b]|\Z")


class ScreenClient:
    def __init__(
        self, rows: int, columns: int, record: Callable[[bytes | ScreenText], None], report: Report
    ) -> None:
        self._size, self._record, self._report = (rows, columns), record, report
        self._plain = PlainOutput()
        self._serving: asyncio.Task[None] | None = None
        self._writer: asyncio.StreamWriter | None = None
        self._unsent: list[bytes] = []
        self._unread: deque[bytes] = deque()
        self._unread_size = 0
        self._drawn: bytearray | None = None
        """The latest output that the reader has drawn, or None while it passes output on."""
        self._has_room = asyncio.Event()
        self._pictures: deque[asyncio.Future[ScreenPicture | None]] = deque()
        self._is_finishing = False
        self.changes = 0
        """Grows with all that may change the picture."""

    @property
    def is_behind(self) -> bool:
        return self._unread_size > UNREAD_LIMIT

    def add(self, data: bytes) -> None:
        if not self._serving:
            plain, data = self._plain.split(data)
            if plain:
                self._record(plain)
            if not data:
                return
            self._serving = asyncio.create_task(self._serve())
            self.resize(*self._size)
            self._send(PacketKind.RECORDED, self._plain.recent)
            self._record({"lines": [], "picked": []})  # The reader has the unfinished line too.
        if self._serving.done():
            self._record(data)
            return
        self.changes += 1
        self._unread.append(data)
        self._unread_size += len(data)
        self._send(PacketKind.OUTPUT, data)

    def resize(self, rows: int, columns: int) -> None:
        self._size = rows, columns
        if self._serving and not self._serving.done():
            self._send(PacketKind.RESIZE, SIZE.pack(rows, columns))
            self.changes += 1

    async def picture(self) -> ScreenPicture | None:
        """Returns the screen after all output so far, or None if that ends within a frame."""
        if not self._serving or self._serving.done() or self._is_finishing:
            return NO_PICTURE
        self._pictures.append(taken := asyncio.get_running_loop().create_future())
        self._send(PacketKind.PICTURE)
        return await asyncio.shield(taken)

    async def catch_up(self) -> None:
        """Waits while the reader is far behind. One that is too slow is ended."""
        if self._serving and self.is_behind:
            self._has_room.clear()
            try:
                await asyncio.wait_for(self._has_room.wait(), PATIENCE)
            except TimeoutError:
                self._serving.cancel()
                await asyncio.wait([self._serving])

    async def finish(self) -> None:
        """Waits until all output has been passed on, with what is left on the screen."""
        if self._serving:
            self._is_finishing = True
            self._send(None)
            if not (await asyncio.wait([self._serving], timeout=PATIENCE))[0]:
                self._serving.cancel()
                await asyncio.wait([self._serving])

    def _send(self, kind: PacketKind | None, payload: bytes = b"") -> None:
        """Sends a packet, or with None the end of the stream, once there is a connection."""
        self._unsent.append(b"" if kind is None else packet(kind, payload, time.monotonic()))
        self._flush()

    def _flush(self) -> None:
        if self._writer:
            for data in self._unsent:
                if not self._writer.is_closing():
                    self._writer.write(data) if data else self._writer.write_eof()
            self._unsent.clear()

    async def _serve(self) -> None:
        problem = "it stopped"
        try:
            if await self._run_reader() == 0:
                problem = ""
        except asyncio.CancelledError:
            problem = "it was too slow"
        except (OSError, ValueError) as error:
            problem = str(error)
        self._unsent.clear()
        self.changes += 1
        while self._pictures:
            self._pictures.popleft().set_result(NO_PICTURE)
        if problem:
            message = f"the screen's reader failed ({problem}), so the log goes on with raw output"
            self._report(ScreenUnread(msg=message))
            if self._drawn:
                self._record(bytes(self._drawn))
        while self._unread:
            self._record(self._unread.popleft())
        self._unread_size = 0
        self._has_room.set()

    async def _run_reader(self) -> int:
        ours, theirs = socket.socketpair()
        with theirs:
            process = subprocess.Popen(
                READER,
                stdin=theirs.fileno(),
                stdout=theirs.fileno(),
                stderr=subprocess.DEVNULL,
                **spawn.popen_options(),
            )
        try:
            reader, self._writer = await asyncio.open_unix_connection(sock=ours)
            self._flush()
            unread = bytearray()
            with suppress(ConnectionError):
                while data := await reader.read(READ_SIZE):
                    unread += data
                    for (kind, _), payload in take_frames(unread, HEADER):
                        self._take(kind, payload)
                    if len(unread) > PACKET_LIMIT:
                        raise ValueError("one frame held too much text")
                    await asyncio.sleep(0)  # A flood of output must not delay an approval.
            return process.wait()  # Its socket closes only as it exits.
        finally:
            process.kill()
            process.wait()
            if self._writer:
                self._writer.transport.abort()

    def _take(self, kind: int, payload: bytes) -> None:
        if kind == PacketKind.OUTPUT:
            self._record(payload)
            self._drawn = None
        elif kind == PacketKind.TEXT:
            self._record(orjson.loads(payload))
            self._drawn = self._drawn or bytearray()
        elif kind == PacketKind.PICTURE:
            picture = orjson.loads(payload)
            self._pictures.popleft().set_result(picture)
        else:
            self._note_read(self._unread.popleft())

    def _note_read(self, data: bytes) -> None:
        self._unread_size -= len(data)
        if self._unread_size <= UNREAD_LIMIT // 2:
            self._has_room.set()
        if (drawn := self._drawn) is not None:
            drawn += data
            if len(drawn) > DRAWN_KEPT and (cut := _BREAK.search(drawn, len(drawn) - DRAWN_KEPT)):
                del drawn[: cut.start()]
