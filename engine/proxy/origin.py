"""Defines the destination of a request, and the error that refuses one."""

from typing import NamedTuple

from ..policy.hosts import bracketed
from ..record.schema import DecisionTrace


class Origin(NamedTuple):
    host: str
    """As `hosts.normalise` returns it."""
    port: int
    tls: bool

    @property
    def scheme(self) -> str:
        return "https" if self.tls else "http"

    @property
    def authority(self) -> str:
        """The host and port as a URL has them: without the scheme's default port."""
        host = bracketed(self.host)
        return host if self.port == (443 if self.tls else 80) else f"{host}:{self.port}"


class Refusal(Exception):
    """A request failed the check that `guard` names. The error's text is the reason."""

    def __init__(self, guard: str, reason: str, decided: DecisionTrace | None = None) -> None:
        """`decided` is given for a denial that the authorizer has made and recorded itself."""
        super().__init__(reason)
        self.guard, self.decided = guard, decided
