"""Holds a span that has begun and not yet ended."""

import os
import time
from dataclasses import dataclass, field
from typing import Any

from ..util.clock import timestamp
from .schema import Span


def new_span_id() -> str:
    return os.urandom(8).hex()


@dataclass(slots=True)
class OpenSpan:
    name: str
    parent: str | None = None
    """The parent's `id`."""
    attributes: dict[str, Any] = field(default_factory=dict[str, Any])
    start: float = field(default_factory=time.time)
    id: str = field(default_factory=new_span_id)

    def line(self, run_id: str, end: float | None, failed: bool = False) -> Span:
        return {
            "trace_id": run_id,
            "span_id": self.id,
            "parent_span_id": self.parent,
            "name": self.name,
            "start": timestamp(self.start),
            "end": None if end is None else timestamp(end),
            "duration_ms": None if end is None else round((end - self.start) * 1000, 1),
            "status": "error" if failed else "ok",
            "attributes": self.attributes,
        }
