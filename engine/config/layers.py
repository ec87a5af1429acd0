"""Reads a layer of settings: what one file, or the command line, says."""

import re
import shlex
from collections.abc import Iterator, Mapping
from typing import Any

from ..util.errors import CrenelError, located, unknown
from ..util.text_files import as_text
from . import yaml_reader
from .options import OPTIONS, Option
from .values import ValueSource
from .yaml_reader import YamlNode

type Layer = dict[str, list[Any]]
"""The values of each key that is set."""

_SECTIONS = {name.partition(".")[0] for name in OPTIONS if "." in name}
# No path, variable or argument can hold these. The other surrogates stand for raw bytes.
_NOT_TEXT = re.compile("[\0\ud800-\udc7f\udd00-\udfff]")
_EXPECTED = {
    "one": "one value",
    "words": "a command, or a list of its words",
    "list": "a list of plain values",
    "map": "a list, or a map of names to plain values",
    "lines": "one rule a line, under `policy: |`",
}


def put(layer: Layer, option: Option, text: str, source: ValueSource) -> None:
    with located(source.origin):
        if _NOT_TEXT.search(text):
            raise CrenelError("this holds a NUL, or an escape that is not text")
        if not text and option.shape not in ("words", "lines"):
            raise CrenelError(f"{option.name} takes a value that is not empty")
        value = option.read(text, source)
    if option.shape == "one":
        layer[option.name] = [value]
    elif value is not None:
        layer.setdefault(option.name, []).append(value)


def field_values(layer: Layer, earlier: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """Returns the layer's values by their fields in `Settings`, on top of the `earlier` ones."""
    given = dict(earlier or {})
    for name, found in layer.items():
        option = OPTIONS[name]
        before = () if option.shape == "words" else given.get(option.field, ())
        given[option.field] = found[0] if option.shape == "one" else (*before, *found)
    return given


def read_layer(content: bytes, file: ValueSource, *, users_own: bool) -> Layer:
    layer: Layer = {}
    root = yaml_reader.parse(as_text(content, file.origin), file.origin)
    for name, node in _entries(root, "", file.origin):
        with located(f"{file.origin}:{node.line}"):
            option = _option(name, users_own)
            texts = list(_texts(option, node))
        for text, line in texts:
            put(layer, option, text, file._replace(origin=f"{file.origin}:{line}"))
    return layer


def _entries(node: YamlNode, prefix: str, file: str) -> Iterator[tuple[str, YamlNode]]:
    if node.value is None:
        return
    if not isinstance(node.value, dict):
        raise CrenelError(f"{file}:{node.line}: expected lines of the form `key: value`")
    for name, child in node.value.items():
        if prefix + name in _SECTIONS:
            yield from _entries(child, f"{name}.", file)
        else:
            yield prefix + name, child


def _option(name: str, users_own: bool) -> Option:
    if name not in OPTIONS:
        raise unknown("key", name, OPTIONS)
    if OPTIONS[name].user_only and not users_own:
        raise CrenelError(f"only your own config.yaml may set {name}. Move it there")
    return OPTIONS[name]


def _texts(option: Option, node: YamlNode) -> Iterator[tuple[str, int]]:
    """Yields each value in the form that its flag takes, with its line."""
    if isinstance(node.value, dict) and option.shape == "map":
        for name, child in node.value.items():
            value = "" if child.value is None else option.joiner + _scalar(option, child)
            yield name + value, child.line
    elif isinstance(node.value, list) and option.shape != "one":
        for child in node.value:
            yield from _pieces(option, child)
    elif node.value is not None and option.shape == "words":
        yield from ((word, node.line) for word in _split_command(_scalar(option, node)))
    elif node.value is not None:
        yield from _pieces(option, node)


def _pieces(option: Option, node: YamlNode) -> list[tuple[str, int]]:
    text = _scalar(option, node)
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
