"""Sends requests to a run's supervisor over its control socket.

A connection carries one request of `messages`, and then a `Reply` or `Failed`. For `WatchStatus`,
`WatchScreen`, `Attach`, `SendInput` and `Exec` it stays open as a stream.
"""

import socket
from collections.abc import AsyncGenerator
from typing import Any

from ..guest.channel import Failed, Message, decode, encode
from ..guest.protocol import Period
from ..util.errors import CrenelError
from . import messages, sockets
from .messages import Answer, LiveScreen, Preview, SandboxPort, Status

# A supervisor answers in milliseconds; one that is silent for this long is stopped or stuck.
REPLY_TIMEOUT = 10
# Well above the largest status: its lists and their texts are bounded.
STATUS_LIMIT = 1 << 24
# The supervisors of earlier versions take only requests of this form.
_EARLIER_STOP = b'{"op":"stop"}\n'


class NotRunning(CrenelError):
    def __init__(self, run_id: str) -> None:
        super().__init__(f"run {run_id[:8]} is not running")


class EarlierVersion(CrenelError):
    def __init__(self, run_id: str) -> None:
        what = f"run {run_id[:8]} was started by an earlier version of Crenel"
        super().__init__(f"{what}, so this one can only stop it: `crenel stop {run_id[:8]}`")


def open_request(run_id: str, request: Message | bytes) -> socket.socket:
    try:
        connection = sockets.connect(sockets.control_path(run_id))
        connection.sendall(request if isinstance(request, bytes) else encode(request))
    except (FileNotFoundError, ConnectionError):
        raise NotRunning(run_id) from None
    return connection


def call(run_id: str, request: Message) -> Any:
    with open_request(run_id, request) as connection:
        return _read_reply(run_id, connection)


def open_stream(run_id: str, request: Message) -> socket.socket:
    """Returns the connection of a request that was accepted. The client is the next to send."""
    _read_reply(run_id, connection := open_request(run_id, request))
    connection.settimeout(None)
    return connection


def _read_reply(run_id: str, connection: socket.socket) -> Any:
    with connection.makefile("rb") as replies:
        connection.settimeout(REPLY_TIMEOUT)
        try:
            line = replies.readline()
        except ConnectionError:
            line = b""
        except TimeoutError:
            raise CrenelError(f"the supervisor of run {run_id[:8]} does not answer") from None
    if not line:
        raise NotRunning(run_id)
    return _result(run_id, line)


def _result(run_id: str, line: bytes) -> Any:
    if isinstance(reply := decode(line), Failed):
        raise CrenelError(reply.error)
    if not isinstance(reply, messages.Reply):
        raise EarlierVersion(run_id)
    return reply.result


def status(run_id: str) -> Status:
    return call(run_id, messages.GetStatus())


def previews(run_id: str, span_ids: list[str]) -> list[Preview]:
    """Returns what these requests would send, leaving out any that the run no longer keeps."""
    return call(run_id, messages.GetPreviews(span_ids=span_ids))


def answer(run_id: str, reply: Answer) -> str:
    """Answers a pending approval, and returns one line that says what was done."""
    return call(run_id, messages.GiveAnswer(answer=reply))


def undo(run_id: str) -> str:
    """Takes back the run's last answer. Returns one line that says what was done."""
    return call(run_id, messages.UndoAnswer())


def stop(run_id: str) -> None:
    """Asks the command to end, and returns without waiting for it."""
    try:
        call(run_id, messages.StopRun())
    except EarlierVersion:
        open_request(run_id, _EARLIER_STOP).close()


def publish(run_id: str, port: int, host_port: int | None, zone: str | None = None) -> SandboxPort:
    return call(run_id, messages.Publish(port=port, host_port=host_port, zone=zone))


def work(run_id: str, since: float, *, by_user: bool = False) -> list[Period]:
    """Returns when the run's command has worked since then, or else what `crenel exec` started."""
    request = messages.GetUserWorkSince if by_user else messages.GetWorkSince
    periods = call(run_id, request(moment=since))
    return [(start, end, level) for start, end, level in periods]


def watch(run_id: str) -> AsyncGenerator[Status]:
    """Yields the status now and after each change, until the run ends. A slow reader skips some."""
    return _replies(run_id, messages.WatchStatus())


def watch_screen(run_id: str) -> AsyncGenerator[LiveScreen]:
    """Yields the command's screen in the same way, a few times a second at most."""
    return _replies(run_id, messages.WatchScreen())


async def _replies(run_id: str, request: Message) -> AsyncGenerator[Any]:
    import asyncio

    try:
        connection = open_request(run_id, request)
    except NotRunning:
        return
    reader, writer = await asyncio.open_unix_connection(sock=connection, limit=STATUS_LIMIT)
    try:
        while (line := await reader.readline()).endswith(b"\n"):
            yield _result(run_id, line)
    except ConnectionError:
        return
    finally:
        writer.close()
