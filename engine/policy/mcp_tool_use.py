"""Describes the call of an MCP server's tool, as the topic of a decision."""

from dataclasses import dataclass, field

from ..util.errors import CrenelError
from ..util.text import clip, escape_controls
from .mcp_rules import McpAction, McpRule
from .policy import Policy, TrafficRule, Verdict
from .rules import Request, RuleTarget
from .topic import AnswerAction, Topic

# Characters of the arguments in a line. The request's own view has more.
ARGUMENTS_SHOWN = 200


@dataclass(frozen=True)
class McpToolUse(Topic):
    KIND = "mcp"
    FOLLOWS_UNLISTED = True

    tool: str
    """As it was sent. Only rules read it."""
    shown_tool: str
    digest: bytes = b""
    """That of the whole arguments, so that an answer for once covers no other call."""
    arguments: str = field(default="{}", compare=False)
    """Their JSON, redacted, and ending in an ellipsis if it is cut."""

    def verdict(self, policy: Policy, request: Request) -> Verdict:
        """Deny wins. An allow rule within an ask rule is an exception to it. Any other loses to
        ask, and makes the tools that no rule names unlisted."""
        rules = policy.mcp_rules_for(request)
        covering = [rule for rule in rules if rule.covers(self.tool)]
        allows = [rule for rule in covering if rule.action == "allow"]
        for rule in covering:
            if rule.action == "deny":
                return Verdict("deny", rule, f"denied by {rule.text}")
        for rule in covering:
            if rule.action == "ask" and not any(rule.covers(each.tool) for each in allows):
                return Verdict("ask", rule, f"needs an answer under {rule.text}")
        if allows:
            return Verdict("allow", allows[0], f"allowed by {allows[0].text}")
        asks = [rule for rule in rules if rule.action == "ask"]
        listed = (rule.tool for rule in rules if rule.action == "allow" and rule.restricts)
        if any(not any(ask.covers(tool) for ask in asks) for tool in listed):
            return Verdict("unlisted", None, "no mcp allow rule names the tool")
        return Verdict("allow", None, "no mcp rule names the tool")

    @property
    def reason(self) -> str:
        arguments = clip(escape_controls(self.arguments), ARGUMENTS_SHOWN)
        return f"calls the MCP tool {self.shown_tool} with {arguments}"

    def subject(self, request: Request) -> str:
        return f"the tool {self.shown_tool} at {request.destination}"

    def details(self) -> dict[str, object]:
        return {"tool": self.shown_tool, "arguments": self.arguments}

    def rules(
        self, policy: Policy, request: Request, action: AnswerAction, target: RuleTarget
    ) -> list[TrafficRule]:
        if not (rule := self._rule("allow" if action == "allow" else "deny", target)):
            raise CrenelError("no rule can name this tool. Answer once")
        return [rule]

    def allow_lines(self, policy: Policy, request: Request) -> list[str]:
        rule = self._rule("allow", RuleTarget.of(request))
        return [rule.text] if rule and self.verdict(policy, request).action != "deny" else []

    def _rule(self, action: McpAction, target: RuleTarget) -> McpRule | None:
        rule = McpRule(action, target, self.tool)
        return rule if rule.is_exact and self.tool == self.shown_tool else None
