"""Checks the shape of the values in a Compose file or a `devcontainer.json`."""

import json
import shlex
from collections.abc import Callable
from typing import Any, TypeGuard

from ..util.errors import CrenelError

type KeyTree = dict[str, Any]


def is_map(value: object) -> TypeGuard[KeyTree]:
    return isinstance(value, dict)


def is_list(value: object) -> TypeGuard[list[Any]]:
    return isinstance(value, list)


def as_map(value: object) -> KeyTree:
    if is_map(value):
        return value
    if value is not None:
        raise CrenelError("expected a map of names to values")
    return {}


def as_list(value: object) -> list[Any]:
    """Returns a list as it is, and one value as a list of it."""
    if is_list(value):
        return value
    return [] if value is None else [value]


def as_word(value: object) -> str:
    if not isinstance(value, str | int | float):
        raise CrenelError("expected one value")
    return value if isinstance(value, str) else json.dumps(value)


def as_words(value: object) -> list[str]:
    return [as_word(each) for each in as_list(value)]


def as_command(value: object) -> list[str] | None:
    if not isinstance(value, str):
        return None if value is None else as_words(value)
    try:
        return shlex.split(value)
    except ValueError:
        raise CrenelError("a quote is not closed") from None


def as_variables(value: Any) -> dict[str, str | None]:
    """Reads a map, or a list of `NAME=VALUE`. A name alone has None."""
    if is_map(value):
        return {name: None if v is None else as_word(v) for name, v in value.items()}
    parts = (each.partition("=") for each in as_words(value))
    return {name: text if equals else None for name, equals, text in parts}


def is_on(value: object) -> bool:
    return str(value).lower() in ("true", "yes", "on")


def with_texts(value: Any, change: Callable[[str], str]) -> Any:
    """Returns a copy in which each text is changed, but not the keys."""
    if is_map(value):
        return {key: with_texts(each, change) for key, each in value.items()}
    if is_list(value):
        return [with_texts(each, change) for each in value]
    return change(checked_text(value)) if isinstance(value, str) else value


def checked_text(text: str) -> str:
    if "\0" in text:
        raise CrenelError("a value holds a NUL")
    return text


def merged(base: Any, over: Any) -> Any:
    """Merges as Compose does: maps by their keys, and lists end to end. Else the later wins."""
    if is_map(base) and is_map(over):
        return base | {key: merged(base.get(key), each) for key, each in over.items()}
    if is_list(base) and is_list(over):
        return base + over
    return over
