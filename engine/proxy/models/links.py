"""Infers which tool call is behind a process or a request. With two candidates it names none."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

from ...record.redact import Redactor
from .evidence import launch_of, page_of, runs_among_others, runs_exactly
from .excerpts import label
from .tools import Tool, ToolCalls


@dataclass(frozen=True, slots=True)
class Link:
    span: str
    """The tool call's."""
    chain: tuple[str, ...]
    """The tool calls, outermost first, for a `Cause`."""
    evidence: str

    @property
    def attributes(self) -> dict[str, str]:
        return {"link": "inferred", "link_evidence": self.evidence}


def link_process(
    tools: ToolCalls, redactor: Redactor, argv: Sequence[str], at: float, above: tuple[str, ...]
) -> Link | None:
    """`above` is its parent's. What one tool call has started is never given to its sibling."""
    if not (candidates := [tool for tool in tools.open_at(at, above) if tool.commands]):
        return None
    launch = launch_of(argv)
    for runs in (runs_exactly, runs_among_others):
        found = {t: each for t in candidates for each in t.commands if runs(launch, each)}
        if len(found) > 1:
            break
        for tool, command in found.items():
            shown = label(tool.name, command.text, redactor)
            return Link(tool.span.id, (*above, shown), "command")
    return None


def link_request(tools: ToolCalls, url: str, above: tuple[str, ...]) -> Link | None:
    if not tools.waiting:
        return None
    fetches: list[Tool] = [tool for tool in tools.open_at(time.time(), above) if tool.page]
    match [tool for tool in fetches if tool.page == page_of(url)]:
        case [tool]:
            return Link(tool.span.id, (*above, tool.label), "url")
        case _:
            return None
