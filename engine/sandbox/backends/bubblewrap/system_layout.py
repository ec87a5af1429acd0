"""Gives bubblewrap's empty root the folders, links and records that any Linux system has."""

import os
from pathlib import Path

from ....model.mount import Mount
from ....util import paths

_FOLDERS = ("/run/lock", "/var/log", "/var/cache", "/var/lib", "/opt", "/srv", "/mnt")
_LINKS = {"/var/run": "../run", "/var/lock": "../run/lock", "/etc/mtab": "../proc/self/mounts"}
# What describes /usr: its packages, its manual pages and its fonts. Then the memory's layout,
# for where `sysfs` can give the sandbox no /sys of its own.
_RECORDS = (
    *("/var/lib/dpkg", "/var/lib/rpm", "/var/lib/pacman/local"),
    *("/var/cache/man", "/var/cache/fontconfig"),
    *("/sys/devices/system/node", "/sys/kernel/mm"),
)
_TEMPORARY = ("/tmp", "/var/tmp")


def environment() -> dict[str, str]:
    return {"XDG_RUNTIME_DIR": _runtime_folder()}


def mounts() -> list[Mount]:
    found = (Path(place) for place in _RECORDS if os.access(place, os.R_OK))
    return [Mount(path.resolve(), path, read_only=True) for path in found]


def new_root(live: Path) -> Path:
    """Makes the sandbox's `/`. On a tmpfs, nothing would keep it from filling the host's memory."""
    paths.remove_tree(root := live / "root")
    for folder in (root, root / "etc"):
        paths.make_private(folder).chmod(0o755)
    return root


def options(planned: list[Mount], live: Path) -> list[str]:
    """Returns bubblewrap's options for the folders and links, which go before the mounts."""
    words: list[str] = []
    for place, mode in (dict.fromkeys(_TEMPORARY, 0o1777) | {_runtime_folder(): 0o700}).items():
        folder = paths.make_private(live / "temporary") / place.replace("/", "-")
        folder.mkdir(exist_ok=True)
        folder.chmod(mode)
        words += ["--bind", str(folder), place]
    for place in _FOLDERS:
        words += ["--dir", place]
    for place, target in _LINKS.items():
        if not any(f"{mount.target}/".startswith(f"{place}/") for mount in planned):
            words += ["--symlink", target, place]
    return words


def _runtime_folder() -> str:
    return f"/run/user/{os.getuid()}"
