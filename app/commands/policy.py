"""`crenel policy` shows the rules, checks a URL, or forgets an answer."""

import re
import shlex
from argparse import ArgumentParser, Namespace
from dataclasses import replace
from pathlib import Path

from ...engine.config.policy_lines import Statement
from ...engine.config.remembered_rules import RememberedRules
from ...engine.config.settings import Settings
from ...engine.model.project import Project
from ...engine.model.secret_name import FROM_GRANT, SecretName
from ...engine.model.zones import MAIN, checked_zone_name
from ...engine.policy.addresses import certain_refusal
from ...engine.policy.carried_secrets import Carried
from ...engine.policy.hosts import split_destination
from ...engine.policy.mcp_rules import McpRule
from ...engine.policy.mcp_tool_use import McpToolUse
from ...engine.policy.policy import Verdict
from ...engine.policy.rules import Request, Rule, RuleTarget, rule_line
from ...engine.policy.secret_rules import SecretRule
from ...engine.util.errors import CrenelError
from ...engine.util.text import escape_controls, first_few
from ..messages import say
from ..output import add_output_option, paint, print_json, print_lines
from ..run_options import add_rule_options, preview_from

# A longer rule pushes its own origin aside, and not every other rule's.
_RULE_COLUMN = 64

_URL = re.compile(r"(?:([\w+]+)://)?(?:[^/?#]*@)?([^/?#]*)([^?#]*)")
_PORTS = {"http": 80, "ws": 80, "https": 443, "wss": 443, "ssh": 22, "tcp": None}
_STYLES = {"allow": "green", "deny": "red", "mute": "red", "ask": "yellow", "unlisted": "yellow"}
_UNLISTED = {
    "auto": "waits for an answer, or is denied if nobody can give one",
    "ask": "waits for an answer",
    "deny": "is denied",
    "allow": "is let through by unlisted: allow",
}

# An error lists this many remembered rules, which fit on a small screen.
_LISTED_LIMIT = 20


def _add_zone_option(parser: ArgumentParser) -> None:
    parser.add_argument("--zone", metavar="NAME", default=MAIN, help="the zone (default: main)")


def configure_show(parser: ArgumentParser) -> None:
    _add_zone_option(parser)
    add_rule_options(parser)
    add_output_option(parser)


def show(args: Namespace) -> int:
    settings = preview_from(args)
    rules = settings.policy.every_rule
    if names := [str(zone.zone) for zone in settings.zones]:
        say(f"these are main's rules. For those of {first_few(names)}, add --zone NAME")
    for note in settings.notes:
        say(note)
    secrets = _known_secrets(settings)
    reached = [f"{name}:{port}" for name, ports in settings.policy.zones.items() for port in ports]
    if args.output == "json":
        for rule in rules:
            print_json({"rule": rule.text, "origin": escape_controls(rule.origin)})
        for each in reached:
            print_json({"reaches": each})
        for name, source in secrets:
            print_json({"secret": name, "source": source})
        return 0
    if not rules and args.zone != MAIN:
        say(f"the zone {args.zone} has no rules. Add some to its `policy`")
    elif not rules:
        say("there are no rules here. Add some with `crenel init`, --allow or --use")
    width = max((len(rule.text) for rule in rules if len(rule.text) <= _RULE_COLUMN), default=0)
    print_lines(
        f"{r.text:<{width}}  {paint(f'# {escape_controls(r.origin)}', 'dim')}" for r in rules
    )
    print_lines(paint(f"# reaches the zone {each}", "dim") for each in reached)
    print_lines(paint(f"# known secret: {secret}", "dim") for secret in secrets)
    return 0


def _known_secrets(settings: Settings) -> list[SecretName]:
    """Returns the names of the secrets that a run would know at its start. Unlocks no grant."""
    from ...engine.workspace.secrets.preview import preview

    grants = (grant.name for zone in (settings, *settings.zones) for grant in zone.grants)
    granted = [SecretName(name, FROM_GRANT) for name in dict.fromkeys(grants)]
    return granted + preview(settings.project, settings.env, say)


def configure_check(parser: ArgumentParser) -> None:
    parser.epilog = "Exits with 0 if the request would pass without a question, and with 1 if not."
    parser.add_argument("url", metavar="URL", help="a URL or host; tcp://HOST:PORT for raw TCP")
    parser.add_argument("-X", "--method", help="the method (default: GET, or POST with --tool)")
    parser.add_argument("--tool", metavar="NAME", help="an MCP tool that it calls")
    parser.add_argument("--secret", metavar="NAME", help="a known secret that its body carries")
    _add_zone_option(parser)
    add_rule_options(parser)
    add_output_option(parser)


def check(args: Namespace) -> int:
    """Says what the rules decide for a URL. Nothing is looked up or sent."""
    request = _request_for(args.url, args.method or ("GET" if args.tool is None else "POST"))
    settings = preview_from(args)
    verdict = _verdict(settings, request)
    allow_with = rule_line(request) if verdict.action == "unlisted" else None
    if args.tool is not None and _passes(settings, verdict) and request.kind == "http":
        use = McpToolUse(args.tool, args.tool)
        verdict = settings.policy.decide(replace(request, topic=use))
        lines = use.allow_lines(settings.policy, request) if verdict.action != "allow" else []
        allow_with = next(iter(lines), None)
    if args.secret is not None and _passes(settings, verdict) and request.kind == "http":
        verdict = _secret_verdict(settings, request, args.secret)
        allow_with = None
    unlisted = verdict.action == "unlisted"
    report = {
        "action": verdict.action,
        "destination": request.destination,
        "method": escape_controls(request.method) or "TCP",
        "path": escape_controls(request.path),
        "reason": verdict.reason + (f", so it {_UNLISTED[settings.unlisted]}" * unlisted),
        "rule": verdict.rule and verdict.rule.text,
        "origin": verdict.rule and escape_controls(verdict.rule.origin),
        "allow_with": allow_with,
    }
    if args.output == "json":
        print_json(report)
    else:
        action = paint(verdict.action, f"bold {_STYLES[verdict.action]}")
        print(action, f"{report['method']} {report['destination']}{report['path']}")
        labels = {"reason": "", "origin": "from ", "allow_with": "allow it with: "}
        print_lines(f"  {label}{report[key]}" for key, label in labels.items() if report[key])
    return 0 if _passes(settings, verdict) else 1


def _passes(settings: Settings, verdict: Verdict) -> bool:
    return (settings.unlisted if verdict.action == "unlisted" else verdict.action) == "allow"


def _secret_verdict(settings: Settings, request: Request, secret: str) -> Verdict:
    """Decides a secret that is given as `NAME`, or as `NAME from SOURCE`."""
    name, _, source = secret.partition(" from ")
    line = SecretRule.parse(["secret", "allow", name, str(RuleTarget.of(request))], "").text
    carried = Carried((SecretName(name, source),), "body", can_mask=True)
    verdict = settings.policy.decide(replace(request, topic=carried))
    if verdict.action != "unlisted":
        return verdict
    return Verdict("ask", None, f"{name} needs an answer. To send it unasked, add: {line}")


def _request_for(url: str, method: str) -> Request:
    match = _URL.match(url.strip())
    assert match, "every part is optional"
    scheme = (match[1] or "https").lower()
    if scheme not in _PORTS:
        raise CrenelError(f"for {scheme}, give tcp://HOST:PORT")
    host, port = split_destination(match[2])
    if not (port := port or _PORTS[scheme]):
        raise CrenelError("a raw connection needs a port: tcp://HOST:PORT")
    if scheme in ("ssh", "tcp"):
        return Request(host, port, "tcp")
    return Request(host, port, "http", method.upper(), match[3] or "/")


def _verdict(settings: Settings, request: Request) -> Verdict:
    """Decides in the proxy's order: the raw connection, the request, and then its address."""
    policy = settings.policy
    verdict = policy.decide(Request(request.host, request.port, "tcp"))
    if verdict.action == "allow" and request.host not in policy.zones:
        verdict = verdict._replace(reason=f"{verdict.reason}, and passed through unread")
    else:
        verdict = policy.decide(request)
    if request.host not in settings.add_hosts and verdict.action in ("allow", "ask", "unlisted"):
        refusal = certain_refusal(policy, request)
        return Verdict("deny", None, refusal) if refusal else verdict
    return verdict


def configure_forget(parser: ArgumentParser) -> None:
    parser.add_argument(
        "rule",
        nargs="+",
        metavar="RULE",
        help="a rule as `crenel policy show` prints it, or a host for all of its rules",
    )
    _add_zone_option(parser)


def forget(args: Namespace) -> int:
    zone = MAIN if args.zone == MAIN else checked_zone_name(args.zone)
    remembered = RememberedRules(Project.at(Path.cwd()), zone)
    known = remembered.statements()
    wanted = " ".join(args.rule)
    lines = [wanted] if len(wanted.split()) > 1 else _about(RuleTarget.parse(wanted.strip()), known)
    forgotten = [line for line in lines if remembered.forget(line)]
    if not forgotten:
        listed = [shlex.quote(statement.text) for statement in known[-_LISTED_LIMIT:]]
        owner = "This project" if zone == MAIN else f"The zone {zone}"
        hint = "The newest are:" if known else f"{owner} has none"
        raise CrenelError("\n".join([f"that is not a remembered answer. {hint}", *listed]))
    # A fragment can also bring files and variables, which a running sandbox keeps.
    is_fragment = wanted.lower().split()[0] == "use"
    reach = "for runs that start from now on" if is_fragment else "also in runs that are running"
    say("\n".join([f"forgotten, {reach}:", *forgotten]))
    return 0


def _about(wanted: RuleTarget, known: list[Statement]) -> list[str]:
    return [
        rule.text
        for rule in known
        if isinstance(rule, Rule | SecretRule | McpRule)
        and any(t.host == wanted.host and wanted.port in (None, t.port) for t in rule.targets)
    ]
