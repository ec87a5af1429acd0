"""Lists this process's file descriptors, and raises their limit."""

import os
import resource
import sys

# On macOS the hard limit is infinite, and setrlimit(2) says to ask for no more than this.
DARWIN_OPEN_MAX = 10240


def open_now() -> list[int]:
    """Returns the open descriptors, plus one that served to list them and is closed again."""
    return [*map(int, os.listdir("/proc/self/fd" if sys.platform == "linux" else "/dev/fd"))]


def raise_limit() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    most = hard if sys.platform == "linux" else min(hard, DARWIN_OPEN_MAX)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, most), hard))
