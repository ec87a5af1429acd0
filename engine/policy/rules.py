"""Parses and formats `net` rules, and describes the request that they are matched against."""

import re
from dataclasses import dataclass, field
from functools import lru_cache
from typing import TYPE_CHECKING, Literal, NamedTuple

from ..model.cause import Cause
from ..util.errors import CrenelError, error_context, unknown
from ..util.patterns import lazy_pattern
from .fs_exec_rules import SUBJECTS
from .hosts import bracketed, is_address, normalise, parse_port, split_port, wildcard_for
from .url_paths import PathPattern, literal

if TYPE_CHECKING:
    from .topic import Topic

# The origins of the rules that answers add.
REMEMBERED, ANSWERED = "remembered", "answer by"

WEB_PORTS = (80, 443)
_SCHEME = lazy_pattern("^(?:https?|wss?)://", re.IGNORECASE)

ACTIONS = ("allow_http", "allow_tcp", "allow_private", "ask", "deny", "mute_hosts")
# A closed list, so that a slip in a deny rule is an error and not a rule that matches nothing.
METHODS = frozenset(
    {"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "TRACE", "QUERY", "PURGE"}
    | {"PROPFIND", "PROPPATCH", "MKCOL", "COPY", "MOVE", "LOCK", "UNLOCK", "REPORT", "SEARCH"}
)

# Twice what common servers accept as a request line, so a rule can name any real path.
LINE_LIMIT = 16384
_WORD = lazy_pattern(r"""\s*+(?:#.*|"([^"]*)"(?!\S)|'([^']*)'(?!\S)|([^\s"']++)(?!\S))""")

type RequestKind = Literal["http", "tcp"]


@dataclass(frozen=True, slots=True)
class Request:
    host: str
    """As `hosts.normalise` returns it."""
    port: int
    kind: RequestKind = "http"
    method: str = ""
    path: str = ""
    """As sent, without the query. Method and path are empty for raw TCP."""
    cause: Cause | None = field(default=None, compare=False)
    """For people and the record. No rule reads it."""
    span_id: str = field(default="", compare=False)
    """Leads to its headers and body, which the proxy keeps."""
    topic: "Topic | None" = None
    """If set, the decision is about this, and no `net` rule can allow it."""
    ask: "Rule | None" = None
    """The `net ask` rule for which the request is held."""

    @property
    def destination(self) -> str:
        return f"{bracketed(self.host)}:{self.port}"


class RuleTarget(NamedTuple):
    host: str
    """A normalised host, `*.` and a name for everything beneath that name, or `*`."""
    port: int | str | None = None
    """`*` for every port; None for the web's two."""

    @classmethod
    def parse(cls, text: str) -> "RuleTarget":
        """Parses HOST[:PORT], or a URL that says no more than that."""
        if "@" in text:
            raise CrenelError("a rule takes no user name or password. Give the host alone")
        if "://" in (text := _SCHEME.sub("", text)):
            raise CrenelError('a rule takes no scheme. Give "HOST:PORT"')
        authority, _, path = text.partition("/")
        host, port = split_port(authority)
        target = cls(_host_pattern(host), port if port in (None, "*") else parse_port(port))
        if path:
            raise CrenelError(
                f'a rule takes one host, with any path as a word of its own: "{target}" "/PATH/**"'
            )
        return target

    @classmethod
    def of(cls, request: Request) -> "RuleTarget":
        on_the_web = request.kind == "http" and request.port in WEB_PORTS
        return cls(request.host, None if on_the_web else request.port)

    def covers_port(self, port: int) -> bool:
        return port in WEB_PORTS if self.port is None else self.port in (port, "*")

    def __str__(self) -> str:
        return bracketed(self.host) + ("" if self.port is None else f":{self.port}")


def _host_pattern(text: str) -> str:
    if text == "*":
        return text
    name = text.removeprefix("*.")
    if "*" in name:
        raise CrenelError('* stands only for the start of a name, as in "*.example.test"')
    host = normalise(name)
    if name == text:
        return host
    if is_address(host):
        raise CrenelError("an address takes no wildcard")
    return f"*.{host}"


def patterns_over(host: str) -> list[str]:
    """Returns every `RuleTarget.host` that covers a normalised host."""
    patterns = [host, "*"]
    if not is_address(host):
        while host := host.partition(".")[2]:
            patterns.append(f"*.{host}")
    return patterns


@lru_cache(1024)  # Each decision quotes its rule.
def _line(action: str, targets: tuple[RuleTarget, ...], methods: tuple[str, ...], path: str) -> str:
    words = ["net", action, *(f'"{target}"' for target in targets)]
    return " ".join(filter(None, [*words, ",".join(methods), path and f'"{path}"']))


class Rule(NamedTuple):
    """Holds one `net` rule."""

    action: str
    """One of `ACTIONS`."""
    targets: tuple[RuleTarget, ...]
    methods: tuple[str, ...] = ()
    """Empty for every method."""
    path: PathPattern | None = None
    origin: str = ""
    lifts: tuple["Rule", ...] = ()
    """The `ask` rules that yield to this one. Only an answer to their question sets it."""

    @property
    def text(self) -> str:
        """Returns the canonical line."""
        return _line(self.action, self.targets, self.methods, self.path.text if self.path else "")

    @property
    def allows(self) -> bool:
        return self.action in ("allow_http", "allow_tcp", "allow_private")

    @property
    def restricts(self) -> bool:
        """Says whether the rule stops requests, and so must also match wherever it is in doubt."""
        return self.action in ("deny", "ask")

    @property
    def reads_requests(self) -> bool:
        return bool(self.methods or self.path)


def parse_rule(line: str, origin: str) -> Rule:
    with error_context(origin):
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
    if rest and action not in ("allow_http", "ask", "deny"):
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


def target_for(request: Request, applies_to: str) -> RuleTarget:
    """Returns a request's own host and port, or for `wildcard` those of its siblings too."""
    host = wildcard_for(request.host) if applies_to == "wildcard" else request.host
    if host is None:
        raise CrenelError(f"no wildcard is offered for {request.host}. Answer for the host")
    return RuleTarget(host, RuleTarget.of(request).port)


def rule_line(
    request: Request,
    *,
    allow: bool = True,
    applies_to: Literal["host", "wildcard", "path"] = "host",
) -> str:
    """Returns the rule for a request. Raises `CrenelError` rather than widen what was asked.

    Under `net ask` it keeps that rule's methods and path: the question was about those alone.
    """
    targets = (target_for(request, applies_to),)
    action = f"allow_{request.kind}" if allow else "deny"
    if applies_to != "path":
        ask = request.ask if request.kind == "http" else None
        return (Rule(action, targets, ask.methods, ask.path) if ask else Rule(action, targets)).text
    method, path = request.method.upper(), literal(request.path)
    if method not in METHODS or not path.startswith("/"):
        raise CrenelError("no rule can name this method and path. Answer once, or for the host")
    line = Rule(action, targets, (method,), PathPattern(path)).text
    return parse_rule(line, "this path").text


def quoted(word: str) -> str:
    return f"'{word}'" if '"' in word else f'"{word}"'


def split_words(line: str) -> list[str]:
    """Splits into words: bare or in either quotes, with no escapes. `#` starts a comment."""
    if len(line) > LINE_LIMIT:
        raise CrenelError(f"a rule has at most {LINE_LIMIT} characters")
    line = line.strip()
    if "\n" in line:
        raise CrenelError("a rule is one line. Give each rule by itself")
    words: list[str] = []
    position = 0
    while position < len(line):
        match = _WORD.match(line, position)
        if not match:
            raise CrenelError("a quote is not closed, or has no space beside it")
        if match.lastindex:
            words.append(match[match.lastindex])
        position = match.end()
    return words
