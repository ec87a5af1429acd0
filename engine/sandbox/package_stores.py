"""Gives pnpm a store of the project's own, at the path of the host's.

pnpm notes its store's path in `node_modules`, and refuses to work there with any other. Left to
itself it would choose one in the workspace, since no hard link can leave that mount.
"""

import os
import re
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from ..config.settings import SandboxSettings
from ..model.mount import Mount
from ..util import paths
from .home import SandboxHome

_SETTING = r"""(?m)^(?:store-dir[ \t]*=|storeDir:)[ \t]*["']?([~/][^"'\r\n]*?)["']?[ \t\r]*$"""
_IS_MAC = sys.platform == "darwin"


def prepare(
    settings: SandboxSettings, home: SandboxHome, shown: Sequence[Mount]
) -> tuple[dict[str, str], list[Mount]]:
    """Points pnpm at the store. Returns the variables and the mount that this takes."""
    workspace = settings.project.workspace
    # uv would warn at each install that it cannot link from its cache.
    variables = {"UV_LINK_MODE": "copy"}
    store = _host_store(workspace)
    if store.is_relative_to(workspace) or workspace.is_relative_to(store):
        return variables, []
    # Until version 11 it shares its variables with npm, which warns of any that it does not know.
    home.add_setting(".config/pnpm/rc", os.fsencode(f"store-dir={store}\n"), last=True)
    variables["pnpm_config_store_dir"] = str(store)
    around = [at for at in (*shown, *settings.mounts) if paths.is_within(store, at.target)]
    is_there = os.path.isdir(store) and store.resolve() == store
    if any(not (at.read_only and at.source == at.target and is_there) for at in around):
        return variables, []
    return variables, [Mount(paths.make_private(own(home)), store, read_only=False)]


def own(home: SandboxHome) -> Path:
    """Returns the host's folder that holds the store of the runs that share a home."""
    return home.lasting.with_name("pnpm-store")


def _host_store(workspace: Path) -> Path:
    """Returns the store that pnpm takes on the host for this workspace, less its version."""
    home, variables = Path.home(), {name.lower(): value for name, value in os.environ.items()}
    named = [variables.get(f"{tool}_config_store_dir", "") for tool in ("pnpm", "npm")]
    config = _folder("XDG_CONFIG_HOME", "Library/Preferences" if _IS_MAC else ".config")
    for file in (home / ".npmrc", config / "config.yaml", config / "rc"):
        with suppress(OSError, ValueError):
            if not file.resolve().is_relative_to(workspace):
                named += re.findall(_SETTING, file.read_text("utf-8"))[-1:]
    chosen = next((os.path.expanduser(at) for at in named if at.startswith(("/", "~/"))), None)
    if chosen:
        return Path(os.path.normpath(chosen))
    data = _folder("XDG_DATA_HOME", "Library" if _IS_MAC else ".local/share")
    data = Path("/", os.environ.get("PNPM_HOME") or data)
    device = workspace.stat().st_dev
    if next(at for at in (data, *data.parents) if os.path.exists(at)).stat().st_dev == device:
        return data / "store"
    # On another disk, it takes the topmost folder that it can write to.
    same = (at for at in reversed(workspace.parents) if at.stat().st_dev == device)
    top = next((at for at in same if os.access(at, os.W_OK)), None)
    return top / ".pnpm-store" if top else data / "store"


def _folder(variable: str, usual: str) -> Path:
    return Path("/", os.environ.get(variable) or Path.home() / usual, "pnpm")
