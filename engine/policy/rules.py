"""Parses and formats `net` rules."""

from typing import Literal, NamedTuple

from ..util.errors import CrenelError
from .fs_exec_rules import SUBJECTS
from .hosts import wildcard_for
from .request import Request
from .targets import RuleTarget
from .tokenizer import located, split_words, unknown
from .url_paths import PathPattern, literal

ACTIONS = ("allow_http", "allow_tcp", "allow_private", "deny", "mute_hosts")
# A closed list, so that a slip in a deny rule is an error and not a rule that matches nothing.
METHODS = frozenset(
    {"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "TRACE", "QUERY", "PURGE"}
    | {"PROPFIND", "PROPPATCH", "MKCOL", "COPY", "MOVE", "LOCK", "UNLOCK", "REPORT", "SEARCH"}
)


class Rule(NamedTuple):
    """Holds one `net` rule."""

    action: str
    """One of `ACTIONS`."""
    targets: tuple[RuleTarget, ...]
    methods: tuple[str, ...] = ()
    """Empty for every method."""
    path: PathPattern | None = None
    origin: str = ""

    @property
    def text(self) -> str:
        """Returns the canonical line."""
        words = ["net", self.action, *(f'"{target}"' for target in self.targets)]
        words += [",".join(self.methods), f'"{self.path.text}"' if self.path else ""]
        return " ".join(filter(None, words))

    @property
    def allows(self) -> bool:
        return self.action in ("allow_http", "allow_tcp", "allow_private")

    @property
    def reads_requests(self) -> bool:
        return bool(self.methods or self.path)


def parse_rule(line: str, origin: str) -> Rule:
    with located(origin):
        return rule_from(split_words(line), origin)


def rule_from(words: list[str], origin: str) -> Rule:
    subject = words[0].lower() if words else ""
    if subject in SUBJECTS:
        raise CrenelError(f"only a net rule fits here. {subject} rules go in `policy` or --rule")
    if subject != "net" or len(words) < 3:
        raise CrenelError('this is not a rule. One looks like: net allow_http "example.test"')
    action, host, rest = words[1].lower(), words[2], words[3:]
    if action not in ACTIONS:
        raise unknown("action", action, ACTIONS)
    if action == "mute_hosts":
        return Rule(action, tuple(map(RuleTarget.parse, words[2:])), origin=origin)
    if rest and action not in ("allow_http", "deny"):
        raise CrenelError(f"net {action} takes one host, and no method or path")
    path = PathPattern.parse(rest.pop()) if rest and rest[-1].startswith("/") else None
    return Rule(action, (RuleTarget.parse(host),), _methods(rest), path, origin)


def _methods(words: list[str]) -> tuple[str, ...]:
    methods = set(",".join(words).upper().split(",")) - {""}
    for method in sorted(methods - METHODS - {"*"}):
        if "." in method or "/" in method:
            raise CrenelError("a rule takes one host, then methods, then one path starting with /")
        raise unknown("method", method, METHODS)
    return () if "*" in methods else tuple(sorted(methods))


def rule_line(
    request: Request,
    *,
    allow: bool = True,
    applies_to: Literal["host", "wildcard", "path"] = "host",
) -> str:
    """Returns the rule for a request. Raises `CrenelError` rather than widen what was asked."""
    host = wildcard_for(request.host) if applies_to == "wildcard" else request.host
    if host is None:
        raise CrenelError(f"no wildcard is offered for {request.host}. Answer for the host")
    targets = (RuleTarget(host, RuleTarget.of(request).port),)
    action = f"allow_{request.kind}" if allow else "deny"
    if applies_to != "path":
        return Rule(action, targets).text
    method, path = request.method.upper(), literal(request.path)
    if method not in METHODS or not path.startswith("/"):
        raise CrenelError("no rule can name this method and path. Answer once, or for the host")
    line = Rule(action, targets, (method,), PathPattern(path)).text
    return parse_rule(line, "this path").text
