"""Remembers how the latest config files parsed, since the YAML library is slow to import.

A file may hold a password, so the cache has none of its text: only where each word is in it.
"""

import hashlib
import marshal
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..util import paths
from . import yaml_tree
from .yaml_tree import YamlNode

# How many files are remembered, and the characters of the largest.
FILE_LIMIT, SIZE_LIMIT = 32, 20_000

type _Lines = tuple[tuple[int, int], ...]
"""Stands for a text: where each of its lines starts and ends in the file."""


def parse_cached(text: str, name: str) -> YamlNode:
    """Does as `parse_yaml`."""
    cache, known = paths.state_dir() / "parsed-config", dict[bytes, Any]()
    version = [paths.modified(Path(code)) for code in (__file__, yaml_tree.__file__)]
    key = hashlib.sha256(f"{version}{text}".encode(errors="surrogatepass")).digest()
    with suppress(OSError, EOFError, ValueError, TypeError, LookupError):
        known = dict(marshal.loads(cache.read_bytes()))
        return _unpacked(known[key], text)
    root = yaml_tree.parse_yaml(text, name)
    if len(text) <= SIZE_LIMIT and cache.parent.is_dir():
        with suppress(OSError, ValueError):  # An escaped or folded value is not in the text.
            known[key] = _packed(root, text)
            paths.write_private(cache, marshal.dumps([*known.items()][-FILE_LIMIT:]))
    return root


def _packed(node: YamlNode, text: str) -> tuple[object, int, int | None]:
    match node.value:
        case str(word):
            value = _places(word, text)
        case list(items):
            value = [_packed(item, text) for item in items]
        case dict(members):
            value = {_places(key, text): _packed(item, text) for key, item in members.items()}
        case None:
            value = None
    return value, node.line, node.text_line


def _unpacked(packed: Any, text: str) -> YamlNode:
    value, line, text_line = packed
    if type(packed[0]) is tuple:
        value = _word(value, text)
    elif type(packed[0]) is list:
        value = [_unpacked(item, text) for item in value]
    elif value is not None:
        value = {_word(key, text): _unpacked(item, text) for key, item in value.items()}
    return YamlNode(value, line, text_line)


def _places(word: str, text: str) -> _Lines:
    return tuple((start := text.index(line), start + len(line)) for line in word.split("\n"))


def _word(places: _Lines, text: str) -> str:
    return "\n".join(text[start:end] for start, end in places)
