"""Finds the id of an agent's session in a model call, so that `crenel resume` can continue it."""

import re
from collections.abc import Sequence

import orjson

from ..agents.registry import AGENTS
from .messages import Json

ATTRIBUTE = "gen_ai.conversation.id"
# The sandbox chooses the id, and it becomes an argument of the resumed command.
SESSION_ID = re.compile(r"[A-Za-z0-9][\w-]{7,63}", re.ASCII)

_SESSIONS = [agent.sessions for agent in AGENTS.values()]
_HEADERS = {name.encode() for each in _SESSIONS for name in each.headers.split()}
_PATTERNS = [re.compile(text.encode()) for each in _SESSIONS if (text := each.in_system_prompt)]


def session_id(headers: Sequence[tuple[bytes, bytes]], request: Json) -> str | None:
    named = next((value for name, value in headers if name.lower() in _HEADERS), None)
    text = (named or _in_system_prompt(request)).decode(errors="replace")
    return text if SESSION_ID.fullmatch(text) else None


def _in_system_prompt(request: Json) -> bytes:
    prompt: list[object] = [request.get("system"), request.get("instructions")]
    match request.get("messages") or request.get("input"):
        case [{"role": "system" | "developer", "content": content}, *_]:
            prompt.append(content)
        case _:
            pass
    text = orjson.dumps(prompt)
    return next((found[1] for pattern in _PATTERNS if (found := pattern.search(text))), b"")
