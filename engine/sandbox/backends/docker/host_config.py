"""Says how the engine is to confine a sandbox's container."""

from collections.abc import Iterable
from typing import Any

from docker import types

from ....config.settings import SandboxSettings
from ...zone_layout import zone_name

# For init's set-up. It keeps SYS_PTRACE alone, and the command has none.
_CAPABILITIES = ["NET_ADMIN", "DAC_OVERRIDE", "SETUID", "SETGID", "SETPCAP", "SYS_PTRACE"]
# With these, init can give a zone's root what `privileges.SERVICE` lists.
_ZONE_CAPABILITIES = ["CHOWN", "FOWNER", "KILL", "NET_BIND_SERVICE"]
# Docker's 64 MB crashes browsers. Only what is used takes memory, and it counts towards --memory.
SHARED_MEMORY = "4g"


def host_config(
    api: Any, settings: SandboxSettings, mounts: list[Any], sysctls: Iterable[str]
) -> object:
    """Returns the container's HostConfig. Each of the `sysctls` is set to 0."""
    return api.create_host_config(
        network_mode="none",
        mounts=mounts,
        cap_drop=["ALL"],
        cap_add=_CAPABILITIES + _ZONE_CAPABILITIES * bool(zone_name(settings)),
        security_opt=["no-new-privileges", "label=disable"],
        sysctls=dict.fromkeys(sysctls, "0"),
        userns_mode="host",
        init=False,
        auto_remove=True,
        shm_size=SHARED_MEMORY,
        log_config=types.LogConfig(type="none"),
        mem_limit=settings.memory,
        memswap_limit=settings.memory,  # Memory and swap together, so no swap.
        nano_cpus=round(settings.cpus * 1e9) if settings.cpus else None,
        pids_limit=settings.pids,
    )
