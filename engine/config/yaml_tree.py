"""Parses YAML as a tree of text, so that each key decides what its text means.

So `1.10`, `no` and `80:80` stay as they were typed, and nothing in a file can build an object.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

from ..util.errors import CrenelError

# No key goes deeper than a list in a zone.
DEPTH_LIMIT = 4
# The parser takes about a second for this many.
VALUE_LIMIT = 10_000
_NULLS = ("", "~", "null", "Null", "NULL")
_UNSEEN = {"\t": "Indent with spaces, not tabs", "\xa0": "The line holds a no-break space"}


class YamlNode(NamedTuple):
    """Holds a YAML value as text, or as a list or map of further nodes, with its line."""

    value: "str | list[YamlNode] | dict[str, YamlNode] | None"
    line: int
    """Of its key, if it has one."""
    text_line: int | None = None
    """Where its text starts, or None if YAML joined its lines."""


def parse_yaml(text: str, name: str) -> YamlNode:
    from ruamel.yaml import YAML
    from ruamel.yaml.error import YAMLError

    try:
        return _Reader(YAML(typ="safe", pure=True), text, name).document()
    except (YAMLError, AssertionError, ValueError, OverflowError) as error:
        raise CrenelError(f"{name}:{_explain(error, text)}") from None


def _explain(error: Exception, text: str) -> str:
    problem = getattr(error, "problem", None) or str(error).partition("\n")[0]
    # A missing colon is noticed only on the next line.
    mark = getattr(error, "context_mark" if "expected ':'" in problem else "problem_mark", None)
    line = mark.line if mark else text.count("\n", 0, getattr(error, "position", 0))
    shown = "".join(text.split("\n")[line : line + 1])
    hints = [hint for character, hint in _UNSEEN.items() if character in shown]
    return ". ".join([f"{line + 1}: this is not valid YAML: {problem}", *hints])


class _Reader:
    def __init__(self, yaml: Any, text: str, name: str) -> None:
        self._events: Iterator[Any] = yaml.parse(text)
        self._name = name
        self._count = 0

    def document(self) -> YamlNode:
        root = YamlNode(None, 1)
        for event in self._events:
            if _kind(event) == "DocumentStart":
                node = self._node(next(self._events), depth=0)
                if root.value is not None and node.value is not None:
                    raise self._error(event, "a second document starts here. Remove the ---")
                root = root if node.value is None else node
        return root

    def _node(self, event: Any, depth: int) -> YamlNode:
        self._count += 1
        if self._count > VALUE_LIMIT:
            raise self._error(event, f"a file holds at most {VALUE_LIMIT} values")
        if depth > DEPTH_LIMIT:
            raise self._error(event, f"this is nested deeper than the limit of {DEPTH_LIMIT}")
        if _kind(event) == "Alias" or event.tag:
            raise self._error(
                event, "aliases and tags are not read. Put a leading * or ! in quotes"
            )
        line = event.start_mark.line + 1
        if _kind(event) == "SequenceStart":
            items = [self._node(item, depth + 1) for item in self._until("SequenceEnd")]
            return YamlNode(items, line)
        if _kind(event) == "MappingStart":
            return YamlNode(self._mapping(depth + 1), line)
        if event.style == "|":
            return YamlNode(event.value, line, line + 1)
        value = None if not event.style and event.value in _NULLS else event.value
        return YamlNode(value, line, line if event.end_mark.line == event.start_mark.line else None)

    def _mapping(self, depth: int) -> dict[str, YamlNode]:
        found: dict[str, YamlNode] = {}
        for event in self._until("MappingEnd"):
            key = self._node(event, depth)
            if not isinstance(key.value, str):
                raise self._error(event, "a key must be a word")
            if earlier := found.get(key.value):
                raise self._error(event, f"{key.value[:80]} is already set on line {earlier.line}")
            node = self._node(next(self._events), depth)
            found[key.value] = YamlNode(node.value, key.line, node.text_line)
        return found

    def _until(self, end: str) -> Iterator[Any]:
        while _kind(event := next(self._events)) != end:
            yield event

    def _error(self, event: Any, problem: str) -> CrenelError:
        return CrenelError(f"{self._name}:{event.start_mark.line + 1}: {problem}")


def _kind(event: object) -> str:
    return type(event).__name__.removesuffix("Event")
