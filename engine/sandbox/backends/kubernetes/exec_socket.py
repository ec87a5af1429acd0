"""Opens the WebSocket of an exec in a pod, as one connection of the pod's resumable stream."""

import json
import socket
import ssl
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from typing import cast

from websockets.client import ClientProtocol
from websockets.exceptions import InvalidState
from websockets.frames import Frame, Opcode
from websockets.http11 import Response
from websockets.protocol import State
from websockets.typing import Subprotocol
from websockets.uri import WebSocketURI

from ....guest.resumable import FRAME_SIZE, StreamConnection
from ....util.errors import CrenelError
from ...relay.reconnection import ExecForbidden, NotStarted
from . import pod_status
from .errors import ApiError, quoted
from .pod import SHORT_TIMEOUT, Pod

_SUBPROTOCOL = Subprotocol("v4.channel.k8s.io")
# The first byte of each message.
_STDIN, _STDOUT, _STDERR, _STATUS = range(4)
_NOT_YET = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)
# How the API server, the kubelet and the runtimes say that a container has yet to start.
_NOT_STARTED = (
    "does not have a host assigned",
    "pod does not exist",
    "container not found",
    "container is in CONTAINER_CREATED state",
    "container is not created or running",
)
# Bytes that the kernel may queue, so that on a slow path a key press has little to wait behind.
_UNSENT_LIMIT = 1 << 17
# Bytes that are kept of the exec's error output and status.
_COMPLAINT_LIMIT = 4096


class PodPeer:
    """Is the `Peer` of a `RemoteLink`."""

    def __init__(self, pod: Pod, container: str) -> None:
        self._pod, self._container = pod, container

    def exec(self, command: list[str]) -> StreamConnection:
        cluster = self._pod.cluster
        try:
            server = cluster.connect()
            path = server.prefix + cluster.exec_path(self._pod.name, self._container, command)
            connection = ExecSocket(server.secured(), server.host, path)
        except CrenelError as error:
            raise ConnectionError(str(error)) from None
        try:
            self._check(connection.upgrade(server.headers))
        except BaseException:
            connection.close()
            raise
        return connection

    def why_gone(self) -> str | None:
        """The helper outlasts the sandbox's container, and may still have changes to send."""
        if not (reason := self._pod.end_reason()):
            return None
        cluster = self._pod.cluster
        try:
            pod = cluster.request("GET", cluster.pod_path(self._pod.name), timeout=SHORT_TIMEOUT)
        except CrenelError as error:
            return reason if isinstance(error, ApiError) else None
        is_kept = "deletionTimestamp" not in pod["metadata"] and pod["status"]["phase"] != "Failed"
        return None if is_kept and pod_status.is_running(pod, self._container) else reason

    def why_ended(self, wait: float) -> str | None:
        return self._pod.end_reason(wait)

    def end(self) -> None:
        self._pod.delete()

    def _check(self, answer: Response) -> None:
        if (status := answer.status_code) == 101:
            return
        if status == 401:
            self._pod.cluster.forget_login()
        body = bytes(answer.body)
        if body.startswith(b"{") or not body:
            text = str(self._pod.cluster.refusal(status, body))
        else:  # The kubelet's own answer, which the API server passes on.
            text = quoted(body.decode(errors="replace"))
        raise ExecForbidden(text) if status in (401, 403) else _failure(text)


class ExecSocket(StreamConnection):
    def __init__(self, connection: socket.socket, host: str, path: str) -> None:
        self._socket, self._host = connection, host
        self.incoming = self.outgoing = connection.fileno()
        uri = WebSocketURI(secure=True, host="", port=443, path=path, query="")
        self._protocol = ClientProtocol(uri, subprotocols=[_SUBPROTOCOL])
        self._unsent: deque[memoryview] = deque()
        self._channel: int | None = None
        """The channel of the message that is arriving."""
        self._stderr, self._status = b"", b""

    def upgrade(self, headers: Sequence[tuple[str, str]]) -> Response:
        """Sends the request, and waits for the answer."""
        request = self._protocol.connect()
        del request.headers["Host"]
        request.headers.update([*headers, ("Host", self._host)])
        self._protocol.send_request(request)
        self._socket.sendall(b"".join(self._protocol.data_to_send()))
        while not (self._protocol.events or self._protocol.handshake_exc):
            if data := self._socket.recv(FRAME_SIZE):
                self._protocol.receive_data(data)
            else:
                self._protocol.receive_eof()
        self._socket.setblocking(False)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, _UNSENT_LIMIT)
        answer = self._protocol.events.pop(0) if self._protocol.events else None
        if isinstance(answer, Response) and (
            answer.status_code != 101 or not self._protocol.handshake_exc
        ):
            return answer
        raise ConnectionError(f"the API server opened no WebSocket: {self._protocol.handshake_exc}")

    def read(self) -> bytes:
        size, has_closed = 0, False
        with suppress(*_NOT_YET):
            while size < FRAME_SIZE and not has_closed:  # TLS gives one record at a time.
                self._protocol.receive_data(data := self._socket.recv(1 << 16))
                size, has_closed = size + len(data), not data
        frames = cast("list[Frame]", self._protocol.events_received())
        output = b"".join(map(self._output_in, frames))
        self._unsent += map(memoryview, filter(None, self._protocol.data_to_send()))
        if not output and (has_closed or self._protocol.state is not State.OPEN):
            raise _failure(self._complaint())
        return output

    def send(self, data: bytes) -> None:
        with suppress(InvalidState):  # It is closing, which `read` reports.
            self._protocol.send_binary(bytes([_STDIN]) + data)
        self._unsent += map(memoryview, filter(None, self._protocol.data_to_send()))

    def flush(self) -> bool:
        with suppress(*_NOT_YET):
            while self._unsent:
                count = self._socket.send(self._unsent[0])
                if rest := self._unsent.popleft()[count:]:
                    self._unsent.appendleft(rest)
        return not self._unsent

    def close(self) -> None:
        self._socket.close()

    def _output_in(self, frame: Frame) -> bytes | memoryview:
        """Returns what a frame has of the command's stdout, and keeps what it says of a failure."""
        data = memoryview(frame.data)
        if frame.opcode is Opcode.BINARY:
            self._channel = None
        elif frame.opcode is not Opcode.CONT:
            return b""
        if self._channel is None and data:
            self._channel, data = data[0], data[1:]
        if self._channel == _STDERR:
            self._stderr = (self._stderr + data)[-_COMPLAINT_LIMIT:]
        elif self._channel == _STATUS:
            self._status = (self._status + data)[:_COMPLAINT_LIMIT]
        return data if self._channel == _STDOUT else b""

    def _complaint(self) -> str:
        if last_line := self._stderr.strip().rpartition(b"\n")[2]:
            return quoted(last_line.decode(errors="replace"))
        with suppress(ValueError, KeyError, TypeError):
            return quoted(json.loads(self._status)["message"])
        return "the connection was closed"


def _failure(text: str) -> ConnectionError:
    is_early = any(sign in text for sign in _NOT_STARTED)
    return NotStarted(text) if is_early else ConnectionError(text)
