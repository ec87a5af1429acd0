"""Reads the container's cgroup limits. Each file is named for cgroup v2, then for v1."""

from contextlib import suppress


def in_force() -> dict[str, float | None]:
    """Returns the limits on memory, CPUs and processes. None stands for no limit."""
    quota = _numbers("cpu.max", "cpu/cpu.cfs_quota_us")
    quota += _numbers("cpu/cpu.cfs_period_us") if quota else []
    return {
        "memory": next(iter(_numbers("memory.max", "memory/memory.limit_in_bytes")), None),
        "cpus": quota[0] / quota[1] if quota else None,
        "pids": next(iter(_numbers("pids.max", "pids/pids.max")), None),
    }


def die_before_init() -> None:
    """Makes the OOM killer prefer the caller and its descendants, so init is left to report."""
    with suppress(OSError), open("/proc/self/oom_score_adj", "w") as score:
        score.write("1000")


def kills() -> int:
    """Returns how many processes the kernel has killed for passing the memory limit."""
    words = _words("memory.events", "memory/memory.oom_control")
    return int(words[words.index("oom_kill") + 1]) if "oom_kill" in words else 0


def _numbers(*names: str) -> list[int]:
    words = _words(*names)
    return [*map(int, words)] if all(map(str.isdigit, words)) else []


def _words(*names: str) -> list[str]:
    for name in names:
        with suppress(OSError), open(f"/sys/fs/cgroup/{name}") as file:
            return file.read().split()
    return []
