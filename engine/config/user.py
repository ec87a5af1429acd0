"""Reads the user's own `config.yaml`."""

import os
from dataclasses import fields
from pathlib import Path

from ..util import paths
from ..util.text_files import read_bytes
from .layers import Layer, field_values, read_layer
from .settings import UserSettings
from .values import ValueSource


def user_layer(workspace: Path | None = None) -> Layer:
    file = paths.config_dir() / "config.yaml"
    if not os.path.lexists(file):
        return {}
    source = ValueSource(str(file), file.parent, workspace)
    return read_layer(read_bytes(file), source, users_own=True)


def user_config() -> UserSettings:
    given = field_values(user_layer())
    wanted = (field.name for field in fields(UserSettings))
    return UserSettings(**{name: given[name] for name in wanted if name in given})
