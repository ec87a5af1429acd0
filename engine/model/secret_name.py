"""Names a secret that Crenel knows, in words that are safe to show and to record."""

from collections.abc import Iterable
from typing import NamedTuple

from ..util.text import clip, escape_controls, first_few

# A sandbox chooses the names in the files that it writes.
NAME_SHOWN = 200
FROM_GRANT = "a grant"


class SecretName(NamedTuple):
    name: str
    """What a `secret` rule calls it: a variable's, a grant's or a key file's name."""
    source: str
    """Completes "NAME from ...": a file's path in the workspace, `the environment` or `a grant`."""

    def __str__(self) -> str:
        return f"{self.name} from {self.source}"


def shown_name(secret: SecretName) -> SecretName:
    return SecretName(*(clip(escape_controls(part), NAME_SHOWN) for part in secret))


def by_source(secrets: Iterable[SecretName], most: int) -> str:
    """Returns words such as `DB_PASSWORD, STRIPE_KEY from .env`, with `most` names a source."""
    names: dict[str, list[str]] = {}
    for name, source in secrets:
        names.setdefault(source, []).append(name)
    return "; ".join(f"{first_few(some, most)} from {source}" for source, some in names.items())
