"""Decides whether a DNS query may leave: only if the rules let the sandbox reach its host."""

import re
from collections.abc import Iterable

from .hosts import wildcard_for
from .policy import Policy, Verdict
from .rules import WEB_PORTS, Request, Rule, RuleTarget, patterns_over

_DNS_PORT = 53
_MONGODB_PREFIX, _MONGODB_PORT = "_mongodb._tcp.", 27017
# What precedes the host in an SRV record's name (RFC 2782), with a service name as in RFC 6335.
_SERVICE = re.compile(r"^_[a-z0-9-]{1,15}\._(?:tcp|udp|tls)\.")


def decide_query(policy: Policy, name: str, record_type: str) -> Verdict:
    """Returns the verdict on a query for a normalised name. A query names no port, so it is
    allowed if there is a port on which some rule allows the host and none denies anything."""
    hosts = (name, host_of(name, record_type))
    patterns = {pattern for host in hosts for pattern in patterns_over(host)}
    denial = None
    for rule in policy.rules:
        if rule.action in ("allow_http", "allow_tcp") and rule.targets[0].host in patterns:
            port = rule.targets[0].port
            for each in (port,) if isinstance(port, int) else WEB_PORTS:
                if not (found := _denial(policy, hosts, each)):
                    return Verdict("allow", rule, f"allowed by {rule.text}")
                denial = found
    if rule := denial or _rule_naming(policy, "deny", patterns):
        return Verdict("deny", rule, f"denied by {rule.text}")
    if rule := _rule_naming(policy, "mute_hosts", patterns):
        return Verdict("mute", rule, f"muted by {rule.text}")
    return Verdict("unlisted", None, "no rule allows the host")


def rule_for_query(name: str, record_type: str) -> str:
    """Returns the line that allows a query and, for MongoDB, the servers that it will name."""
    host = host_of(name, record_type)
    target = RuleTarget(host, _DNS_PORT)
    if name == _MONGODB_PREFIX + host:  # Drivers accept only servers in the host's own domain.
        target = RuleTarget(wildcard_for(host) or host, _MONGODB_PORT)
    return Rule("allow_tcp", (target,)).text


def host_of(name: str, record_type: str) -> str:
    """Returns the host that a query is about: its name, less the service of an SRV record."""
    return _SERVICE.sub("", name) if record_type == "SRV" else name


def _denial(policy: Policy, hosts: Iterable[str], port: int) -> Rule | None:
    rules = (rule for host in hosts for rule in policy.covering(Request(host, port, "tcp")))
    return next((rule for rule in rules if rule.action == "deny"), None)


def _rule_naming(policy: Policy, action: str, patterns: set[str]) -> Rule | None:
    """Returns a rule that has one of the patterns, on any port. One about a port of every host,
    such as `net deny "*:22"`, names no host."""
    for rule in policy.rules:
        for host, port in rule.targets:
            is_about_port = host == "*" and isinstance(port, int)
            if rule.action == action and host in patterns and not is_about_port:
                return rule
    return None
