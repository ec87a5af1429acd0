"""Reads and writes JSON-RPC messages, one a line.

It uses `json` and not `orjson`, which rounds large integers and refuses the half of a surrogate
pair that a JavaScript server leaves when it cuts a text.
"""

import json
from typing import cast

from ...llm.decoder import check_values
from ...llm.messages import Json, member

INVALID_REQUEST, METHOD_NOT_FOUND, INTERNAL_ERROR = -32600, -32601, -32603

_BREAKS_TO_SPACES = bytes.maketrans(b"\r\n", b"  ")


def read(data: bytes) -> Json | None:
    """Returns the one message in `data`, or None if it holds anything else. Raises `TooLarge`."""
    check_values(data)
    try:
        found: object = json.loads(data.decode())
    except (ValueError, RecursionError):
        return None
    message = cast(Json, found) if isinstance(found, dict) else {}
    if message.get("jsonrpc") != "2.0" or not isinstance(message.get("id"), str | int | None):
        return None
    is_response = "method" not in message and ("result" in message or "error" in message)
    return message if is_response or isinstance(message.get("method"), str) else None


def on_one_line(document: bytes) -> bytes:
    """Returns the same JSON without line breaks, so that no part can pass for a message."""
    return document.translate(_BREAKS_TO_SPACES)


def write(message: Json) -> bytes:
    return json.dumps({"jsonrpc": "2.0"} | message, separators=(",", ":")).encode()


def error(id: object, code: int, text: str) -> bytes:
    return write({"id": id, "error": {"code": code, "message": text}})


def is_request(message: Json) -> bool:
    return "method" in message and message.get("id") is not None


def meta_of(message: Json) -> Json:
    return member(member(message, "params") or member(message, "result"), "_meta")


def id_of(value: object) -> str | float | None:
    """Returns a JSON-RPC id, or None for anything that cannot be one."""
    return value if isinstance(value, str | int | float) else None
