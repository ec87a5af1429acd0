"""Parses and writes the formats of agents' settings. A parser raises ValueError for bad text."""

import io
import json
import tomllib
from collections.abc import Callable
from typing import Any, NamedTuple

import tomli_w

from . import jsonc


class SettingsFormat(NamedTuple):
    parse: Callable[[str], Any]
    write: Callable[[Any], str]


def _write_json(settings: Any) -> str:
    return json.dumps(settings, indent=2) + "\n"


def _yaml() -> Any:
    from ruamel.yaml import YAML

    yaml: Any = YAML(typ="safe", pure=True)
    yaml.default_flow_style = False
    return yaml


def _parse_yaml(text: str) -> Any:
    from ruamel.yaml.error import YAMLError

    try:
        # As JSON, so that every key is text, and every value is of a kind that is searched.
        return json.loads(json.dumps(_yaml().load(text) or {}, default=str))
    except (YAMLError, TypeError) as error:
        raise ValueError from error


def _write_yaml(settings: Any) -> str:
    _yaml().dump(settings, text := io.StringIO())
    return text.getvalue()


_JSON = SettingsFormat(jsonc.loads, _write_json)
FORMATS = {
    ".json": _JSON,
    ".jsonc": _JSON,
    ".toml": SettingsFormat(tomllib.loads, tomli_w.dumps),
    **dict.fromkeys((".yml", ".yaml"), SettingsFormat(_parse_yaml, _write_yaml)),
}
