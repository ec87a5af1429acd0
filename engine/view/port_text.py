"""Words a sandbox's ports, for `crenel publish` and the dashboard."""

from ..control.messages import SandboxPort


def address_of(port: SandboxPort) -> str:
    """Returns where the host reaches a port. It is empty if the port is not published."""
    return f"127.0.0.1:{port['host_port']}" if port["host_port"] else ""


def published_line(port: SandboxPort) -> str:
    line = f"port {port['port']} is published on {address_of(port)}"
    return line if port["listening"] else f"{line}. Nothing listens on it yet"
