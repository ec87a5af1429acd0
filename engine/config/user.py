"""Reads the user's own `config.yaml`."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from ..util import paths
from ..util.text_files import read_bytes
from .layers import Layer, read_layer
from .settings import Settings
from .values import ValueSource


@dataclass(frozen=True)
class UserConfig:
    """Holds what commands other than `run` need."""

    signing_key: Path | None
    trusted_keys: tuple[str, ...]
    keep_days: int
    keep_runs: int
    max_store_mb: int
    otlp: str | None = field(repr=False)
    postgres: str | None = field(repr=False)
    machine: str | None


def user_layer(workspace: Path | None = None) -> Layer:
    file = paths.config_dir() / "config.yaml"
    if not os.path.lexists(file):
        return {}
    source = ValueSource(str(file), file.parent, workspace)
    return read_layer(read_bytes(file), source, users_own=True)


def user_config() -> UserConfig:
    layer = user_layer()
    return UserConfig(
        layer.get("signing_key", [None])[0],
        tuple(layer.get("trusted_keys", ())),
        layer.get("logs.keep_days", [Settings.keep_days])[0],
        layer.get("logs.keep_runs", [Settings.keep_runs])[0],
        layer.get("checkpoints.max_store_mb", [Settings.max_store_mb])[0],
        *(layer.get(f"export.{name}", [None])[0] for name in ("otlp", "postgres", "machine")),
    )
