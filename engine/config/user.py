"""The user's own `config.yaml`."""

import os
from dataclasses import dataclass
from pathlib import Path

from .. import paths
from .files import read_bytes
from .layers import Layer, read_layer
from .values import Source


@dataclass(frozen=True)
class UserConfig:
    """What commands other than `run` need."""

    signing_key: Path | None
    trusted_keys: tuple[str, ...]


def user_layer(workspace: Path | None = None) -> Layer:
    file = paths.config_dir() / "config.yaml"
    if not os.path.lexists(file):
        return {}
    return read_layer(read_bytes(file), Source(str(file), file.parent, workspace), users_own=True)


def user_config() -> UserConfig:
    layer = user_layer()
    return UserConfig(layer.get("signing_key", [None])[0], tuple(layer.get("trusted_keys", ())))
