"""Sends requests to a run's supervisor over its control socket.

A connection carries one request, a line of JSON with an `op`. The reply is a line with `result` or
`error`. For `watch`, `attach` and `input` the connection then stays open as a stream.
"""

import socket
from collections.abc import AsyncGenerator
from typing import Any

import orjson

from ..util.errors import CrenelError
from . import sockets
from .messages import Answer, Status

# A supervisor answers in milliseconds; one that is silent for this long is stopped or stuck.
REPLY_TIMEOUT = 10
# Well above the largest status: its lists and their texts are bounded.
STATUS_LIMIT = 1 << 24


class NotRunning(CrenelError):
    def __init__(self, run_id: str) -> None:
        super().__init__(f"run {run_id[:8]} is not running")


def open_request(run_id: str, op: str, **arguments: object) -> socket.socket:
    try:
        connection = sockets.connect(sockets.control_path(run_id))
        connection.sendall(orjson.dumps({"op": op, **arguments}) + b"\n")
    except (FileNotFoundError, ConnectionError):
        raise NotRunning(run_id) from None
    return connection


def call(run_id: str, op: str, **arguments: object) -> Any:
    with open_request(run_id, op, **arguments) as connection, connection.makefile("rb") as replies:
        connection.settimeout(REPLY_TIMEOUT)
        try:
            line = replies.readline()
        except ConnectionError:
            line = b""
        except TimeoutError:
            raise CrenelError(f"the supervisor of run {run_id[:8]} does not answer") from None
    if not line:
        raise NotRunning(run_id)
    reply = orjson.loads(line)
    if "error" in reply:
        raise CrenelError(reply["error"])
    return reply["result"]


def status(run_id: str) -> Status:
    return call(run_id, "status")


def answer(run_id: str, reply: Answer) -> str:
    """Answers a pending approval, and returns one line that says what was done."""
    return call(run_id, "answer", answer=reply)


def undo(run_id: str) -> str:
    """Takes back the run's last answer. Returns one line that says what was done."""
    return call(run_id, "undo")


def stop(run_id: str) -> None:
    """Asks the command to end, and returns without waiting for it."""
    call(run_id, "stop")


async def watch(run_id: str) -> AsyncGenerator[Status]:
    """Yields the status now and after each change, until the run ends. A slow reader skips some."""
    import asyncio

    try:
        connection = open_request(run_id, "watch")
    except NotRunning:
        return
    reader, writer = await asyncio.open_unix_connection(sock=connection, limit=STATUS_LIMIT)
    try:
        while (line := await reader.readline()).endswith(b"\n"):
            yield orjson.loads(line)["result"]
    except ConnectionError:
        return
    finally:
        writer.close()
