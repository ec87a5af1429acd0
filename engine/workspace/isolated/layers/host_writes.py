"""Lets the host write to a copy that has layers, as `undo` does.

A mounted overlay remembers names and files, and does not see what is written to its upper folder.
So while a run is live, the host writes through the sandbox's own mount.
"""

import errno
import json
import os
from contextlib import suppress
from pathlib import Path

from ....guest.exclusions import is_whiteout
from ....guest.nofollow import open_folder
from ....util import paths
from . import xattrs
from .overlay import Overlay
from .store import DependencyLayer


def offer(overlay: Overlay, mounted: int) -> None:
    """Tells other processes of an open folder of the mount, which this one must keep open."""
    found = os.fstat(mounted)
    offered = f"/proc/{os.getpid()}/fd/{mounted}", found.st_dev, found.st_ino
    paths.write_private(_note(overlay), json.dumps(offered).encode())


def prepare_to_write(upper: Path) -> int | None:
    """Opens a live run's overlay, or else readies `upper` itself for writing and returns None."""
    overlay = Overlay(upper)
    if (mounted := _open_mounted(overlay)) is None:
        _drop_removed_layers(overlay)
    return mounted


def _open_mounted(overlay: Overlay) -> int | None:
    with suppress(OSError, ValueError):
        path, *identity = json.loads(_note(overlay).read_bytes())
        found = os.fstat(mounted := os.open(path, os.O_RDONLY | os.O_DIRECTORY))
        if [found.st_dev, found.st_ino] == identity:
            return mounted
        os.close(mounted)  # Another process has the id by now.
    return None


def _drop_removed_layers(overlay: Overlay) -> None:
    """Drops the layers whose folder the sandbox has removed, and the whiteouts that say so."""
    hiding = {layer: at for layer in overlay.layers if (at := _what_hides(layer, overlay.upper))}
    overlay.drop(hiding)
    for path in hiding.values():
        with suppress(OSError):
            if is_whiteout(path.lstat()):
                path.unlink()


def _what_hides(layer: DependencyLayer, upper: Path) -> Path | None:
    """Returns the first path on the way to a layer's folder that is no folder, or one made anew."""
    at = upper
    for name in layer.path.split("/"):
        try:
            with paths.closing_fd(open_folder(at := at / name, os.O_RDONLY, str(upper))) as folder:
                if xattrs.is_opaque(folder):
                    return at
        except OSError as error:
            return at if error.errno in (errno.ENOTDIR, errno.ELOOP) else None
    return None


def _note(overlay: Overlay) -> Path:
    return overlay.work.with_name("mounted")
