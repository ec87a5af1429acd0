"""Runs the host's end of the relay to a pod, beside the stream that carries it and the files.

The process outlasts the sandbox, so that the last changes can come back. If the supervisor is
killed, it ends the sandbox at once, and deletes the pod when the monitor is done with it.
"""

import os
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from ...guest import protocol
from ...guest.channel import READ_SIZE, Failed, Message, MessageChannel
from ...guest.mux import READ
from ...guest.resumable import socket_pair
from .host_end import HostEnd
from .reconnection import Peer, Reconnector, StreamSettings

# Seconds that a kubelet may take to report why a container has ended.
_REASON_DELAY = 10
# Seconds for which the news of an abandoned start is given to reach the pod.
_LINGER = 3
_ENDED = "the sandbox's container has ended, and the cluster gives no reason"


def serve(
    peer: Peer, settings: StreamSettings, files: int, notices: int, supervisor: MessageChannel
) -> None:
    (relay, carried_relay), (errors, carried_errors) = socket_pair(), socket_pair()
    errors.shutdown(socket.SHUT_WR)
    sockets = carried_errors, carried_relay, socket.socket(fileno=files)
    report = MessageChannel(socket.socket(fileno=notices)).send_unless_gone
    stream = Reconnector(peer, settings, sockets, report)
    _in_thread(stream.run)
    RemoteEnd(relay, supervisor, errors, stream, peer).serve(b"")
    stream.is_finished.wait()
    peer.end()


class RemoteEnd(HostEnd):
    _SILENT = "the sandbox was to be killed, and its pod does not answer"

    def __init__(
        self,
        relay: socket.socket,
        supervisor: MessageChannel,
        errors: socket.socket,
        stream: Reconnector,
        peer: Peer,
    ) -> None:
        super().__init__(relay, supervisor)
        self._errors, self._stream, self._peer = errors, stream, peer
        self._has_ended = False
        self._after_interrupt: threading.Thread | None = None
        self.watch(errors, READ, lambda _: self._read_errors())

    def _read_errors(self) -> None:
        with suppress(BlockingIOError):
            if not (text := self._errors.recv(READ_SIZE, socket.MSG_DONTWAIT)):
                self.forget(self._errors)
            self._keep_stderr(text)

    def _handle_request(self, request: Message) -> None:
        if isinstance(request, protocol.Interrupted):
            if not (self._after_interrupt and self._after_interrupt.is_alive()):
                self._after_interrupt = _in_thread(self._stream.give_up_unless_heard)
        elif isinstance(request, protocol.EndRelay):
            self._init_has_gone = True
            self._end_relay()
        elif isinstance(request, protocol.AbandonRelay):
            self._stream.give_up("the start was given up")
            time.sleep(_LINGER)
            os._exit(0)
        elif not self._has_ended:
            super()._handle_request(request)

    def _report_end(self) -> None:
        """Says why the sandbox has ended, and then takes requests until the supervisor has gone."""
        self._has_ended = True
        self._end_relay()
        while self.streams:  # As an exit would, so that the supervisor finds each output's end.
            self.streams.popitem()[1].close()
        with self._supervisor.socket, suppress(EOFError):
            with suppress(OSError):
                self._read_supervisor()
                if not self._init_has_gone:
                    self._supervisor.send(Failed(error=self._why_ended()))
            while True:
                self._handle_request(self._supervisor.receive())

    def _why_ended(self) -> str:
        self._read_errors()
        known = self._stream.failure or self._stderr.decode(errors="replace").strip()
        return known or self._peer.why_ended(_REASON_DELAY) or _ENDED

    def _end_relay(self) -> None:
        with suppress(OSError):  # On macOS, if it has ended already.
            self._connection.shutdown(socket.SHUT_RDWR)


def _in_thread(work: Callable[[], None]) -> threading.Thread:
    (thread := threading.Thread(target=work, daemon=True)).start()
    return thread
