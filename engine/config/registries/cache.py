"""Caches a tool's registries until its configuration changes, as asking takes up to a second."""

import hashlib
import os
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from types import ModuleType

import orjson

from ...model.trusted_exec import TrustedExecutables
from ...util import paths
from ...util.errors import unknown
from . import node, python, rust
from .access import RegistryAccess

_TOOLCHAINS = {"python": python, "node": node, "rust": rust}
# An answer also expires, in case a configuration file changes that is not in `FILES`.
LIFETIME = 24 * 3600


def registries_of(name: str, writable: Sequence[Path]) -> RegistryAccess:
    if name not in _TOOLCHAINS:
        raise unknown("toolchain", name, _TOOLCHAINS)
    toolchain, programs = _TOOLCHAINS[name], TrustedExecutables(writable)
    file, state = paths.state_dir() / "registries" / f"{name}.json", _state(toolchain, programs)
    with suppress(OSError, ValueError, KeyError):
        if time.time() - file.stat().st_mtime < LIFETIME:
            return RegistryAccess(**orjson.loads(file.read_bytes())[state])
    found = RegistryAccess()
    with suppress(ValueError, KeyError):
        found = toolchain.find(programs)
    if found.rules or found.notes:
        paths.write_private(file, orjson.dumps({state: found}))
        return found
    tools = " or ".join(toolchain.TOOLS)
    note = f"no {tools} outside the workspace names a registry, so none is allowed"
    return RegistryAccess(notes=[note])


def _state(toolchain: ModuleType, programs: TrustedExecutables) -> str:
    """Returns a digest of all that the answer depends on."""
    names = (*toolchain.VARIABLES, "HOME", "XDG_CONFIG_")
    variables = sorted(pair for pair in programs.env.items() if pair[0].upper().startswith(names))
    files = [os.path.expanduser(os.path.expandvars(file)) for file in toolchain.FILES]
    files += map(str, filter(None, map(programs.find, toolchain.TOOLS)))
    changes = [(file, os.stat(file).st_ctime_ns) for file in files if os.path.exists(file)]
    return hashlib.sha256(repr((variables, changes)).encode()).hexdigest()
