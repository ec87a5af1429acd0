"""Suggests rules that cover a set of requests: few enough to read, and no wider than needed."""

from collections import defaultdict
from collections.abc import Iterable

from .hosts import wildcard_for
from .mcp_rules import McpRule
from .rules import Request, Rule, RuleTarget, patterns_over

# So many siblings suggest generated names, which the next run will not repeat.
SIBLINGS_FOR_WILDCARD = 4
_READING = ("GET", "HEAD")

type _Use = tuple[str, tuple[str, ...]]
"""An action and its methods."""


def suggested_rules(requests: Iterable[Request]) -> list[Rule]:
    """Returns a rule per destination, sorted by domain. A host only read from stays read-only."""
    writes: dict[tuple[str, RuleTarget], bool] = defaultdict(bool)
    for request in requests:
        writes[request.kind, RuleTarget.of(request)] |= request.method.upper() not in _READING
    uses: dict[_Use, list[RuleTarget]] = defaultdict(list)
    for (kind, target), written in writes.items():
        uses[f"allow_{kind}", () if written else _READING].append(target)
    rules = [
        Rule(action, (target,), methods)
        for (action, methods), targets in uses.items()
        for target in _fewer(targets)
    ]
    return sorted(rules, key=lambda rule: (rule.targets[0].host.split(".")[::-1], rule.text))


def suggested_tool_rules(calls: Iterable[tuple[Request, str]]) -> list[McpRule]:
    """Returns a rule for each MCP tool that was called, and that a rule can name."""
    rules = {McpRule("allow", RuleTarget.of(request), tool) for request, tool in calls}
    return sorted((rule for rule in rules if rule.is_exact), key=lambda rule: rule.text)


def _fewer(targets: list[RuleTarget]) -> list[RuleTarget]:
    families: dict[RuleTarget, list[RuleTarget]] = defaultdict(list)
    for target in targets:
        families[RuleTarget(target.host.partition(".")[2], target.port)].append(target)
    wildcards = {
        RuleTarget(wildcard, parent.port)
        for parent, members in families.items()
        if len(members) >= SIBLINGS_FOR_WILDCARD and (wildcard := wildcard_for(members[0].host))
    }
    return [target for target in (*wildcards, *targets) if not _beneath(target, wildcards)]


def _beneath(target: RuleTarget, wildcards: set[RuleTarget]) -> bool:
    wider = (RuleTarget(pattern, target.port) for pattern in patterns_over(target.host))
    return any(other != target and other in wildcards for other in wider)
