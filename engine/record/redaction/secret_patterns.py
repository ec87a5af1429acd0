"""Finds secrets that Crenel was never told about, by their shape or by the name before them.

One pass over the text finds every clue, a literal. A finder then looks at that spot alone, and
either reads a bounded stretch or reports how far it read, so the whole search is linear.
"""

from collections.abc import Callable

from ahocorasick_rs import BytesAhoCorasick, Implementation

from . import secret_assignments, secret_flags, secret_names, secret_shapes
from .value_looks import Look, compiled, look_of

type Extent = tuple[int, int]
type Finder = Callable[[bytes, int, list[Extent]], int]
"""Given the text and a clue's offset, adds what it finds and returns where to resume."""

KEY_BEGIN = b"-----BEGIN"
KEY_END = b"-----END"

# The secrets that a syntax marks: clues, in lower case, and a pattern that starts at one. Its last
# matching group is the secret.
_PATTERNS = {
    b"akia asia": secret_shapes.WORD_START + rb"(A[KS]IA[A-Z0-9]{16})(?![A-Za-z0-9])",
    b"eyj": rb"(eyJ[\w-]{8,}+\.[\w-]*+\.[\w.-]{8,})|eyJ[\w-]*",
    b"bearer": rb"(?i:bearer)(?: |%20)(?![A-Za-z_.-]{1,19}\b(?![\w.-])|[a-z_.-]++(?!\w)"
    rb"|[A-Z_]++(?!\w))([\w.~+/-]{16,}=*)",
    # A password with a slash is told from a port and a path by its start.
    b"://": rb"://(?:[^\s/:?\"']*+:(?:([^\s/?\"]+)|(?![\d${%<]|port)([^\s\"'@:]{1,128}+)(?<!/))"
    rb"|([\w-]{20,}+):?)@",
    b".com/services/t": rb"\.com/services/T\w+/B\w+/(\w{20,})",
    b"/api/webhooks/": rb"/api/webhooks/\d+/([\w-]{40,})",
    b"/bot": rb"/bot\d+:([\w-]{30,})",
    b"identified": rb"(?i)identified (?:with \w{1,40} )?by \\?['\"]([^'\"\\\n]+)",
}

_KEY_HEADER = rb"-----BEGIN[ A-Z0-9]{0,32} PRIVATE KEY(?: BLOCK)?-----"
# The gap before a key's next line leaves room for PEM headers, line numbers and diff marks.
_GAP = rb"(?s:(?>\\[nr]|(?!-----END).){0,%d}?)"
_LINE_END = rb"(?=[\r\n]|\\+[nr]| ?-----END|\Z)"
_KEY_LINE = _GAP % 120 + rb"([A-Za-z0-9+/]{40,}=*|[A-Za-z0-9+/]{16,}=*%b)" % _LINE_END
_SHORT_LAST_LINE = _GAP % 16 + rb"([A-Za-z0-9+/=]{4,40})" + _LINE_END


def _finder(pattern: bytes) -> Finder:
    def find(data: bytes, at: int, found: list[Extent]) -> int:
        match = compiled(pattern).match(data, at)
        if match and match.lastindex and look_of(match[match.lastindex], True) > Look.NOTHING:
            found.append(match.span(match.lastindex))
        return match.end() if match else at

    return find


def _private_key(data: bytes, at: int, found: list[Extent]) -> int:
    """Finds each line of a PEM private key as a secret of its own, so that lines stay lines."""
    if header := compiled(_KEY_HEADER).match(data, at):
        at = header.end()
        while line := compiled(_KEY_LINE).match(data, at):
            found.append(line.span(1))
            at = line.end()
        if line := compiled(_SHORT_LAST_LINE).match(data, at):
            found.append(line.span(1))
    return at


def _finders() -> dict[bytes, Finder]:
    finders: dict[bytes, Finder] = {KEY_BEGIN.lower(): _private_key}
    finders |= dict.fromkeys((b"-u ", b"--user ", b"--user="), secret_flags.find_login)
    finders |= dict.fromkeys(secret_flags.CLUES, secret_flags.in_text)
    for clues, pattern in _PATTERNS.items():
        finders |= dict.fromkeys(clues.split(), _finder(pattern))
    finders |= secret_shapes.FINDERS
    return finders | dict.fromkeys(secret_names.CLUES, secret_assignments.find_value)


_BY_CLUE = _finders()
_FINDERS = list(_BY_CLUE.values())
_CLUES = BytesAhoCorasick(list(_BY_CLUE), implementation=Implementation.DFA)


def has_clue(data: bytes) -> bool:
    """Returns whether `data` holds a clue. No secret that is found begins before its clue."""
    return bool(_CLUES.find_matches_as_indexes(data.lower()))


def find_secrets(data: bytes) -> list[Extent]:
    """Returns where the secrets are, in no order. They may overlap."""
    found: list[Extent] = []
    resume: dict[Finder, int] = {}
    for clue, at, _ in _CLUES.find_matches_as_indexes(data.lower(), overlapping=True):
        finder = _FINDERS[clue]
        if at >= resume.get(finder, 0) and (end := finder(data, at, found)) > at:
            resume[finder] = end
    return found
