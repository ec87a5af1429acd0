"""Infers which of the model's tool calls an agent is passing on to an MCP server."""

from collections.abc import Callable, Sequence

from ...llm.messages import Json, member
from ...llm.observer import ToolCallMatch
from ...llm.tool_calls import TrackedToolCall
from ...util.patterns import lazy_pattern

# Agents replace these in a tool's name, since the model APIs take few characters.
_PUNCTUATION = lazy_pattern(r"[^A-Za-z0-9]")


def tool_call_behind(
    unanswered: Sequence[TrackedToolCall], params: Json, arguments: str
) -> ToolCallMatch | None:
    """Returns the one call that fits, if one does. `arguments` is the excerpt of the MCP call's."""
    name = _PUNCTUATION.sub("_", str(params.get("name"))[:256])
    ids = [*member(params, "_meta").values()]

    def has_id(tool: TrackedToolCall) -> bool:
        return tool.span.attributes["gen_ai.tool.call.id"] in ids

    def has_name(tool: TrackedToolCall) -> bool:
        """Agents put the server's name first: `mcp__tracker__get_issue`, `tracker-get_issue`."""
        return f"_{_PUNCTUATION.sub('_', tool.name)}".endswith(f"_{name}")

    def has_input(tool: TrackedToolCall) -> bool:
        return has_name(tool) and _input_of(tool) == arguments

    def is_script(tool: TrackedToolCall) -> bool:
        """Codex's model writes JavaScript, which calls `tools.mcp__tracker__get_issue(...)`."""
        return f"__{name}(" in _input_of(tool)

    tests: list[tuple[str, Callable[[TrackedToolCall], bool]]] = [
        ("call id", has_id),
        ("name and input", has_input),
        ("name", has_name),
        ("script", is_script),
    ]
    for evidence, fits in tests:
        if found := [*filter(fits, unanswered)]:
            tool = found[0]
            chain = (*tool.outer_calls, tool.label)
            return ToolCallMatch(tool.span.id, chain, evidence) if len(found) == 1 else None
    return None


def _input_of(tool: TrackedToolCall) -> str:
    return tool.span.attributes["gen_ai.tool.call.arguments"]
