"""Puts the pieces of a conversation into words, the same wherever they are shown."""

import orjson

from ..model.zones import MAIN, zone_of
from ..record.schema import AttachmentPart, ConversationMessage, ToolCallPart
from ..util.text import counted, escape_controls


def speaker(message: ConversationMessage, person: str = "you") -> str:
    """Returns who speaks, safe to show: `you`, `agent`, `subagent 2` or `to subagent 2`."""
    role, purpose = message["role"], message["purpose"]
    if (zone := zone_of(message)) != MAIN:  # No person types there.
        purpose = f"zone {zone}, {'thread' if purpose == 'main' else purpose}"
    if purpose == "main":
        return {"user": person, "system": "system"}.get(role, "agent")
    thread = escape_controls(f"{purpose} {message['thread']}")
    return {"user": f"to {thread}", "system": f"system of {thread}"}.get(role, thread)


def attachment_label(part: AttachmentPart) -> str:
    """Returns `image/png, 2,048 bytes`, safe to show."""
    size = f", {counted(part['size'], 'byte')}" if part["size"] else ""
    return escape_controls(part["media_type"] or "attachment") + size


def input_text(call: ToolCallPart) -> str:
    """Returns a tool's whole input, a field to a line, with its texts unquoted."""
    if isinstance(input := call["input"], str):
        return input
    return "\n".join(f"{name}: {value_text(value)}" for name, value in input.items())


def safe_lines(text: str) -> list[str]:
    """Splits a text into lines that are safe to show."""
    if text.isprintable():
        return [text]
    lines = text.replace("\r\n", "\n").strip("\n").split("\n")
    return [escape_controls(line.expandtabs(4)) for line in lines]


def value_text(value: object) -> str:
    try:
        return value if isinstance(value, str) else orjson.dumps(value).decode()
    except TypeError:  # A damaged line may nest more deeply than can be written.
        return "…"
