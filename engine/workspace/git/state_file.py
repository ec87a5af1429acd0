"""Stores what another process needs in order to finish a run whose own were all killed.

A file is one line of JSON, `{"version": 1, "state": ...}`, followed by raw bytes. The state is a
dataclass, whose fields declare the format:

    dataclass               an object with a member for each field
    tuple, list, set        an array
    dict                    an array of [key, value], since most keys are not text
    Path                    a string
    bytes                   [start, end] among the raw bytes, since an index can have many megabytes

To rename, add or retype a stored field is to make a new version.
"""

import json
from collections.abc import Callable
from dataclasses import fields, is_dataclass
from functools import cache
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, TypeAliasType, Union, get_args, get_origin, get_type_hints

from ...util import paths
from ...util.errors import CrenelError

VERSION = 1
_NAME = "state"


def save(folder: Path, state: object, unless: bytes = b"") -> bytes:
    """Replaces the folder's state file in one step, `unless` that is its content. Returns it."""
    places: dict[bytes, tuple[int, int]] = {}  # Both sides of a sync often have the same index.
    size = 0

    def for_json(value: Any) -> object:
        nonlocal size
        if isinstance(value, Path):
            return str(value)
        if isinstance(value, bytes):
            if value not in places:
                places[value] = size, (size := size + len(value))
            return places[value]
        if not is_dataclass(value):
            return list(value)
        members: dict[str, Any] = {each.name: getattr(value, each.name) for each in fields(value)}
        maps: dict[str, Any] = {name: v for name, v in members.items() if isinstance(v, dict)}
        return members | {name: [*each.items()] for name, each in maps.items()}

    line = json.dumps({"version": VERSION, "state": state}, default=for_json, check_circular=False)
    if (content := b"".join([line.encode(), b"\n", *places])) != unless:
        paths.write_private(folder / _NAME, content)
    return content


def load[T](folder: Path, declared: Callable[..., T]) -> T:
    """Reads the folder's state file. Raises `CrenelError` if it is in another format."""
    line, _, raw = (path := folder / _NAME).read_bytes().partition(b"\n")
    try:
        if (stored := json.loads(line))["version"] == VERSION:
            return _decode(stored["state"], declared, raw)
        problem = f"has format {stored['version']!r}, and this Crenel reads format {VERSION}"
    except (ValueError, TypeError, KeyError):
        problem = "is damaged, or in an unknown format"
    raise CrenelError(
        f"{path} {problem}. Nothing was removed: the Crenel that began the run can finish it"
    )


def _decode(data: Any, declared: Any, raw: bytes) -> Any:
    """Makes a value of the declared type from JSON's data."""
    if isinstance(declared, TypeAliasType):
        return _decode(data, declared.__value__, raw)
    outer, inner = get_origin(declared) or declared, get_args(declared)
    if outer in (UnionType, Union):  # Only `X | None` is stored.
        return None if data is None and NoneType in inner else _decode(data, inner[0], raw)
    if outer is bytes:
        start, end = data
        if end > len(raw):
            raise ValueError
        return raw[start:end]
    if outer is dict:
        return {_decode(key, inner[0], raw): _decode(value, inner[1], raw) for key, value in data}
    if outer in (list, set) or ... in inner:
        return declared(_decode(each, inner[0], raw) for each in data)
    if outer is Literal:
        return inner[inner.index(data)]
    if outer is tuple:
        return tuple(_decode(*each, raw) for each in zip(data, inner, strict=True))
    if not (members := _members(outer)):
        return outer(data)
    values = data if issubclass(outer, tuple) else [data[name] for name in members]
    return declared(*(_decode(*each, raw) for each in zip(values, members.values(), strict=True)))


_members = cache(get_type_hints)
