"""Describes what the sandbox asks for, in the form that rules are matched against."""

from dataclasses import dataclass, field
from typing import Literal

from ..model.cause import Cause
from .hosts import bracketed

type RequestKind = Literal["http", "tcp"]


@dataclass(frozen=True, slots=True)
class Request:
    host: str
    """As `hosts.normalise` returns it."""
    port: int
    kind: RequestKind = "http"
    method: str = ""
    path: str = ""
    """As sent, without the query. Method and path are empty for raw TCP."""
    cause: Cause | None = field(default=None, compare=False)
    """For people and the record. No rule reads it."""

    @property
    def destination(self) -> str:
        return f"{bracketed(self.host)}:{self.port}"
