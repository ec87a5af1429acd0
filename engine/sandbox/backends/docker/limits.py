"""Sets and checks a container's limits on memory, CPU and processes."""

from ....config.settings import SandboxSettings
from ....guest.channel import MessageChannel
from ....util.errors import CrenelError
from ...transport import inspect

# The kernel counts CPU time in whole microseconds.
_ROUNDING = 1.001


def host_options(settings: SandboxSettings) -> dict[str, int | None]:
    return {
        "mem_limit": settings.memory,
        "memswap_limit": settings.memory,  # Memory and swap together, so no swap.
        "nano_cpus": round(settings.cpus * 1e9) if settings.cpus else None,
        "pids_limit": settings.pids,
    }


def check(init: MessageChannel, settings: SandboxSettings) -> None:
    """Raises CrenelError unless the limits are in force inside the container.

    An engine with no cgroups may accept a limit, and even report it, and enforce none.
    """
    if not (wanted := settings.limits):
        return
    found = inspect(init).limits
    if loose := [n for n, most in wanted.items() if not 0 < (found[n] or 0) <= most * _ROUNDING]:
        raise CrenelError(
            f"this engine cannot enforce the limit on {' or '.join(loose)}, so nothing was run. "
            "A rootless engine needs cgroup v2, with its controllers delegated to the user"
        )
