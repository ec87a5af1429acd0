"""Holds one JSON message until it is whole, within limits."""

from dataclasses import dataclass
from typing import Any, cast

import orjson

type Json = dict[str, Any]

# The largest request that the Messages API takes.
MESSAGE_LIMIT = 32 << 20
# Bytes that all of a run's unfinished messages may hold together.
HELD_LIMIT = 2 * MESSAGE_LIMIT
# Commas and opening brackets in a message. Each may become an object of some 100 bytes.
VALUE_LIMIT = 1_000_000


class TooLarge(Exception):
    pass


@dataclass(slots=True)
class Budget:
    """Counts the bytes that a run's unfinished messages may still take."""

    left: int = HELD_LIMIT


class MessageBuffer:
    """Gathers bytes within a shared budget. Call `take` before dropping one, to refund them."""

    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self._data = bytearray()

    def __len__(self) -> int:
        return len(self._data)

    def add(self, data: bytes) -> None:
        if len(self._data) + len(data) > MESSAGE_LIMIT:
            raise TooLarge(f"a message is over {MESSAGE_LIMIT >> 20} MB")
        if len(data) > self._budget.left:
            raise TooLarge(f"the unfinished messages are over {HELD_LIMIT >> 20} MB together")
        self._budget.left -= len(data)
        self._data += data

    def take(self) -> bytearray:
        data, self._data = self._data, bytearray()
        self._budget.left += len(data)
        return data


def parse(data: bytes | bytearray) -> Json | None:
    """Returns the JSON object in `data`, or None if it holds anything else."""
    if len(data) > VALUE_LIMIT and sum(map(data.count, (b",", b"[", b"{"))) > VALUE_LIMIT:
        raise TooLarge(f"a message has over {VALUE_LIMIT} values")
    try:
        value = orjson.loads(data)
    except orjson.JSONDecodeError:
        return None
    return cast(Json, value) if isinstance(value, dict) else None


def member(value: Json, name: str) -> Json:
    """Returns an object's member, or an empty object if that is missing or is not an object."""
    found = value.get(name)
    return cast(Json, found) if isinstance(found, dict) else {}


def objects(value: object) -> list[Json]:
    """Returns the objects in a list, and none for any other value."""
    items = cast(list[object], value) if isinstance(value, list) else []
    return [cast(Json, item) for item in items if isinstance(item, dict)]
