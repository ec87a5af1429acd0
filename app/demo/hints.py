"""Tells a newcomer what to press next, in the dashboard of the demo."""

from ...engine.record.runs import Run
from ...engine.view.approval_selection import RunQuestion
from ...engine.view.run_registry import RunRegistry
from .scenario import AGENTS, BUG_FIX, CLEAN_UP, DOCS, PACKAGES, PASTE, ScriptedAgent

_OPENING = "Three scripted agents are at work. Every server here is a mock on this machine."
_QUESTIONS = {
    PACKAGES: "Press `a` to let this request go on. The agent needs a package from a host that no "
    "rule allows, so the request waits. (All servers are mocks.)",
    PASTE: "Press `d` to deny this upload. The bug report talked the agent into posting .env, "
    "to a host that is allowed. Nothing has left yet.",
}
_NEEDS = {
    BUG_FIX.name: "Press `Y` to apply the fix. This agent worked in a private copy. `7` shows what "
    "it said, and `6` what it changed.",
    CLEAN_UP.name: "Press `U` to undo this run. The agent worked in the folder itself, and deleted "
    "the only copy of the readings.",
    DOCS.name: "Press `i` to answer this agent, or `q` to leave. It waits at its own prompt. "
    "Ctrl-] brings you back.",
}
_CONFIRM = "Press `y` to do this. Nothing has changed yet."
_NEXT = "Press `.` for the next run that needs you."
_ENDING = (
    "Press `2` to `7`, then `q` to leave. They show the output, the tool call behind each request, "
    "why it passed or not, whether the signed record is intact, and what the agent changed."
)


def advice(
    registry: RunRegistry, run: Run | None, item: RunQuestion | None, *, is_confirming: bool
) -> str:
    """Returns the demo's current hint, or "" for another run or beside another run's question."""
    if not (run and (agent := _agent_of(run))):
        return ""
    folder = run.metadata["cwd"]
    together = [each for each in registry.runs.values() if each.metadata["cwd"] == folder]
    if item and item.waiting:
        is_ours = any(each.id == item.run_id for each in together)
        return _QUESTIONS.get(item.question["host"], "") if is_ours else ""
    if is_confirming:
        return _CONFIRM
    if (overview := registry.overview(run)).state in ("waiting", "review"):
        return _NEEDS[agent.name]
    if run.state == "running":
        return _OPENING
    if any(registry.overview(each).needs_you for each in together):
        return _NEXT
    return "" if overview.state in ("failed", "crashed") else _ENDING


def _agent_of(run: Run) -> ScriptedAgent | None:
    started = run.metadata["name"], tuple(run.metadata["command"])
    return next((agent for agent in AGENTS if (agent.name, agent.command) == started), None)
