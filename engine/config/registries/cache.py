"""Asking a tool takes up to a second, so its answer is kept until its configuration changes."""

import hashlib
import os
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from types import ModuleType

import orjson

from ...model.trusted_exec import TrustedExecutables
from ...policy.tokenizer import unknown
from ...util import paths
from . import node, python, rust
from .findings import Findings

_TOOLCHAINS = {"python": python, "node": node, "rust": rust}
# Catches up with a configuration file that lies where nobody looks for changes.
LIFETIME = 24 * 3600


def registries_of(name: str, writable: Sequence[Path]) -> Findings:
    if name not in _TOOLCHAINS:
        raise unknown("toolchain", name, _TOOLCHAINS)
    toolchain, outside = _TOOLCHAINS[name], TrustedExecutables(writable)
    file, state = paths.state_dir() / "registries" / f"{name}.json", _state(toolchain, outside)
    with suppress(OSError, ValueError, KeyError):
        if time.time() - file.stat().st_mtime < LIFETIME:
            return Findings(**orjson.loads(file.read_bytes())[state])
    found = Findings()
    with suppress(ValueError, KeyError):
        found = toolchain.find(outside)
    if found.rules or found.notes:
        paths.write_private(file, orjson.dumps({state: found}))
        return found
    tools = " or ".join(toolchain.TOOLS)
    return Findings(
        notes=[f"no {tools} outside the workspace names a registry, so none is allowed"]
    )


def _state(toolchain: ModuleType, outside: TrustedExecutables) -> str:
    """A digest of all that the answer depends on."""
    names = (*toolchain.VARIABLES, "HOME", "XDG_CONFIG_")
    variables = sorted(pair for pair in outside.env.items() if pair[0].upper().startswith(names))
    files = [os.path.expanduser(os.path.expandvars(file)) for file in toolchain.FILES]
    files += map(str, filter(None, map(outside.find, toolchain.TOOLS)))
    changes = [(file, os.stat(file).st_ctime_ns) for file in files if os.path.exists(file)]
    return hashlib.sha256(repr((variables, changes)).encode()).hexdigest()
