"""Reads a run's stored conversation. Its text comes from a sandbox, and is not escaped here."""

from collections.abc import Iterator
from typing import Any

import orjson

from .reader import read
from .runs import Run
from .schema import CONVERSATION, DAMAGE, DAMAGED_LINE, ConversationMessage, Part, streams

# The fields that each type of part must have. A later release may add other types.
_PART_FIELDS: dict[str, dict[str, type | tuple[type, ...]]] = {
    "text": {"text": str},
    "thinking": {"text": str},
    "context": {"text": str},
    "tool_call": {"id": str, "name": str, "input": (dict, str)},
    "tool_result": {"id": str, "text": str, "failed": bool},
    "attachment": {"media_type": str, "size": int},
}
_FIELDS = {"timestamp": str, "thread": int, "purpose": str, "role": str, "parts": list}
_SPANS = ("call", "started_by")


def is_recorded(run: Run) -> bool:
    """Returns whether the record has the stream. In format 1, such a file would not be signed."""
    return CONVERSATION in streams(run.metadata["format"]) and (
        not run.problem or (run.folder / CONVERSATION).exists()
    )


def why_none(run: Run) -> str:
    """Says, in a sentence without its full stop, why a run shows no conversation."""
    if run.problem:
        return f"The run's {run.problem}"
    if not is_recorded(run):
        return "An earlier release recorded this run (format 1), and it stored no conversations"
    if not run.metadata.get("conversation", True):
        return "Its recording was off, by `logs.conversation` or `--no-conversation`"
    if run.state == "running":
        return "The run has made no model call yet"
    return "The run made no model call that Crenel could read"


def messages(run: Run, follow: bool = False) -> Iterator[ConversationMessage]:
    """Yields the messages in order. With `follow`, new ones keep coming until the run ends."""
    for batch in batches(run, follow):
        yield from batch


def batches(run: Run, follow: bool = False) -> Iterator[list[ConversationMessage]]:
    """Yields the messages as `messages` does, in lists of those that were read together."""
    if is_recorded(run):
        yield from map(parse, read(run, CONVERSATION, follow=follow))


def texts_of(part: Part) -> Iterator[str]:
    """Yields what a part says: its text, or a tool's name and the texts in its input."""
    if part["type"] == "tool_call":
        yield part["name"]
        yield from _strings(part["input"])
    elif part["type"] != "attachment":
        yield part["text"]


def _strings(value: Any) -> Iterator[str]:
    waiting = [value]
    while waiting:
        if isinstance(value := waiting.pop(), str):
            yield value
        elif value.__class__ in (dict, list):
            waiting += reversed(value.values() if value.__class__ is dict else value)


def parse(block: bytes) -> list[ConversationMessage]:
    """Returns one message for each whole line. A damaged line gives one that says so."""
    return [_message(line) for line in block.split(b"\n")[:-1]]


def _message(line: bytes) -> ConversationMessage:
    try:
        message = orjson.loads(line)
        _require(message, _FIELDS)
        message["parts"] = [part for part in message["parts"] if part["type"] in _PART_FIELDS]
        for part in message["parts"]:
            _require(part, _PART_FIELDS[part["type"]])
        spans = (part.get("span_id", "") for part in message["parts"])
        if not all(isinstance(id, str) for id in (*spans, *(message.get(n, "") for n in _SPANS))):
            raise TypeError
    except DAMAGE:
        return {
            "timestamp": "",
            "thread": 0,
            "purpose": "main",
            "role": "tool",
            "parts": [{"type": "text", "text": DAMAGED_LINE}],
        }
    return message


def _require(item: Any, fields: dict[str, Any]) -> None:
    for name, kind in fields.items():
        if not isinstance(item[name], kind):
            raise TypeError(name)
