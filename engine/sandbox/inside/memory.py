"""What the container's memory limit means for init."""

from contextlib import suppress

# In cgroup v2, and in v1.
_COUNTERS = ("/sys/fs/cgroup/memory.events", "/sys/fs/cgroup/memory/memory.oom_control")


def die_before_init() -> None:
    """Makes the kernel choose the caller and its descendants, so that init is left to report."""
    with suppress(OSError), open("/proc/self/oom_score_adj", "w") as score:
        score.write("1000")


def kills() -> int:
    """How many processes the kernel has killed for passing the limit."""
    for path in _COUNTERS:
        with suppress(OSError, KeyError), open(path) as counters:
            return int(dict(map(str.split, counters))["oom_kill"])
    return 0
