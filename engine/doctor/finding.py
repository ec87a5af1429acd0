"""Defines the result of one check."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Finding:
    status: Literal["ok", "warn", "fail", "skip"]
    subject: str
    detail: str
    fix: str | None = None
    """None where nothing is wrong, or `detail` is an error that names its own fix."""
