"""Runs the host's end of the relay to a pod, beside the stream that carries it and the files.

The process outlasts the sandbox, so that the last changes can come back. If the supervisor is
killed, it ends the sandbox at once, and deletes the pod when the monitor is done with it.
"""

import socket
import threading
from collections.abc import Callable
from contextlib import suppress

from ...guest import protocol
from ...guest.channel import Failed, Message, MessageChannel
from ...guest.mux import READ
from ...guest.resumable import socket_pair
from .host_end import HostEnd
from .reconnection import Peer, Reconnector, StreamSettings

# Seconds that a kubelet may take to report why a container has ended.
_REASON_DELAY = 10
_ENDED = "the sandbox's container has ended, and the cluster gives no reason"
_SILENT = "the sandbox was to be killed, and its pod does not answer"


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
        self._stream = Reconnector(peer, settings, sockets, notifier.send_unless_gone)
        self._errors.shutdown(socket.SHUT_WR)
        self._has_connected = self._has_launched = self._has_ended = False
        self._outage: protocol.Disconnected | None = None
        self._after_interrupt: threading.Thread | None = None
        self.urgent[self._notices.socket] = self._read_notices
        self.watch(self._notices.socket, READ, lambda _: self._read_notices())
        self.watch(self._errors, READ, lambda _: self._read_errors())

    def serve(self, first: bytes) -> None:
        _in_thread(self._stream.run)
        super().serve(first)
        with suppress(EOFError, OSError):
            self._notices.socket.close()
            while True:
                self._handle_request(self._supervisor.receive())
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
            self._keep_stderr(text)

    def _handle_request(self, request: Message) -> None:
        if isinstance(request, protocol.Interrupted):
            if not (self._after_interrupt and self._after_interrupt.is_alive()):
                self._after_interrupt = _in_thread(self._stream.give_up_unless_heard)
        elif self._has_ended:
            return
        elif isinstance(request, protocol.EndRelay):
            self._init_has_gone = True
            raise EOFError
        else:
            super()._handle_request(request)

    def _give_up(self, *_: object) -> None:
        self._stderr[:] = _SILENT.encode()
        raise EOFError

    def _report_end(self) -> None:
        self._has_ended = True
        self._connection.close()
        with suppress(EOFError, OSError):
            self._read_supervisor()  # Raises if nobody is left to tell.
            self._read_notices()
            if not self._init_has_gone:
                self._supervisor.send(Failed(error=self._why_ended()))

    def _why_ended(self) -> str:
        self._read_errors()
        known = self._stream.failure or self._stderr.decode(errors="replace").strip()
        return known or self._peer.why_gone(_REASON_DELAY) or _ENDED


def _in_thread(work: Callable[[], None]) -> threading.Thread:
    (thread := threading.Thread(target=work, daemon=True)).start()
    return thread
