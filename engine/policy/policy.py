"""Decides a request. Pure, and independent of the order of the rules."""

from collections.abc import Iterable, Mapping
from typing import Literal, NamedTuple

from ..model.secret_name import SecretName
from ..model.zones import McpPorts, mcp_url
from .fs_exec_rules import FsExecRule
from .mcp_rules import McpRule
from .rules import Request, Rule, RuleTarget, patterns_over
from .secret_rules import SECRET_ACTIONS, SecretRule
from .url_paths import UrlPath

type TrafficRule = Rule | SecretRule | McpRule
type ZonePorts = Mapping[str, tuple[int, ...]]
"""The other zones of a run, each with the ports that it lists."""
type _IndexedRule = tuple[int, RuleTarget, Rule]

# Verdicts are kept for this many destinations and methods, if the method is no longer than this.
_VERDICTS_KEPT, _LONGEST_METHOD = 1024, 16

_RAW_CONNECTION_NOTE = ", which cannot be applied to a raw connection"


class Verdict(NamedTuple):
    action: Literal["allow", "ask", "deny", "mute", "unlisted"]
    rule: TrafficRule | None
    reason: str


class _HostRules:
    """Holds the rules for one host pattern, indexed by how their paths begin."""

    def __init__(self) -> None:
        self.everything: list[_IndexedRule] = []
        self.pathless: list[_IndexedRule] = []
        self.partial_restrictions: list[_IndexedRule] = []
        self._by_prefix: dict[int, dict[str, list[_IndexedRule]]] = {}

    def add(self, entry: _IndexedRule) -> None:
        rule = entry[2]
        self.everything.append(entry)
        if rule.restricts and rule.reads_requests:
            self.partial_restrictions.append(entry)
        if rule.path is None:
            self.pathless.append(entry)
        else:
            for prefix in rule.path.prefixes:
                self._by_prefix.setdefault(len(prefix), {}).setdefault(prefix, []).append(entry)

    @property
    def has_paths(self) -> bool:
        return len(self.everything) > len(self.pathless)

    def candidates(self, path: UrlPath | None) -> list[_IndexedRule]:
        if path is None:
            return self.pathless + self.partial_restrictions
        if not path.readings:
            return self.everything
        return self.pathless + [
            entry
            for length, filed in self._by_prefix.items()
            for prefix in {reading[:length] for reading in path.folded}
            for entry in filed.get(prefix, ())
        ]


class Policy:
    """An immutable set of rules. A decision costs a few look-ups, however many are unrelated."""

    def __init__(
        self,
        rules: Iterable[TrafficRule] = (),
        fragments: Iterable[str] = (),
        fs_exec: Iterable[FsExecRule] = (),
        zones: ZonePorts | None = None,
        left_out: Iterable[str] = (),
    ) -> None:
        self.traffic_rules = given = tuple(rules)
        self.rules = tuple(rule for rule in given if isinstance(rule, Rule))
        self.secret_rules = tuple(rule for rule in given if isinstance(rule, SecretRule))
        self.mcp_rules = tuple(rule for rule in given if isinstance(rule, McpRule))
        self.fs_exec = tuple(fs_exec)
        """The `fs` and `exec` rules, which the sandbox applies."""
        self.fragments = tuple(fragments)
        self.zones: ZonePorts = zones or {}
        self.left_out = frozenset(left_out)
        """The zones that are declared, but not started."""
        self._hosts: dict[str, _HostRules] = {}
        self._verdicts: dict[tuple[str, int, str, str], Verdict] = {}
        """Those that no path can change."""
        for position, rule in enumerate(self.rules):
            for target in rule.targets:
                self._hosts.setdefault(target.host, _HostRules()).add((position, target, rule))

    @property
    def every_rule(self) -> tuple[TrafficRule | FsExecRule, ...]:
        return *self.rules, *self.secret_rules, *self.mcp_rules, *self.fs_exec

    def with_rules(self, rules: Iterable[TrafficRule]) -> "Policy":
        return self.with_only((*self.traffic_rules, *rules))

    def with_only(self, rules: Iterable[TrafficRule]) -> "Policy":
        """Returns a policy with these rules about traffic, in place of its own."""
        return Policy(rules, self.fragments, self.fs_exec, self.zones, self.left_out)

    def with_zones(self, zones: ZonePorts, left_out: Iterable[str] = ()) -> "Policy":
        return Policy(self.traffic_rules, self.fragments, self.fs_exec, zones, left_out)

    def decide(self, request: Request) -> Verdict:
        """Returns the verdict on a request. Deny wins over ask, ask over allow, allow over mute.

        A deny or ask rule with a method or path could not be applied to a raw connection, so it
        covers the whole connection, as an `mcp` rule does. The same host's HTTP requests may still
        be allowed. A zone needs no allow rule at the ports that it lists, and none opens another.
        """
        if request.topic:
            return self._decide(request)
        key = request.host, request.port, request.kind, request.method
        if not (verdict := self._verdicts.get(key)):
            verdict = self._decide(request)
            fits = len(self._verdicts) < _VERDICTS_KEPT and len(request.method) <= _LONGEST_METHOD
            if fits and not any(host.has_paths for host in self._rules_over(request.host)):
                self._verdicts[key] = verdict
        return verdict

    def _rules_over(self, host: str) -> list[_HostRules]:
        return [self._hosts[name] for name in patterns_over(host) if name in self._hosts]

    def _decide(self, request: Request) -> Verdict:
        covering = self.covering(request)
        allow = f"allow_{request.kind}"
        lifted = [ask for rule in covering if rule.action == allow for ask in rule.lifts]
        found = {rule.action: rule for rule in reversed(covering) if rule not in lifted}
        if rule := found.get("deny"):
            return Verdict("deny", rule, f"denied by {_restriction(rule, request)}")
        listed = self.zones.get(request.host)
        if listed is not None and request.port not in listed:
            return _muted(found) or Verdict("deny", None, _closed_port(request, listed))
        if request.topic:
            return request.topic.verdict(self, request)
        if request.kind == "tcp" and (reading := self.mcp_restriction(request)):
            return Verdict("deny", reading, f"denied by {reading.text}{_RAW_CONNECTION_NOTE}")
        if rule := found.get("ask"):
            return Verdict("ask", rule, f"needs an answer under {_restriction(rule, request)}")
        rule = found.get(allow)
        # A wildcard is meant for other hosts, and must not leave a zone's requests unread.
        if listed and not (rule and any(each.host == request.host for each in rule.targets)):
            return Verdict("allow", None, f"the zone {request.host} lists port {request.port}")
        if rule:
            return Verdict("allow", rule, f"allowed by {rule.text}")
        if (rule := found.get("allow_tcp")) and self._is_read_for_rule(request):
            return Verdict("allow", rule, f"allowed by {rule.text}")
        if request.host in self.left_out:
            reason = f"the zone {request.host} was left out by --no-zones or --only-zone"
            return _muted(found) or Verdict("deny", None, reason)
        return _muted(found) or Verdict("unlisted", None, f"no allow_{request.kind} rule matches")

    def mcp_rules_for(self, request: Request) -> list[McpRule]:
        return [rule for rule in self.mcp_rules if rule.is_for(request)]

    def mcp_restriction(self, request: Request) -> McpRule | None:
        """Returns a rule because of which each request to the destination has to be read."""
        rules = self.mcp_rules and self.mcp_rules_for(request)
        return next((rule for rule in rules if rule.restricts), None) if rules else None

    def secret_rule(self, request: Request, secret: SecretName) -> SecretRule | None:
        """Returns the rule that decides a secret. Deny wins over mask, and mask over allow."""
        covering = (rule for rule in self.secret_rules if rule.covers(request, secret))
        return min(covering, key=lambda rule: SECRET_ACTIONS.index(rule.action), default=None)

    def _is_read_for_rule(self, request: Request) -> bool:
        """Says whether only an ask or `mcp` rule keeps the connection from passing unread."""
        verdict = self.decide(Request(request.host, request.port, "tcp"))
        return verdict.action == "ask" or isinstance(verdict.rule, McpRule)

    def covering(self, request: Request) -> list[Rule]:
        """Returns the rules of any action that cover the request, in their given order."""
        hosts = self._rules_over(request.host)
        needs_path = request.kind == "http" and any(host.has_paths for host in hosts)
        path = UrlPath.read(request.path) if needs_path else None
        found = {
            position: rule
            for host in hosts
            for position, target, rule in host.candidates(path)
            if target.covers_port(request.port)
            and (request.kind == "tcp" or _covers(rule, request.method, path))
        }
        return [found[position] for position in sorted(found)]


def _muted(found: Mapping[str, Rule]) -> Verdict | None:
    rule = found.get("mute_hosts")
    return rule and Verdict("mute", rule, f"muted by {rule.text}")


def _closed_port(request: Request, listed: tuple[int, ...]) -> str:
    if request.host == "main":
        return "main is the command's own zone, which no other zone can reach"
    if isinstance(listed, McpPorts):
        return f"the zone {request.host} is an MCP server, and only at {mcp_url(request.host)}"
    ports = f"only {', '.join(map(str, listed))}" if listed else "no port"
    return (
        f"the zone {request.host} lists {ports}. "
        f"To open port {request.port}, add it to that zone's `listen` in agent.yaml"
    )


def _restriction(rule: Rule, request: Request) -> str:
    return rule.text + _RAW_CONNECTION_NOTE * (request.kind == "tcp" and rule.reads_requests)


def _covers(rule: Rule, method: str, path: UrlPath | None) -> bool:
    if rule.methods and method.upper() not in rule.methods:
        return False
    if rule.path is None or path is None:
        return True
    return rule.path.denies(path) if rule.restricts else rule.path.allows(path)
