"""Runs the host's end of the relay to a pod, beside the stream that carries it and the files.

The process outlasts the sandbox, so that the last changes can come back. If the supervisor is
killed, it ends the sandbox at once, and deletes the pod when the monitor is done with it.
"""

import select
import socket
import threading
import time
from contextlib import suppress

from ...guest import protocol
from ...guest.channel import Failed, Message, MessageChannel
from ...guest.mux import READ
from ...guest.resumable import socket_pair
from .host_end import KILL_TIMEOUT, STDERR_LIMIT, HostEnd
from .reconnection import Peer, Reconnector, StreamSettings

# Seconds that a kubelet may take to report why a container has ended.
_REASON_DELAY = 10
_ENDED = "the sandbox's container has ended, and the cluster gives no reason"
_STOPPED = "the run was stopped while its pod could not be reached. The pod ends by itself"
_SILENT = "the sandbox did not end when it was killed"


def serve(peer: Peer, settings: StreamSettings, files: int, supervisor: MessageChannel) -> None:
    RemoteEnd(peer, settings, socket.socket(fileno=files), supervisor).serve(b"")


class RemoteEnd(HostEnd):
    def __init__(
        self, peer: Peer, settings: StreamSettings, files: socket.socket, supervisor: MessageChannel
    ) -> None:
        (relay, carried_relay), (self._errors, carried_errors) = socket_pair(), socket_pair()
        super().__init__(relay, supervisor)
        self._peer = peer
        self._notices, notifier = map(MessageChannel, socket.socketpair())
        sockets = carried_errors, carried_relay, files
        self._stream = Reconnector(peer, settings, sockets, notifier.send)
        self._errors.shutdown(socket.SHUT_WR)
        self._has_connected = self._has_launched = self._is_ending = False
        self._outage: protocol.Disconnected | None = None
        self._failure: str | None = None
        self.urgent[self._notices.socket] = self._read_notices
        self.watch(self._notices.socket, READ, lambda _: self._read_notices())
        self.watch(self._errors, READ, lambda _: self._read_errors())

    def serve(self, first: bytes) -> None:
        threading.Thread(target=self._stream.run, daemon=True).start()
        super().serve(first)
        with suppress(EOFError, OSError):
            while select.select([self._supervisor.socket], [], []):
                self._read_supervisor()
        self._limit_wait_for_end()
        self._stream.is_finished.wait()
        self._peer.end()

    def handle_message(self, message: Message) -> None:
        if not self._has_connected:  # That notice goes first, and is sure to come.
            self._pass_notice_on(self._notices.receive())
        super().handle_message(message)
        if isinstance(message, protocol.Relayed) and not self._has_launched:
            self._has_launched = isinstance(message.handover, protocol.Launched)
            if self._has_launched and self._outage:
                self._supervisor.send(self._outage)

    def _read_notices(self) -> None:
        while self._notices.ready():
            self._pass_notice_on(self._notices.receive())

    def _pass_notice_on(self, notice: Message) -> None:
        """Tells the supervisor of the stream's state, unless it is only waiting for answers."""
        self._outage = notice if isinstance(notice, protocol.Disconnected) else None
        if not self._has_connected or (self._has_launched and not self._init_has_gone):
            self._supervisor.send(notice)
        self._has_connected = True

    def _read_errors(self) -> None:
        with suppress(BlockingIOError):
            if not (text := self._errors.recv(1 << 16, socket.MSG_DONTWAIT)):
                self.forget(self._errors)
            self._stderr += text
            del self._stderr[:-STDERR_LIMIT]

    def _report_end(self) -> None:
        self._connection.close()
        with suppress(EOFError, OSError):
            self._read_supervisor()  # Raises if nobody is left to tell.
            self._read_notices()
            if not self._init_has_gone:
                self._supervisor.send(Failed(error=self._why_ended()))

    def _why_ended(self) -> str:
        self._read_errors()
        complaint = self._stderr.decode(errors="replace").strip()
        known = self._stream.failure or self._failure or complaint
        return known or self._peer.why_gone(_REASON_DELAY) or _ENDED

    def _limit_wait_for_end(self) -> None:
        if not self._is_ending:
            self._is_ending = True
            threading.Thread(target=self._give_up_when_due, daemon=True).start()

    def _give_up_when_due(self) -> None:
        """Ends the relay after a while. The files go on only for as long as they are connected."""
        time.sleep(KILL_TIMEOUT)
        if not self._stream.is_down.is_set() and not self._init_has_gone:
            self._failure = _SILENT
            with suppress(OSError):
                self._connection.shutdown(socket.SHUT_RDWR)
        self._stream.is_down.wait()
        self._stream.give_up(_STOPPED)
