"""Finds the registries of cargo."""

import json
import re
from pathlib import Path
from typing import Any

from ...model.trusted_exec import TrustedExecutables
from .access import RegistryAccess

TOOLS = ("cargo",)
VARIABLES = ("CARGO_", "RUSTUP_")
FILES = tuple(
    f"{home}/{name}"
    for home in ("~/.cargo", "$CARGO_HOME")
    for name in ("config.toml", "config", "registry/index")
)

# No variable replaces a source, but cargo reads this file from any folder.
_CONFIG = "/.cargo/config.toml"
_REPLACED = '[source.crates-io]\nreplace-with = "mirror"\n\n[source.mirror]\nregistry = "{}"\n'
_SPARSE = "sparse+"


def find(programs: TrustedExecutables) -> RegistryAccess:
    found = RegistryAccess()
    ask = ("-Zunstable-options", "config", "get", "--format=json")
    config = json.loads(programs.output_of("cargo", *ask, env={"RUSTC_BOOTSTRAP": "1"})[0] or "{}")
    for name, registry in config.get("registries", {}).items():
        if "index" in registry and (index := _admit(found, registry["index"])):
            found.env[f"CARGO_REGISTRIES_{name.upper().replace('-', '_')}_INDEX"] = index
    mirror = _replacement(config)
    if mirror is not None and (index := _admit(found, mirror)):
        found.files[_CONFIG] = _REPLACED.format(index)
    if cache := _index_cache(programs):
        if mirror is None:
            found.admit(f"https://{cache.name.rpartition('-')[0]}", mirror=False)
        if (description := cache / "config.json").is_file():
            downloads = json.loads(description.read_bytes())["dl"].partition("{")[0]
            found.admit(downloads, mirror=False)
    return found


def _admit(found: RegistryAccess, index: str) -> str | None:
    url = found.admit(
        index.removeprefix(_SPARSE),
        posts_to="" if index.startswith(_SPARSE) else "/git-upload-pack",
    )
    return _SPARSE + url if url and index.startswith(_SPARSE) else url


def _replacement(config: dict[str, Any]) -> str | None:
    """Returns the index that replaces the default one, if any; empty for a local folder."""
    sources, name = config.get("source", {}), "crates-io"
    for _ in sources:
        name = sources.get(name, {}).get("replace-with", name)
    if name == "crates-io":
        return None
    registry = config.get("registries", {}).get(name, {})
    return sources.get(name, {}).get("registry") or registry.get("index", "")


def _index_cache(programs: TrustedExecutables) -> Path | None:
    """Finds the index's cache folder in cargo's log. Only its name gives the index's host."""
    log = programs.output_of(
        "cargo", "info", "--offline", "x", env={"CARGO_LOG": "cargo::sources=debug"}
    )
    match = re.search(r'"([^"]*/registry/index/[^/"]+)/\.cache/', log[1])
    return Path(match[1]) if match else None
