"""Starts bubblewrap in a mount namespace in which a copy's own path shows its overlay.

So every mount from within the copy comes from the overlay, and bubblewrap need not know of it: it
has no option for one before version 0.11.
"""

import ctypes
import mmap
import os
import subprocess
from collections.abc import Callable
from pathlib import Path

from ....workspace.isolated.layers.overlay import Overlay

_MS_NOSUID, _MS_NODEV = 2, 4
_REASON_SIZE = 200


class OverlayRefused(Exception):
    """The system does not let this user mount the overlay. The argument says why."""


def start_within[T](overlay: Overlay, popen: Callable[[Callable[[], None]], T]) -> T:
    """Calls `popen` with a `preexec_fn` that mounts the overlay."""
    libc = ctypes.CDLL(None, use_errno=True)
    # `subprocess` does not pass the child's exception on, so the child writes it here.
    reason = mmap.mmap(-1, _REASON_SIZE)

    def mount() -> None:
        try:
            _mount(libc, overlay)
        except OSError as error:
            reason.write(str(error.strerror).encode()[:_REASON_SIZE])
            raise

    with reason:
        try:
            return popen(mount)
        except subprocess.SubprocessError:
            raise OverlayRefused(reason[:].rstrip(b"\0").decode(errors="replace")) from None


def _mount(libc: ctypes.CDLL, overlay: Overlay) -> None:
    user, group = os.geteuid(), os.getegid()
    os.unshare(os.CLONE_NEWUSER | os.CLONE_NEWNS)
    Path("/proc/self/setgroups").write_bytes(b"deny")
    Path("/proc/self/uid_map").write_bytes(b"%d %d 1" % (user, user))
    Path("/proc/self/gid_map").write_bytes(b"%d %d 1" % (group, group))
    flags, options = ctypes.c_ulong(_MS_NOSUID | _MS_NODEV), os.fsencode(overlay.options())
    if libc.mount(b"overlay", bytes(overlay.upper), b"overlay", flags, options):
        raise OSError(code := ctypes.get_errno(), os.strerror(code))
    if os.statvfs(overlay.upper).f_flag & os.ST_RDONLY:
        raise OSError(0, "the kernel cannot use its work folder")
