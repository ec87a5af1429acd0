"""Runs as a program, and prints each path that changes until its parent has gone.

Its arguments are the parent's process id and the folders to watch.
"""

import os
import sys

import watchfiles

# Milliseconds. Changes are passed on after this much quiet, or after the longer time at most.
_STEP, _LONGEST = 20, 100


class _Orphaned:
    """Acts as the stop event of watchfiles, and is set once the parent has gone."""

    def is_set(self) -> bool:
        return os.getppid() != int(sys.argv[1])


if __name__ == "__main__":
    for changes in watchfiles.watch(
        *sys.argv[2:],
        watch_filter=None,
        debounce=_LONGEST,
        step=_STEP,
        stop_event=_Orphaned(),
        ignore_permission_denied=True,
    ):
        sys.stdout.buffer.writelines(os.fsencode(path) + b"\0" for _, path in changes)
        sys.stdout.flush()
