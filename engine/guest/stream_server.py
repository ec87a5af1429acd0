"""Runs the remote end of a resumable stream, as PID 1 of a pod's helper container.

Each connection is the stdin and stdout of a small program that the host starts by an exec. That
program hands them over in one datagram, with the run's token and the connection's number. The
container ends, and the sandbox with it, when the host has not been heard for too long.
"""

import hmac
import importlib
import os
import socket
import time
from collections import deque
from contextlib import suppress

from . import pipes
from .resumable import (
    BULK_PAUSE,
    FRAME_SIZE,
    ResumableStream,
    StreamConnection,
    heartbeat_within,
    socket_pair,
)

# The descriptors in a datagram: stdin, stdout, one that the program waits to see closed, and a file
# with the zipped code of this package.
_HANDED_OVER = 4


def main(
    listener: socket.socket, greeting: bytes, fds: list[int], entry: str, patience: float
) -> None:
    """Serves the stream from its first connection on, and runs the module `entry` in a child."""
    ours, theirs = zip(*(socket_pair() for _ in range(3)), strict=True)
    if not os.fork():
        for each in (listener, *ours):
            each.close()
        for fd in fds[:-1]:
            os.close(fd)
        _run_entry(entry, fds[-1], *theirs)
    for each in theirs:
        each.close()
    stream = ResumableStream(ours, heartbeat_within(patience))
    server = StreamServer(stream, listener, token=greeting.partition(b" ")[0])
    server.offer(greeting, fds)
    server.serve(patience)


def _run_entry(
    entry: str, code: int, errors: socket.socket, relay: socket.socket, files: socket.socket
) -> None:
    try:
        os.dup2(errors.fileno(), 2)
        zipped = os.pread(code, os.fstat(code).st_size, 0)
        importlib.import_module(f".{entry}", __package__).main(relay, files, zipped)
    except Exception as error:
        os.write(2, f"the pod's helper failed: {error!r}".encode())
    finally:
        os._exit(0)


class StreamServer:
    def __init__(self, stream: ResumableStream, listener: socket.socket, token: bytes) -> None:
        self._stream, self._listener, self._token = stream, listener, token
        self._latest = 0

    def serve(self, patience: float) -> None:
        """Returns once the host has not been heard for `patience` seconds."""
        while (left := self._stream.heard_at + patience - time.monotonic()) > 0:
            with suppress(OSError):  # The host makes the next connection.
                if self._stream.run_once(left, self._listener.fileno()):
                    self.offer(*socket.recv_fds(self._listener, 256, _HANDED_OVER)[:2])

    def offer(self, greeting: bytes, fds: list[int]) -> None:
        """Takes a connection if it has the token, and was made after all that were taken before."""
        token, _, number = greeting.partition(b" ")
        is_valid = hmac.compare_digest(token, self._token) and len(fds) == _HANDED_OVER
        if is_valid and int(number) > self._latest:
            self._latest = int(number)
            self._stream.attach(PipeConnection(fds))
        else:
            for fd in fds:
                os.close(fd)


class PipeConnection(StreamConnection):
    def __init__(self, fds: list[int]) -> None:
        """Reads the first descriptor and writes the second. It closes them all at its end."""
        self._fds = fds
        self.incoming, self.outgoing = fds[:2]
        self._queue: deque[memoryview] = deque()
        for fd in fds[:2]:
            pipes.prepare(fd)

    def read(self) -> bytes:
        with suppress(BlockingIOError):
            if data := os.read(self.incoming, FRAME_SIZE):
                return data
            raise ConnectionError("the connection was closed")
        return b""

    def send(self, data: bytes) -> None:
        self._queue.append(memoryview(data))

    def flush(self) -> bool:
        with suppress(BlockingIOError):
            while self._queue:
                count = os.write(self.outgoing, self._queue[0])
                if rest := self._queue.popleft()[count:]:
                    self._queue.appendleft(rest)
                    pipes.pause_if_behind(count, len(rest), BULK_PAUSE)
                    break
        return not self._queue

    def close(self) -> None:
        for fd in self._fds:
            os.close(fd)
