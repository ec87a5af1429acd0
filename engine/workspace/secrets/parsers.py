"""Reads the named values in a file of secrets. Each library is imported when it is needed."""

import codecs
import io
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple, cast
from urllib.parse import urlsplit

from ...guest.secret_file_names import SecretFormat


class Entry(NamedTuple):
    name: str
    value: str
    spelling: str = ""
    """The value as the file writes it, where the parser tells."""


_QUOTED = re.compile(r""""((?:\\.|[^"\\])*+)"|'((?:\\.|[^'\\])*+)'""", re.DOTALL)
# The start of an assignment that is commented out, or that is written as in YAML.
_COMMENTED = re.compile(r"(?m)^[ \t]*+#[# \t]*+(?=(?:export )?\w++=)")
_COLON = re.compile(r"""(?m)^[ \t]*+["']?([\w.-]++)["']?[ \t]*+:[ \t]++""")
_NETRC = re.compile(r"\b(machine|password)\s++(\"(?:\\.|[^\"\\])*+\"|\S++)")


def entries(content: bytes, name: str, written_as: SecretFormat) -> list[Entry]:
    """Returns a file's values. One that its parser refuses is read as lines of assignments."""
    is_wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = content.decode("utf-16", "replace") if is_wide else _as_text(content)
    if written_as == "key":
        return [Entry(name, text.strip())]
    with suppress(Exception):  # Each parser has errors of its own, and deep nesting has another.
        return [*_PARSERS[written_as](text)]
    return [*_dotenv(text)]


def _as_text(content: bytes) -> str:
    return content.decode("utf-8-sig", "surrogateescape")


def _dotenv(text: str) -> Iterator[Entry]:
    """Reads `.env`, and what is close enough: shell exports, `.npmrc`, Terraform's variables."""
    from dotenv.parser import parse_stream

    # A key that is commented out is often one that still works.
    text = _COLON.sub(r"\1=", _COMMENTED.sub("", text))
    for binding in parse_stream(io.StringIO(text)):
        name, _, written = binding.original.string.partition("=")
        quoted = _QUOTED.match(written.lstrip())
        spelling = quoted[quoted.lastindex or 0] if quoted else ""
        if binding.key and binding.value:
            value = binding.value.removesuffix(f"; export {binding.key}")
            yield Entry(binding.key.rpartition(":")[2], value, spelling)
        elif binding.error and spelling and name.strip():  # As in `KEY="value"; export KEY`.
            yield Entry(name.split()[-1], spelling)


def _ini(text: str) -> Iterator[Entry]:
    from configparser import RawConfigParser

    parser = RawConfigParser(strict=False, allow_no_value=True, default_section="")
    parser.read_string(text)
    for section in parser.sections():
        yield from (Entry(key, value.strip("\"'")) for key, value in parser.items(section) if value)


def _json(text: str) -> Iterator[Entry]:
    import json

    return _with_spellings(_leaves(json.loads(text)), text)


def _toml(text: str) -> Iterator[Entry]:
    import tomllib

    return _with_spellings(_leaves(tomllib.loads(text)), text)


def _yaml(text: str) -> Iterator[Entry]:
    """Reads the parser's events, so that no alias is expanded and no tag is obeyed."""
    from ruamel.yaml import YAML

    yaml: Any = YAML(typ="base", pure=True)
    name = ""
    for event in yaml.parse(text):
        if type(event).__name__ != "ScalarEvent":
            continue
        start, end = event.start_mark.index, event.end_mark.index
        if text[end : end + 8].lstrip(" ").startswith(":"):
            name = event.value
        else:
            spelling = text[start + 1 : end - 1] if event.style in ("'", '"') else ""
            yield Entry(name, event.value.strip(), spelling)


def _netrc(text: str) -> Iterator[Entry]:
    """Reads the passwords. The standard library's parser takes only a path, and follows links."""
    machine = "default"
    for keyword, word in _NETRC.findall(text):
        written = word[1:-1] if word.startswith('"') else word
        if keyword == "machine":
            machine = written
        else:
            yield Entry(f"{machine}_password", re.sub(r"\\(.)", r"\1", written), written)


def _urls(text: str) -> Iterator[Entry]:
    return (Entry(urlsplit(url).hostname or "url", url) for url in text.split())


def _leaves(data: object, name: str = "") -> Iterator[Entry]:
    if isinstance(data, str):
        yield Entry(name, data)
    elif isinstance(data, dict):
        for key, item in cast(dict[str, object], data).items():
            yield from _leaves(item, key)
    elif isinstance(data, list):
        for item in cast(list[object], data):
            yield from _leaves(item, name)


def _with_spellings(found: Iterator[Entry], text: str) -> Iterator[Entry]:
    """Adds how the text writes each value that it has in double quotes, with escapes."""
    import json

    spellings: dict[str, str] = {}
    for written, _ in _QUOTED.findall(text):
        if "\\" in written:
            with suppress(ValueError):
                spellings[json.loads(f'"{written}"')] = written
    return (entry._replace(spelling=spellings.get(entry.value, "")) for entry in found)


_PARSERS: dict[SecretFormat, Callable[[str], Iterator[Entry]]] = {
    "dotenv": _dotenv,
    "ini": _ini,
    "json": _json,
    "yaml": _yaml,
    "toml": _toml,
    "netrc": _netrc,
    "urls": _urls,
}
