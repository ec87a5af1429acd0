"""Presents one TCP connection as plain bytes: TLS, batched writes, back pressure and half-close."""

import asyncio
import ssl
from collections.abc import Callable
from contextlib import suppress
from typing import Protocol, cast

from .reset import reset
from .tls import TlsSession

# What may wait in either direction before its source is paused. Two of uvloop's reads fit.
BUDGET = 512 * 1024
# Smaller writes wait for the end of the loop's turn and share one TLS record and system call.
BATCH = 32 * 1024


class Receiver(Protocol):
    def received(self, data: bytes) -> None: ...

    def ended(self, error: Exception | None) -> None:
        """Is called when no more will arrive. An error follows a clean end if a write fails."""

    def drained(self) -> None:
        """Is called when the transport is no longer `full`."""


class Transport(asyncio.Protocol):
    """A byte stream over TCP and any TLS. Until a receiver is attached, input goes to `inbox`."""

    _transport: asyncio.Transport

    def __init__(self, open_transports: set["Transport"], *, lingers: bool = False) -> None:
        self._open_transports = open_transports
        self._lingers = lingers
        self._loop = asyncio.get_running_loop()
        self._receiver: Receiver | None = None
        self._sessions: list[TlsSession] = []
        self._batch: list[bytes] = []
        self._batch_size = 0
        self._pauses: set[str] = set()
        self._changed = asyncio.Event()
        self._writable = True
        self._closed = False
        self._lost = False
        self.inbox = b""
        self.full = False
        self.at_end = False
        self.error: Exception | None = None
        self.unclean_eof = False
        """Whether TLS ended without close_notify. Set it to end this side in the same way."""

    @property
    def tls(self) -> TlsSession | None:
        return self._sessions[-1] if self._sessions else None

    @property
    def backlog(self) -> int:
        return 0 if self._lost else self._transport.get_write_buffer_size()

    async def until(self, condition: Callable[[], object]) -> bool:
        """Waits for a condition on the inbox or the handshake. False if the input ends first."""
        while not condition():
            if self.at_end:
                return False
            await self._change()
        return True

    async def until_lost(self) -> None:
        while not self._lost:
            await self._change()

    async def start_tls(self, session: TlsSession) -> None:
        """Performs a TLS handshake, inside any earlier session. Raises `OSError`."""
        self.flush()
        self._sessions.append(session)
        self._decrypt(self.take_inbox(), len(self._sessions) - 1)
        if not await self.until(lambda: session.established):
            raise self.error or ConnectionError("closed during the TLS handshake")

    def take_inbox(self) -> bytes:
        data, self.inbox = self.inbox, b""
        self.pause("inbox", False)
        return data

    def attach(self, receiver: Receiver) -> None:
        self._receiver = receiver
        ended = self.at_end
        if data := self.take_inbox():
            receiver.received(data)
        if ended and self._receiver is receiver:
            receiver.ended(self.error)

    def detach(self, unread: bytes) -> None:
        self._receiver, self.inbox = None, unread
        for reason in list(self._pauses):
            self.pause(reason, False)

    def pause(self, reason: str, paused: bool) -> None:
        """Adds or removes a reason to stop reading. Reading resumes when none is left."""
        if paused == (reason in self._pauses):
            return
        self._pauses ^= {reason}
        if self.at_end or self._transport.is_closing():
            return
        if self._pauses:
            self._transport.pause_reading()
        else:
            self._transport.resume_reading()

    def write(self, data: bytes) -> None:
        self._batch.append(data)
        self._batch_size += len(data)
        if self._batch_size >= BATCH:
            self.flush()
        elif len(self._batch) == 1:
            self._loop.call_soon(self._flush_batch)

    def flush(self) -> None:
        data = b"".join(self._batch)
        self._batch.clear()
        self._batch_size = 0
        try:
            self._send(data)
        except ssl.SSLError as error:
            self.abort()
            self._end(error)

    def write_eof(self) -> None:
        self.flush()
        if self.tls and not self.unclean_eof:
            self.tls.shut_down()
            self.flush()
        if self._writable and not self._transport.is_closing():
            with suppress(OSError):
                self._transport.write_eof()
        self._writable = False

    def close(self) -> None:
        """Sends what is left, and closes. One that lingers discards input until the other end
        closes: unread input would turn the close into a reset, which can destroy a reply."""
        self._closed = True
        self.detach(b"")
        self.write_eof()
        if self.at_end or not self._lingers:
            self._transport.close()

    def abort(self) -> None:
        self._closed, self._writable = True, False
        if not self._lost:
            reset(self._transport)

    def end_now(self) -> None:
        """Closes without waiting for the other end. Only output that is stuck is lost."""
        self.flush()
        self._closed, self._writable = True, False
        self._transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._transport.set_write_buffer_limits(BUDGET)
        self._open_transports.add(self)

    def data_received(self, data: bytes) -> None:
        if not self._closed and not self.at_end:
            self._decrypt(data, 0)

    def eof_received(self) -> bool:
        self.unclean_eof = self.tls is not None and not self.tls.ended
        self._end(None)
        return not self._closed

    def connection_lost(self, exc: Exception | None) -> None:
        self._lost, self._writable = True, False
        self._open_transports.discard(self)
        self._end(exc or ConnectionError("the connection was closed"))
        self._receiver = None
        self._changed.set()

    def pause_writing(self) -> None:
        self.full = True

    def resume_writing(self) -> None:
        self.full = False
        if self._receiver:
            self._receiver.drained()

    def _flush_batch(self) -> None:
        if self._batch:
            self.flush()

    async def _change(self) -> None:
        self._changed.clear()
        await self._changed.wait()

    def _decrypt(self, data: bytes, first: int) -> None:
        try:
            for session in self._sessions[first:]:
                data = session.decrypt(data)
        except ssl.SSLError as error:
            self._send(b"")
            self._writable = False
            self._transport.close()
            self._end(error)
            return
        for session in self._sessions:
            if session.output.pending:  # A handshake's message, or an alert.
                self._send(b"")
        if not self._receiver:
            self.inbox += data
            self.pause("inbox", len(self.inbox) > BUDGET)
            self._changed.set()
        elif data:
            self._receiver.received(data)
        if self._sessions and self._sessions[-1].ended:
            self._end(None)

    def _send(self, data: bytes) -> None:
        if not self._writable or self._transport.is_closing():
            return
        for session in reversed(self._sessions):
            data = session.encrypt(data)
        if data:
            self._transport.write(data)

    def _end(self, error: Exception | None) -> None:
        if self.error or (self.at_end and not error):
            return
        self.at_end, self.error = True, error
        self._changed.set()
        if self._receiver:
            self._receiver.ended(error)
        elif self._closed:
            self._transport.close()
