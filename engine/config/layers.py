"""Reads a layer of settings: what one YAML file, or the command line, says."""

import shlex
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

from ..util.errors import CrenelError, error_context, unknown
from ..util.patterns import lazy_pattern
from ..util.text_files import as_text
from .options import OPTIONS, ZONE_OPTIONS, Option
from .values import ValueSource
from .yaml_cache import parse_cached
from .yaml_tree import YamlNode

type Layer = dict[str, list[Any]]
"""The values of each key that is set."""

DECLARED_ZONE_LIMIT = 64
_SECTIONS = {name.partition(".")[0] for name in OPTIONS if "." in name}
# No path, variable or argument can hold these. The other surrogates stand for raw bytes.
_NOT_TEXT = lazy_pattern("[\0\ud800-\udc7f\udd00-\udfff]")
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
    root = parse_cached(as_text(content, file.origin), file.origin)
    return _layer(root, file, partial(_option, users_own=users_own))


def _layer(root: YamlNode, file: ValueSource, option_for: Callable[[str], Option]) -> Layer:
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


def _zones(option: Option, node: YamlNode, file: ValueSource) -> Iterator[ZoneLayer]:
    items = _items(node, file.origin, "`NAME:`, each with a zone's keys beneath it")
    if len(items) > DECLARED_ZONE_LIMIT:
        limit = f"a file declares at most {DECLARED_ZONE_LIMIT} zones"
        raise CrenelError(f"{file.origin}:{node.line}: {limit}")
    for name, child in items:
        with error_context(origin := f"{file.origin}:{child.line}"):
            option.read(name, file)
        yield ZoneLayer(name, _layer(child, file, _zone_option), origin)


def _items(node: YamlNode, file: str, form: str) -> Collection[tuple[str, YamlNode]]:
    if not isinstance(node.value, dict | None):
        raise CrenelError(f"{file}:{node.line}: expected lines of the form {form}")
    return (node.value or {}).items()


def _entries(node: YamlNode, prefix: str, file: str) -> Iterator[tuple[str, YamlNode]]:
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


def _texts(option: Option, node: YamlNode) -> Iterator[tuple[str, int]]:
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


def _entry(option: Option, node: YamlNode) -> str:
    if option.has_fields and isinstance(node.value, dict):
        return " ".join(f"{name}={_scalar(option, child)}" for name, child in node.value.items())
    return _scalar(option, node)


def _pieces(option: Option, node: YamlNode) -> list[tuple[str, int]]:
    text = _entry(option, node)
    if option.shape != "lines":
        return [(text, node.line)]
    if node.text_line is None:
        raise CrenelError(f"YAML would join these lines into one. Write {_EXPECTED['lines']}")
    return [(line, number) for number, line in enumerate(text.split("\n"), node.text_line)]


def _scalar(option: Option, node: YamlNode) -> str:
    if not isinstance(node.value, str):
        raise CrenelError(f"{option.name} takes {_EXPECTED[option.shape]}")
    return node.value


def _split_command(text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError:
        raise CrenelError("a quote is not closed. A list of words needs none") from None
