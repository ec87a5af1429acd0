"""Describes what an ssh grant lets the sandbox's git do."""

from typing import NamedTuple


class GitSsh(NamedTuple):
    hosts: tuple[str, ...] = ()
    """The names by which git may log in to a host, aliases included."""
    signing_key: str | None = None
    """The public key that signs commits, as `TYPE BASE64`."""
