"""Reads a layer of settings: what one YAML file, or the command line, says.

YAML is parsed as a tree of text, and each key decides what its text means. So `1.10`, `no` and
`80:80` stay as they were typed, and nothing in a file can build an object.
"""

import re
import shlex
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

from ..util.errors import CrenelError, error_context, unknown
from ..util.text_files import as_text
from .options import OPTIONS, ZONE_OPTIONS, Option
from .values import ValueSource

type Layer = dict[str, list[Any]]
"""The values of each key that is set."""

# No key goes deeper than a list in a zone.
DEPTH_LIMIT = 4
# The parser takes about a second for this many.
VALUE_LIMIT = 10_000
DECLARED_ZONE_LIMIT = 64
_NULLS = ("", "~", "null", "Null", "NULL")
_UNSEEN = {"\t": "Indent with spaces, not tabs", "\xa0": "The line holds a no-break space"}
_SECTIONS = {name.partition(".")[0] for name in OPTIONS if "." in name}
# No path, variable or argument can hold these. The other surrogates stand for raw bytes.
_NOT_TEXT = re.compile("[\0\ud800-\udc7f\udd00-\udfff]")
_COMPOSE_KEYS = {
    "environment": "env",
    "expose": "listen",
    "volumes": "data and mounts",
    "build": "dockerfile",
    "working_dir": "workdir",
}
_EXPECTED = {
    "one": "one value",
    "words": "a command, or a list of its words",
    "list": "a list of plain values",
    "map": "a list, or a map of names to plain values",
    "lines": "one rule a line, under `policy: |`",
}


class ZoneLayer(NamedTuple):
    """Holds what a file says of one zone."""

    name: str
    layer: Layer
    origin: str


class _Node(NamedTuple):
    """Holds a YAML value as text, or as a list or map of further nodes, with its line."""

    value: "str | list[_Node] | dict[str, _Node] | None"
    line: int
    """Of its key, if it has one."""
    text_line: int | None = None
    """Where its text starts, or None if YAML joined its lines."""


def put(layer: Layer, option: Option, text: str, source: ValueSource) -> None:
    with error_context(source.origin):
        if _NOT_TEXT.search(text):
            raise CrenelError("this holds a NUL, or an escape that is not text")
        if not text and option.shape not in ("words", "lines"):
            raise CrenelError(f"{option.name} takes a value that is not empty")
        value = option.read(text, source)
    if option.shape == "one" or value is not None:
        earlier = layer.pop(option.name, [])  # Keys stay in the order in which they were last set.
        earlier.append(value)
        layer[option.name] = [value] if option.shape == "one" else earlier


def put_flag(layer: Layer, option: Option, text: str, source: ValueSource) -> None:
    """Adds a flag's value. A command is split into words, and replaces any earlier one."""
    words = [text]
    if option.shape == "words":
        with error_context(source.origin):
            words, layer[option.name] = _split_command(text), []
    for word in words:
        put(layer, option, word, source)


def field_values(layer: Layer, earlier: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """Returns the layer's values by their fields in `Settings`, on top of the `earlier` ones."""
    given = dict(earlier or {})
    for name, found in layer.items():
        option = OPTIONS.get(name) or ZONE_OPTIONS[name]
        before = () if option.shape == "words" else given.get(option.field, ())
        given[option.field] = found[0] if option.shape == "one" else (*before, *found)
    return given


def read_layer(content: bytes, file: ValueSource, *, users_own: bool) -> Layer:
    root = _parse_yaml(as_text(content, file.origin), file.origin)
    return _layer(root, file, partial(_option, users_own=users_own))


def _layer(root: _Node, file: ValueSource, option_for: Callable[[str], Option]) -> Layer:
    layer: Layer = {}
    for name, node in _entries(root, "", file.origin):
        with error_context(f"{file.origin}:{node.line}"):
            option = option_for(name)
        if option.shape == "zones":
            layer[name] = list(_zones(option, node, file))
            continue
        with error_context(f"{file.origin}:{node.line}"):
            texts = list(_texts(option, node))
        if option.shape == "words" and node.value is not None:
            layer[name] = []  # No words at all are a value too.
        for text, line in texts:
            put(layer, option, text, file._replace(origin=f"{file.origin}:{line}"))
    return layer


def _zones(option: Option, node: _Node, file: ValueSource) -> Iterator[ZoneLayer]:
    items = _items(node, file.origin, "`NAME:`, each with a zone's keys beneath it")
    if len(items) > DECLARED_ZONE_LIMIT:
        limit = f"a file declares at most {DECLARED_ZONE_LIMIT} zones"
        raise CrenelError(f"{file.origin}:{node.line}: {limit}")
    for name, child in items:
        with error_context(origin := f"{file.origin}:{child.line}"):
            option.read(name, file)
        yield ZoneLayer(name, _layer(child, file, _zone_option), origin)


def _items(node: _Node, file: str, form: str) -> Collection[tuple[str, _Node]]:
    if not isinstance(node.value, dict | None):
        raise CrenelError(f"{file}:{node.line}: expected lines of the form {form}")
    return (node.value or {}).items()


def _entries(node: _Node, prefix: str, file: str) -> Iterator[tuple[str, _Node]]:
    for name, child in _items(node, file, "`key: value`"):
        if prefix + name in _SECTIONS:
            yield from _entries(child, f"{name}.", file)
        else:
            yield prefix + name, child


def _option(name: str, users_own: bool) -> Option:
    if name not in OPTIONS and name in ZONE_OPTIONS:
        raise CrenelError(f"{name} is a key of a zone. Put it under `zones:` and the zone's name")
    if name not in OPTIONS:
        raise unknown("key", name, OPTIONS)
    if OPTIONS[name].user_only and not users_own:
        raise CrenelError(f"only your own config.yaml may set {name}. Move it there")
    return OPTIONS[name]


def _zone_option(name: str) -> Option:
    if name in ZONE_OPTIONS:
        return ZONE_OPTIONS[name]
    if name in OPTIONS:
        raise CrenelError(f"a zone does not take {name}. It goes at the top level")
    if name in _COMPOSE_KEYS:
        raise CrenelError(f"{name} is a key of Compose. A zone has {_COMPOSE_KEYS[name]} for that")
    raise unknown("key", name, ZONE_OPTIONS)


def _texts(option: Option, node: _Node) -> Iterator[tuple[str, int]]:
    """Yields each value in the form that its flag takes, with its line."""
    if isinstance(node.value, dict) and option.shape == "map":
        for name, child in node.value.items():
            value = "" if child.value is None else option.joiner + _entry(option, child)
            yield name + value, child.line
    elif isinstance(node.value, list) and option.shape != "one":
        for child in node.value:
            yield from _pieces(option, child)
    elif node.value is not None and option.shape == "words":
        yield from ((word, node.line) for word in _split_command(_scalar(option, node)))
    elif node.value is not None:
        yield from _pieces(option, node)


def _entry(option: Option, node: _Node) -> str:
    if option.has_fields and isinstance(node.value, dict):
        return " ".join(f"{name}={_scalar(option, child)}" for name, child in node.value.items())
    return _scalar(option, node)


def _pieces(option: Option, node: _Node) -> list[tuple[str, int]]:
    text = _scalar(option, node)
    if option.shape != "lines":
        return [(text, node.line)]
    if node.text_line is None:
        raise CrenelError(f"YAML would join these lines into one. Write {_EXPECTED['lines']}")
    return [(line, number) for number, line in enumerate(text.split("\n"), node.text_line)]


def _scalar(option: Option, node: _Node) -> str:
    if not isinstance(node.value, str):
        raise CrenelError(f"{option.name} takes {_EXPECTED[option.shape]}")
    return node.value


def _split_command(text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError:
        raise CrenelError("a quote is not closed. A list of words needs none") from None


def _parse_yaml(text: str, name: str) -> _Node:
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

    def document(self) -> _Node:
        root = _Node(None, 1)
        for event in self._events:
            if _kind(event) == "DocumentStart":
                node = self._node(next(self._events), depth=0)
                if root.value is not None and node.value is not None:
                    raise self._error(event, "a second document starts here. Remove the ---")
                root = root if node.value is None else node
        return root

    def _node(self, event: Any, depth: int) -> _Node:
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
            return _Node(items, line)
        if _kind(event) == "MappingStart":
            return _Node(self._mapping(depth + 1), line)
        if event.style == "|":
            return _Node(event.value, line, line + 1)
        value = None if not event.style and event.value in _NULLS else event.value
        return _Node(value, line, line if event.end_mark.line == event.start_mark.line else None)

    def _mapping(self, depth: int) -> dict[str, _Node]:
        found: dict[str, _Node] = {}
        for event in self._until("MappingEnd"):
            key = self._node(event, depth)
            if not isinstance(key.value, str):
                raise self._error(event, "a key must be a word")
            if earlier := found.get(key.value):
                raise self._error(event, f"{key.value[:80]} is already set on line {earlier.line}")
            node = self._node(next(self._events), depth)
            found[key.value] = _Node(node.value, key.line, node.text_line)
        return found

    def _until(self, end: str) -> Iterator[Any]:
        while _kind(event := next(self._events)) != end:
            yield event

    def _error(self, event: Any, problem: str) -> CrenelError:
        return CrenelError(f"{self._name}:{event.start_mark.line + 1}: {problem}")


def _kind(event: object) -> str:
    return type(event).__name__.removesuffix("Event")
