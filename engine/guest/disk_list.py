"""Notices when a program looks for the machine's disks, of which the sandbox has none.

The kernel lists them all the same, and what then fails is a `stat`, which init does not see.
"""

import os
import select
from contextlib import suppress

from . import syscalls

_LIST = b"/proc/partitions"
_IN_OPEN, _IN_ONESHOT = 0x20, 0x80000000


class DiskList:
    def __init__(self) -> None:
        self._notices = select.poll()
        with suppress(OSError):  # The user's quota of inotify instances may be used up.
            self._notices.register(fd := syscalls.call("inotify_init1", os.O_CLOEXEC))
            syscalls.call("inotify_add_watch", fd, _LIST, _IN_OPEN | _IN_ONESHOT)

    def was_read(self) -> bool:
        return bool(self._notices.poll(0))
