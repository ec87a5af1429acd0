"""Weighs a run's model calls, processes and requests, to tell whether its agent is at work.

An agent that is not at work has ended its turn, or has been asked for a tool call that it has not
started, as at its own permission prompt.
"""

import os
import re
from collections.abc import Callable, Collection, Iterable
from typing import TYPE_CHECKING, Literal, NamedTuple

from ...guest.protocol import ExecStarted
from ...model.cause import Cause
from ...record.schema import InFlight
from ...util.clock import epoch

if TYPE_CHECKING:
    from ...llm.turns import ThreadTurn

type SignOfWork = Literal["model", "work", "none"]

# Seconds that a process must last, unless a tool call asked for it. A status line's do not.
BRIEF = 0.5
# Seconds after which a process that no shell runs is taken for a helper, as a language server is.
HELPER_AFTER = 15

_SHELL = re.compile(r"-?(?:a|ba|da|fi|k|z)?sh")


class AgentProcess(NamedTuple):
    """Describes a process that the agent has started."""

    pid: int
    at: float
    tool: str | None
    """The label of the tool call that it is."""
    is_shell: bool
    has_script: bool
    """Whether it is a shell that runs a script, or the child of a shell."""


class AgentProcesses:
    """Holds the processes that run, but not what a tool call's process has started in turn. So a
    server in the background counts for nothing, and neither do its children."""

    def __init__(self) -> None:
        self.running: dict[int, AgentProcess] = {}

    def started(self, report: ExecStarted, cause: Cause, parent: Cause | None, at: float) -> None:
        above = self.running.get(report.parent or 0)
        tool = cause.tool_calls[-1] if cause.tool_calls else None
        takes_place = above and above.pid == report.pid
        if not report.followed or (parent and parent.tool_calls and not takes_place):
            return
        name, *arguments = report.command.argv or [""]
        is_shell = bool(_SHELL.fullmatch(os.path.basename(name)))
        has_script = is_shell and any(not word.startswith("-") for word in arguments)
        has_script |= bool(above and above.is_shell)
        at = above.at if above and takes_place else at
        self.running[report.serial] = AgentProcess(report.pid, at, tool, is_shell, has_script)

    def ended(self, serial: int) -> None:
        self.running.pop(serial, None)


def weigh(
    turns: "Iterable[ThreadTurn]",
    processes: Collection[AgentProcess] | None,
    requests: list[InFlight],
    now: float,
    *,
    is_drawing: Callable[[], bool] = bool,
) -> SignOfWork:
    """Returns the best sign of work. `processes` is None if the run does not trace them.

    A call to an MCP server over stdio has no sign but the agent's clock, so `is_drawing` tells it
    from the permission prompt for that call.
    """
    turns = [*turns]
    talks = [turn for turn in turns if turn.purpose != "background"]
    if not talks:  # It is at its first prompt, or its model's API is unknown, or it is no agent.
        return "work" if any(each["method"] == "POST" for each in requests) else "none"
    # An agent may ask a second model whether a command is safe, before it runs it.
    is_checking = any(turn.ended_at is None for turn in turns if turn.purpose == "background")
    answered = [turn for turn in talks if turn.ended_at is not None]
    with_tools = [turn for turn in answered if turn.open_tools]
    stalled = [turn for turn in with_tools if not _runs_tools(turn, processes, requests, now)]
    if not is_checking and any(map(_awaits_permission, stalled)):
        return "none"  # Its other threads may go on meanwhile.
    if len(answered) < len(talks):
        return "model"
    if len(stalled) < len(with_tools) or (stalled and is_checking):
        return "work"
    if any(tool.is_mcp for turn in stalled for tool in turn.open_tools) and is_drawing():
        return "work"
    if any(now < turn.retry_until for turn in talks):
        return "work"
    last_reply = max(turn.ended_at or 0 for turn in talks)
    scripts = (each for each in processes or () if each.has_script)
    return "work" if any(_is_work(each, last_reply, now) for each in scripts) else "none"


def _runs_tools(
    turn: "ThreadTurn",
    processes: Collection[AgentProcess] | None,
    requests: list[InFlight],
    now: float,
) -> bool:
    tools = turn.open_tools
    if any(now < tool.waits_until for tool in tools):
        return True
    asked_at = min(tool.call.span.start for tool in tools)
    in_process = any(not tool.runs_command for tool in tools)
    # An open WebSocket is no tool's request.
    fresh = (each for each in requests if epoch(each["timestamp"]) >= asked_at)
    if in_process and any(each["status"] != 101 for each in fresh):
        return True
    if processes is None:
        return any(tool.runs_command for tool in tools)
    awaited = {link for tool in tools if not tool.in_background for link in tool.call.links}
    return any(
        (each.tool in awaited and each.at >= asked_at) or _is_work(each, asked_at, now)
        for each in processes
    )


def _is_work(process: AgentProcess, since: float, now: float) -> bool:
    """Returns whether a process that is linked to no tool call is work that began since then."""
    age = now - process.at
    is_lasting = age >= BRIEF and (process.has_script or age < HELPER_AFTER)
    return not process.tool and process.at >= since and is_lasting


def _awaits_permission(stalled: "ThreadTurn") -> bool:
    """Returns whether a thread has a command that it never started, and no subagent to wait for."""
    tools = stalled.open_tools
    unstarted = any(tool.runs_command and not tool.call.links for tool in tools)
    return unstarted and not any(tool.call.subagents for tool in tools)
