"""Defines a message and its parts in the terms that all model APIs share."""

from dataclasses import dataclass
from typing import Any, cast

from ..record.schema import Role

type Json = dict[str, Any]

# How the text begins that a model is given in place of a secret.
STAND_IN_PREFIX = "crenel_secret_"


@dataclass(frozen=True, slots=True)
class Text:
    text: str


@dataclass(frozen=True, slots=True)
class Thinking:
    text: str


@dataclass(frozen=True, slots=True)
class Context:
    """Holds words that the model is given, and that neither it nor the person said to the other."""

    text: str


@dataclass(frozen=True, slots=True)
class Media:
    """Names an image, a sound or a file, whose content is not kept."""

    media_type: str
    size: int = 0
    """In bytes, or 0 if the message only refers to it."""

    @classmethod
    def encoded(cls, media_type: object, data: object) -> "Media":
        """Describes base64 or a `data:` URL, which has a type of its own. A link has no size."""
        text = data if isinstance(data, str) else ""
        head, comma, _ = text[:200].partition(",")
        start = 0
        if head.startswith("data:") and comma:
            media_type, start = head[5:].partition(";")[0] or media_type, len(head) + 1
        elif ":" in head:
            text = ""
        size = (len(text) - start) * 3 // 4 - text[-2:].count("=")
        return cls(str(media_type or "application/octet-stream"), max(size, 0))


@dataclass(frozen=True, slots=True)
class DecodedToolCall:
    id: str
    """Empty if the API gives none."""
    name: str
    input: Json | str
    hosted: bool = False
    """Whether the provider runs the tool, and not the agent."""


@dataclass(frozen=True, slots=True)
class ToolResult:
    id: str
    """Empty if the API gives none."""
    content: object
    failed: bool = False
    name: str = ""
    """The tool's, by which the result of a call without an id is found."""

    @property
    def text(self) -> str:
        """The result as text, in which a part without any, such as an image, is only named."""
        if isinstance(self.content, str):
            return self.content
        return "\n".join(map(_part_text, objects(self.content) or objects([self.content])))


type DecodedPart = Text | Thinking | Context | Media | DecodedToolCall | ToolResult


@dataclass(frozen=True, slots=True)
class DecodedMessage:
    role: Role
    """Tool results may stand under any role."""
    parts: list[DecodedPart]


def _part_text(part: Json) -> str:
    texts = [str(part[name]) for name in ("text", "stdout", "stderr") if part.get(name)]
    return "\n".join(texts) or f"[{part.get('type', 'no text')}]"


def objects(value: object) -> list[Json]:
    """Returns the objects in a list, and none for any other value."""
    items = cast(list[object], value) if isinstance(value, list) else []
    return [cast(Json, item) for item in items if isinstance(item, dict)]


def member(value: Json, name: str) -> Json:
    """Returns an object's member, or an empty object if that is missing or is not an object."""
    found = value.get(name)
    return cast(Json, found) if isinstance(found, dict) else {}


def string(value: Json, *names: str) -> str:
    """Returns the first of these members that holds some text, or else an empty string."""
    return next((text for text in map(value.get, names) if text and isinstance(text, str)), "")


def blocks(content: object) -> list[Json]:
    """Returns the blocks of a message's content, for which plain text may stand."""
    return [{"type": "text", "text": content}] if isinstance(content, str) else objects(content)


def role_of(name: object) -> Role:
    match name:
        case "assistant" | "model":
            return "assistant"
        case "system" | "developer":
            return "system"
        case _:
            return "user"
