"""Knows the logins in the user's home folder, and what a tool prints when it misses one."""

from pathlib import Path
from typing import NamedTuple


class HostLogin(NamedTuple):
    phrases: tuple[bytes, ...]
    place: str
    """Where it is kept, below the home."""
    grant: str | None = None

    def on_host(self) -> Path:
        return Path.home() / self.place

    def advice(self) -> str:
        if not self.grant:
            return "Run that step on the host, or log in inside, where the command can read the key"
        return (
            f"The proxy can use it: crenel grant {self.grant}, then run with --grant {self.grant}. "
            "For a server of your own, grant it with --host"
        )


LOGINS = (
    HostLogin((b"Unable to locate credentials",), ".aws", "aws"),
    HostLogin(
        (b"To get started with GitHub CLI", b"not logged into any GitHub hosts"),
        ".config/gh/hosts.yml",
        "github",
    ),
    HostLogin((b"the server localhost:8080 was refused",), ".kube/config"),
)
