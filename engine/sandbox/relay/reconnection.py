"""Keeps the host's end of a resumable stream connected, with a new exec whenever one is lost."""

import itertools
import random
import socket
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple, Protocol

from ...guest import protocol
from ...guest.channel import Failed, Message
from ...guest.resumable import (
    ResumableStream,
    StreamConnection,
    StreamViolation,
    heartbeat_within,
)
from .guest_code import zipped_code

# Seconds between attempts: a tenth of the time spent on them so far, within these bounds.
_LEAST_DELAY, _MOST_DELAY = 0.05, 5
# Seconds for which an error may last before the first connection. An API server that has just
# started refuses everyone for a moment, and one that restarts is away for longer.
_REFUSAL_PATIENCE, _START_PATIENCE = 5, 60
# Seconds for which what has already arrived from a lost pod is offered to its reader.
_DRAIN_TIME = 5
# Seconds for which a lost connection may come back after the user has asked for a stop.
_STOP_PATIENCE = 3
_STOPPED = "the run was stopped while its pod could not be reached. The pod ends by itself"

# This runs for each connection. It reads the greeting and any code, hands its stdin and stdout to
# `guest.stream_server`, and stays until that closes them, since an exec's streams end with it.
_HAND_OVER = """\
import _socket, _struct, os, sys, time
greeting, _, size = sys.stdin.buffer.raw.readline().rpartition(b" ")
code, left = os.memfd_create("code"), int(size)
while left: left -= os.write(code, os.read(0, left) or sys.exit())
closed, held = os.pipe()
fds = [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, _struct.pack("4i", 0, 1, held, code))]
sender = _socket.socket(_socket.AF_UNIX, _socket.SOCK_DGRAM)
for _ in range(1000):
    if not sender.connect_ex({address!r}): break
    time.sleep(0.01)
sender.sendmsg([greeting], fds)
os.close(held)
os.read(closed, 1)"""


class NotStarted(ConnectionError):
    """The helper's container does not run yet."""


class ExecForbidden(ConnectionError):
    """The user may not exec into the pod."""


class Peer(Protocol):
    """Stands for the pod. It can be pickled."""

    def exec(self, command: list[str]) -> StreamConnection:
        """Starts a command in the helper's container. Raises OSError with the reason."""
        ...

    def why_gone(self) -> str | None:
        """Returns why the helper's container is gone, or None if it may still be reached."""
        ...

    def why_ended(self, wait: float) -> str | None:
        """Returns why the sandbox has ended, if that is known within `wait` seconds."""
        ...

    def end(self) -> None:
        """Deletes the pod."""
        ...


class StreamSettings(NamedTuple):
    address: str
    """The socket at which the helper takes connections."""
    token: str
    patience: float


class _GivenUp(Exception):
    pass


class Reconnector:
    """Runs the stream in a thread. Others may read its attributes, and make it give up."""

    def __init__(
        self,
        peer: Peer,
        settings: StreamSettings,
        sockets: Sequence[socket.socket],
        report: Callable[[Message], None],
    ) -> None:
        self._peer, self._settings, self._sockets, self._report = peer, settings, sockets, report
        self._stream = ResumableStream(sockets, heartbeat_within(settings.patience))
        self._numbers = itertools.count(1)
        self.failure: str | None = None
        """Why the stream has ended for good."""
        self.is_finished = threading.Event()
        """Is set once the stream has ended, or no local socket has any more to send."""

    def run(self) -> None:
        try:
            self._connect_first()
            self._report(protocol.Connected())
            while True:
                reason, lost_at = self._run_until_lost(), time.time()
                self._check_peer()
                self._report(protocol.Disconnected(reason=reason))
                self._connect_again()
                self._report(protocol.Reconnected(seconds=time.time() - lost_at))
        except _GivenUp as end:
            self._drain()
            self.give_up(str(end))
        except StreamViolation as error:
            self.give_up(f"the stream from the pod is corrupt: {error}")
        except Exception as error:
            self.give_up(f"the stream to the pod failed: {error!r}")

    def give_up(self, reason: str) -> None:
        """Ends the stream, so that the reader of each socket finds its end."""
        self.failure = self.failure or reason
        self._report(Failed(error=self.failure))  # First, so that a reader finds the reason.
        for each in self._sockets:
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
        self.is_finished.set()

    def give_up_unless_heard(self) -> None:
        """Waits for the pod's next sign of life, and gives up if the connection is lost first."""
        heard_at = self._stream.heard_at
        time.sleep(_STOP_PATIENCE)
        while self._stream.heard_at == heard_at and self._stream.is_resumed:
            time.sleep(_LEAST_DELAY)
        if self._stream.heard_at == heard_at:
            self.give_up(_STOPPED)

    def _run_until_lost(self) -> str:
        try:
            while True:
                self._stream.run_once(self._settings.patience)
                if self._stream.has_sent_all:
                    self.is_finished.set()
        except OSError as error:
            return _described(error)

    def _connect_first(self) -> None:
        code, began = zipped_code(), time.monotonic()
        failing_since, kind = began, None
        while error := self._attempt(code):
            if isinstance(error, NotStarted) or isinstance(error, ExecForbidden) != kind:
                failing_since, kind = time.monotonic(), isinstance(error, ExecForbidden)
            if time.monotonic() - failing_since > (_REFUSAL_PATIENCE if kind else _START_PATIENCE):
                raise _GivenUp(f"cannot connect to the pod: {_described(error)}")
            self._pause(began)

    def _connect_again(self) -> None:
        began, patience = time.monotonic(), self._settings.patience
        while error := self._attempt(b""):
            self._check_peer()
            if time.monotonic() - self._stream.heard_at > patience:
                raise _GivenUp(
                    f"the pod could not be reached for {patience:g} s, after which it ends by "
                    f"itself: {_described(error)}"
                )
            self._pause(began)

    def _check_peer(self) -> None:
        if reason := self._peer.why_gone():
            raise _GivenUp(reason)

    def _attempt(self, code: bytes) -> OSError | None:
        """Makes a connection and waits for the helper's answer. Returns the error, if any."""
        if self.failure:
            raise _GivenUp(self.failure)
        program = _HAND_OVER.format(address=self._settings.address)
        greeting = f"{self._settings.token} {next(self._numbers)} {len(code)}\n"
        try:
            connection = self._peer.exec(["python3", "-I", "-S", "-c", program])
            connection.send(greeting.encode() + code)
            self._stream.attach(connection)
            while not self._stream.is_resumed:
                self._stream.run_once(self._settings.patience)
        except OSError as error:
            return error
        return None

    def _pause(self, began: float) -> None:
        """Waits before the next attempt, by a random part so that many runs do not act in step."""
        delay = min(max(_LEAST_DELAY, (time.monotonic() - began) / 10), _MOST_DELAY)
        until = time.monotonic() + delay * random.uniform(0.5, 1)
        while (left := until - time.monotonic()) > 0:
            self._stream.run_once(left)

    def _drain(self) -> None:
        until = time.monotonic() + _DRAIN_TIME
        while self._stream.has_undelivered and (left := until - time.monotonic()) > 0:
            self._stream.run_once(left)


def _described(error: OSError) -> str:
    return error.strerror or str(error) or type(error).__name__
