"""Describes a service that takes a secret."""

from typing import NamedTuple


class Service(NamedTuple):
    """Says where one kind of secret goes, so that `crenel grant` needs only a name."""

    hosts: tuple[str, ...]
    variables: tuple[str, ...]
    header: str = "Authorization"
    prefix: str = ""
    """How the secrets of this kind begin."""
