"""Names a secret that Crenel knows, in words that are safe to show and to record."""

from typing import NamedTuple


class SecretName(NamedTuple):
    name: str
    """What a `secret` rule calls it: a variable's, a grant's or a key file's name."""
    source: str
    """Completes "NAME from ...": a file's path in the workspace, `the environment` or `a grant`."""

    def __str__(self) -> str:
        return f"{self.name} from {self.source}"
