"""Names the zones: the sandboxes of one run."""

import re
from collections.abc import Mapping

from ..util.errors import CrenelError

MAIN = "main"
"""The zone of the run's own command."""
# Each is a sandbox with a proxy, and all start at once.
ZONE_LIMIT = 16
# Where the other zones reach one whose command is an MCP server on stdin and stdout.
MCP_PORT, MCP_PATH = 80, "/mcp"


class McpPorts(tuple[int, ...]):
    """Marks the ports of such a zone, which no `listen` can add to."""


def mcp_url(zone: str) -> str:
    return f"http://{zone}{MCP_PATH}"


def checked_zone_name(name: str) -> str:
    """Returns a name that a further zone may have. It serves as a host's name and a file's."""
    if name in (MAIN, "localhost"):
        owner = "the command's own zone" if name == MAIN else "each sandbox's own address"
        raise CrenelError(f"{name} is {owner}. Give the zone another name")
    if not re.fullmatch("[a-z]([a-z0-9-]{0,61}[a-z0-9])?", name):
        raise CrenelError(
            f"{name[:80]!r} cannot name a zone. Use up to 63 small letters, digits and hyphens, "
            "with a letter first and no hyphen last"
        )
    return name


def workspace_code_refusal(way: str) -> CrenelError:
    """Returns the error for a zone that could run what `main` writes. `way` says how."""
    return CrenelError(
        f"{way}, which main or another zone can change, and so act with this zone's grants.\n"
        "Install its code elsewhere or in an image, or accept that with `runs_workspace_code: true`"
    )


def zone_of(entry: Mapping[str, object]) -> str:
    """Returns the zone of a line, a question or a port. Without zones, all are of `main`."""
    return str(entry.get("zone", MAIN))


def allow_with(line: str, zone: str | None) -> str:
    """Returns the advice to add a line, with its place if that is in a zone's own settings."""
    place = "" if zone in (None, MAIN) else f" (under zones.{zone})"
    return f"allow with{place}: {line}"


def of_zone(entry: Mapping[str, object]) -> str:
    """Returns ` of the zone db` to follow a noun, or nothing for `main`."""
    return "" if (zone := zone_of(entry)) == MAIN else f" of the zone {zone}"
