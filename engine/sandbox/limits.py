"""A container's limits on memory, CPU and processes."""

from typing import Any

from ..config.settings import Settings
from ..errors import CrenelError

# Each option, and what the engine calls it when it describes a container.
_FIELDS = {"memory": "Memory", "cpus": "NanoCpus", "pids": "PidsLimit"}


def asked(settings: Settings) -> list[str]:
    return [name for name in _FIELDS if getattr(settings, name)]


def host_options(settings: Settings) -> dict[str, int | None]:
    return {
        "mem_limit": settings.memory,
        "memswap_limit": settings.memory,  # Memory and swap together, so no swap.
        "nano_cpus": round(settings.cpus * 1e9) if settings.cpus else None,
        "pids_limit": settings.pids,
    }


def check_kept(api: Any, container: str, settings: Settings) -> None:
    """An engine that lacks a cgroup drops that limit, and would run the container all the same."""
    names = asked(settings)
    kept: dict[str, int | None] = api.inspect_container(container)["HostConfig"] if names else {}
    if dropped := [name for name in names if (kept.get(_FIELDS[name]) or 0) <= 0]:
        raise CrenelError(
            f"this engine cannot enforce the limit on {' or '.join(dropped)}, so nothing was run. "
            "A rootless engine needs cgroup v2, with its controllers delegated to the user"
        )
