"""`crenel policy check` says what the rules decide for a URL. Nothing is looked up or sent."""

import re
from argparse import ArgumentParser, Namespace

from ...engine.config.settings import Settings
from ...engine.policy.addresses import certain_refusal
from ...engine.policy.hosts import split_destination
from ...engine.policy.policy import Verdict
from ...engine.policy.request import Request
from ...engine.policy.rules import rule_line
from ...engine.util.errors import CrenelError
from ...engine.util.text import escape_controls
from ..output import add_output_option, paint, print_json, print_lines
from ..run_options import add_rule_options, preview_from

_URL = re.compile(r"(?:([\w+]+)://)?(?:[^/?#]*@)?([^/?#]*)([^?#]*)")
_PORTS = {"http": 80, "ws": 80, "https": 443, "wss": 443, "ssh": 22, "tcp": None}
_STYLES = {"allow": "green", "deny": "red", "mute": "red", "unlisted": "yellow"}
_UNLISTED = {
    "auto": "held for an answer, or denied if nobody can give one",
    "ask": "held for an answer",
    "deny": "denied",
    "allow": "let through by unlisted: allow",
}


def configure(parser: ArgumentParser) -> None:
    parser.epilog = "Exits with 0 if the request would pass without a question, and with 1 if not."
    parser.add_argument("url", metavar="URL", help="a URL or host; tcp://HOST:PORT for raw TCP")
    parser.add_argument("-X", "--method", default="GET", help="the method (default: GET)")
    add_rule_options(parser)
    add_output_option(parser)


def main(args: Namespace) -> int:
    request = _request(args.url, args.method)
    settings = preview_from(args)
    verdict = _verdict(settings, request)
    unlisted = verdict.action == "unlisted"
    report = {
        "action": verdict.action,
        "destination": request.destination,
        "method": escape_controls(request.method) or "TCP",
        "path": escape_controls(request.path),
        "reason": verdict.reason + (f", so it is {_UNLISTED[settings.unlisted]}" * unlisted),
        "rule": verdict.rule and verdict.rule.text,
        "origin": verdict.rule and escape_controls(verdict.rule.origin),
        "allow_with": rule_line(request) if unlisted else None,
    }
    if args.output == "json":
        print_json(report)
    else:
        action = paint(verdict.action, f"bold {_STYLES[verdict.action]}")
        print(action, f"{report['method']} {report['destination']}{report['path']}")
        labels = {"reason": "", "origin": "from ", "allow_with": "allow it with: "}
        print_lines(f"  {label}{report[key]}" for key, label in labels.items() if report[key])
    return 0 if _passes(settings, verdict) else 1


def _request(url: str, method: str) -> Request:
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
    if verdict.action == "allow":
        verdict = verdict._replace(reason=f"{verdict.reason}, and passed through unread")
    else:
        verdict = policy.decide(request)
    if request.host not in settings.add_hosts and verdict.action in ("allow", "unlisted"):
        refusal = certain_refusal(policy, request)
        return Verdict("deny", None, refusal) if refusal else verdict
    return verdict


def _passes(settings: Settings, verdict: Verdict) -> bool:
    return (settings.unlisted if verdict.action == "unlisted" else verdict.action) == "allow"
