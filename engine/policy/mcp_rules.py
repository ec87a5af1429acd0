"""Parses and formats `mcp` rules, which say which of an MCP server's tools may be called."""

import glob
import unicodedata
from fnmatch import fnmatchcase
from typing import Literal, NamedTuple

from ..util.errors import CrenelError, unknown
from ..util.patterns import lazy_pattern
from .rules import ANSWERED, REMEMBERED, Request, RuleTarget, patterns_over, quoted

type McpAction = Literal["allow", "ask", "deny"]

MCP_ACTIONS: tuple[McpAction, ...] = ("deny", "ask", "allow")
# Twice what the protocol advises.
TOOL_NAME_LIMIT = 256
_SSH_PORT = 22
# The marks of a list, a regular expression or a word processor, which would match nothing.
_SLIP = lazy_pattern(r"[,;|?^$\\`“”‘’()\[\]{}]|(?:^|[_-])\.\*|\.\+")


class McpRule(NamedTuple):
    """Holds one `mcp` rule."""

    action: McpAction
    target: RuleTarget
    tool: str
    """A name, in which `*` stands for anything."""
    origin: str = ""

    @classmethod
    def parse(cls, words: list[str], origin: str) -> "McpRule":
        if len(words) != 4:
            raise CrenelError(
                "mcp takes an action, one host and one tool, as in: "
                'mcp deny "tracker.test" "delete_*"'
            )
        action, tool = words[1].lower(), words[3]
        if action not in MCP_ACTIONS:
            raise unknown("action", action, MCP_ACTIONS)
        if "/" in words[2].rpartition("//")[2].rstrip("/"):
            raise CrenelError("an mcp rule holds for all of a host. Leave out the path")
        if (target := RuleTarget.parse(words[2])).host == "*":
            raise CrenelError(
                "an mcp rule refuses whatever it cannot read, such as a WebSocket. "
                "Name the server's host"
            )
        if not is_tool_name(tool):
            raise CrenelError(f"a tool's name is 1 to {TOOL_NAME_LIMIT} printable characters")
        if slip := _SLIP.search(tool):
            raise CrenelError(
                f"a rule names one tool, and only * stands for other text. "
                f"Leave out the {slip[0]}, and give each tool a rule of its own"
            )
        if tool.startswith("mcp__"):
            own = tool.removeprefix("mcp__").partition("__")[2] or "*"
            raise CrenelError(f"that is the agent's name for a tool. Give the server's: {own}")
        return cls(action, target, tool, origin)

    @property
    def text(self) -> str:
        """Returns the canonical line."""
        return f'mcp {self.action} "{self.target}" {quoted(self.tool)}'

    @property
    def targets(self) -> tuple[RuleTarget]:
        return (self.target,)

    @property
    def is_exact(self) -> bool:
        """Says whether the line reads back as a rule about this one tool."""
        tool = self.tool
        is_quotable = not (('"' in tool and "'" in tool) or _SLIP.search(tool))
        return is_tool_name(tool) and is_quotable and "*" not in tool and tool[:5] != "mcp__"

    @property
    def restricts(self) -> bool:
        """Says whether the rule can stop a call. An allow rule that the user wrote stops the tools
        that it leaves out; one that an answer added does not."""
        return self.action != "allow" or not self.origin.startswith((REMEMBERED, ANSWERED))

    def is_for(self, request: Request) -> bool:
        """Without a port, a rule that restricts holds on all but SSH's: servers listen on any."""
        target, port = self.target, request.port
        is_anywhere = target.port is None and self.restricts and port != _SSH_PORT
        is_at_port = is_anywhere or target.covers_port(port)
        return is_at_port and target.host in patterns_over(request.host)

    def covers(self, tool: str) -> bool:
        """Says whether the rule names a tool. Deny and ask rules ignore case and Unicode forms."""
        if self.action == "allow":
            return _matches(self.tool, tool)
        return _matches(self.tool, tool) or _matches(folded(self.tool), folded(tool))


def is_tool_name(name: str) -> bool:
    return 0 < len(name) <= TOOL_NAME_LIMIT and name.isprintable() and name == name.strip()


def folded(text: str) -> str:
    """Returns what a lenient server might take the text for."""
    return unicodedata.normalize("NFKC", text).upper().casefold().strip()


def _matches(pattern: str, name: str) -> bool:
    return fnmatchcase(name, "*".join(map(glob.escape, pattern.split("*"))))
