"""Defines the base class of every message between Crenel's processes, and its JSON form."""

import json

TYPE_CHECKING = False  # Importing `typing` or `dataclasses` would add to every sandbox's start.
if TYPE_CHECKING:
    from typing import Any, dataclass_transform
else:

    def dataclass_transform(**_: object) -> object:
        return lambda cls: cls


# The key that holds a message's class. No environment variable can have this name.
_TAG = "="
_CLASSES: "dict[str, type[Message]]" = {}


@dataclass_transform(kw_only_default=True)
class Message:
    """A subclass declares its fields as a dataclass does, and the type checker enforces them.

    A field holds JSON data or another message. A tuple arrives as a list.
    """

    def __init_subclass__(cls) -> None:
        if _CLASSES.setdefault(cls.__name__, cls) is not cls:
            raise TypeError(f"two messages are named {cls.__name__}")

    def __init__(self, **fields: object) -> None:
        self.__dict__ = fields


class Handover(Message):
    """Brings descriptors with it. Its receiver finds its own numbers for them in `fds`."""

    fds: list[int]


class Failed(Message):
    error: str


def encode(message: Message) -> bytes:
    """Returns the message as one line."""
    return _ENCODER.encode(message).encode() + b"\n"


def decode(line: bytes) -> Message:
    return _DECODER.decode(line.decode())


def _tagged(message: Message) -> dict[str, object]:
    return {_TAG: type(message).__name__, **vars(message)}


def _revive(fields: "dict[str, Any]") -> object:
    return _CLASSES[fields.pop(_TAG)](**fields) if _TAG in fields else fields


_ENCODER = json.JSONEncoder(default=_tagged)
_DECODER = json.JSONDecoder(object_hook=_revive)
