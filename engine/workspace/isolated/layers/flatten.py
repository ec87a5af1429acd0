"""Gives a copy files of its own in the place of layers, for a sandbox that cannot have them."""

import os
import stat
from collections.abc import Collection, Iterator
from contextlib import suppress

from ....guest.exclusions import is_whiteout
from ....guest.nofollow import open_folder
from ....util import paths
from ....util.errors import CrenelError
from ....util.paths import closing_fd
from . import xattrs
from .overlay import Overlay
from .store import DependencyLayer
from .versions import copy_entry


def flatten(overlay: Overlay, layers: Collection[DependencyLayer]) -> None:
    """Copies what the overlay would show of some layers into the copy, and drops them.

    The overlay must not be mounted. If this is cut short, it still shows the same.
    """
    upper, modes = str(overlay.upper), dict[str, int]()
    drafts = overlay.work.with_name("drafts")
    try:
        paths.remove_tree(drafts)
        with closing_fd(os.open(paths.make_private(drafts), os.O_RDONLY)) as draft:
            whiteouts = {path for layer in layers for path in _merge(layer, upper, draft, modes)}
        overlay.drop(layers)
        for path in whiteouts:
            if not overlay.layers_near(overlay.upper / path):
                os.unlink(f"{upper}/{path}")
    except OSError as error:
        raise CrenelError(f"cannot copy the dependency folders: {error.strerror}") from None
    finally:
        for path, mode in reversed(modes.items()):
            with suppress(OSError):
                os.chmod(f"{upper}/{path}", stat.S_IMODE(mode))
    overlay.flattened.touch()


def _merge(layer: DependencyLayer, upper: str, drafts: int, modes: dict[str, int]) -> Iterator[str]:
    """Copies what nothing in `upper` hides, and yields the whiteouts, which mark deletions.

    It adds to `modes` those that folders must get afterwards.
    """
    waiting = ["."]
    while waiting:
        folder = waiting.pop()
        if (mode := os.lstat(f"{upper}/{folder}").st_mode) & stat.S_IRWXU != stat.S_IRWXU:
            modes.setdefault(folder, mode)
            os.chmod(f"{upper}/{folder}", stat.S_IMODE(mode) | stat.S_IRWXU)
        with (
            closing_fd(open_folder(f"{upper}/{folder}", os.O_RDONLY, upper)) as target,
            closing_fd(os.open(layer.root / folder, os.O_RDONLY)) as source,
        ):
            own = {entry.name: entry.stat(follow_symlinks=False) for entry in os.scandir(target)}
            for name in os.listdir(source) if folder == "." or not xattrs.is_opaque(target) else ():
                found, path = os.lstat(name, dir_fd=source), f"{folder}/{name}"
                is_folder = stat.S_ISDIR(found.st_mode)
                if name in own:
                    if is_whiteout(own[name]):
                        yield path
                    elif is_folder and stat.S_ISDIR(own[name].st_mode):
                        waiting.append(path)
                elif is_folder:
                    os.mkdir(name, paths.PRIVATE, dir_fd=target)
                    modes[path] = found.st_mode
                    waiting.append(path)
                elif copy_entry(name, found, source, drafts):
                    os.rename(name, name, src_dir_fd=drafts, dst_dir_fd=target)
