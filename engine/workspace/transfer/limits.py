"""Bounds what a batch from a sandbox may take of the host's disk and memory."""

import errno
import os
from collections.abc import Sequence

from ...guest.transfer.index import TreeIndex
from ...guest.transfer.receiver import BatchReceiver
from ...util.disk_usage import size as format_size

BATCH_LIMIT = 64_000_000_000
"""The most bytes that one batch may write. Holes do not count."""
ENTRY_LIMIT = 2_000_000
"""The most names that a sandbox may add in a run, and change in one batch."""
RESERVE = 250_000_000
"""The bytes that a large batch leaves free, for the record and the user's other programs."""

# A path counts as one more name for each time this many bytes, since it takes memory too.
_PATH_BYTES = 256
# The free space is read again after this many bytes, since other runs use it too.
_CHECK_EVERY = 8 << 20


class LimitedReceiver(BatchReceiver):
    def __init__(self, trees: Sequence[TreeIndex], staging: int, limit: int, names: int) -> None:
        """`names` is the number that earlier batches have added."""
        super().__init__(trees, staging)
        self._limit, self._names = limit, max(names, 0)
        self._bytes = self._checked_at = self._records = 0

    def charge(self, size: int, path: bytes = b"") -> None:
        self._bytes += size
        if path:
            weight = 1 + len(path) // _PATH_BYTES
            self._records += weight
            self._names += weight if size else 0
            if max(self._names, self._records) > ENTRY_LIMIT:
                raise OSError(errno.EFBIG, f"they hold more than {ENTRY_LIMIT:,} files and folders")
        if self._bytes > self._limit:
            raise OSError(errno.EFBIG, f"they are larger than {format_size(self._limit)}")
        if self._bytes > self._checked_at + _CHECK_EVERY:
            self._checked_at, disk = self._bytes, os.fstatvfs(self._staging)
            if disk.f_blocks and disk.f_bavail * disk.f_frsize < RESERVE + self.unwritten_bytes:
                raise OSError(
                    errno.ENOSPC,
                    f"they would leave less than {format_size(RESERVE)} free on the disk of "
                    "Crenel's state folder. Make room (`crenel clean`)",
                )
