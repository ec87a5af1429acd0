"""Finds secrets that Crenel was never told about, by their shape or by the name before them.

One pass over the text finds every clue, a literal. A finder then looks at that spot alone, and
either reads a bounded stretch or reports how far it read, so the whole search is linear.
"""

import re
from collections.abc import Callable
from functools import cache

from ahocorasick_rs import BytesAhoCorasick

from . import secret_flags, secret_names

type Extent = tuple[int, int]
type Finder = Callable[[bytes, int, list[Extent]], int]
"""Given the text and a clue's offset, adds what it finds and returns where to resume."""

KEY_BEGIN = b"-----BEGIN"
KEY_END = b"-----END"

# The start of a word, which may follow a written-out `\n`, a colour or a `%20`.
_START = rb"(?:(?<![A-Za-z0-9])|(?<=\\[nrt])|(?<=[\[\d][mK])|(?<=%[\dA-F]{2}))"

# Clues, in lower case, and a pattern that starts at one. Its last matching group is the secret.
_SHAPES = {
    b"ghp_ gho_ ghu_ ghs_ ghr_ github_pat_": rb"((?:gh._|github_pat_)\w{20,})",
    b"glpat- gldt- glrt-": rb"(gl\w+-[\w.-]{20,})",
    b"sk-": _START + rb"(sk-[\w-]{20,})",
    b"sk_live_ sk_test_ rk_live_ whsec_": rb"([a-z_]{6,8}[A-Za-z0-9]{16,})",
    b"npm_ hf_ gsk_ xai-": _START + rb"([a-z]+[_-][A-Za-z0-9]{30,})",
    b"pypi-ag dckr_pat_ dop_v1_ hvs. ya29.": rb"([\w.-]{30,})",
    b"xox xapp-": rb"(x(?:ox[a-z]|app)-[\w-]{10,})",
    b"akia asia": _START + rb"(A[KS]IA[A-Z0-9]{16})(?![A-Za-z0-9])",
    b"aiza": rb"(AIza[\w-]{35,})",
    b"age-secret-key-": rb"(AGE-SECRET-KEY-\w{20,})",
    b"eyj": rb"(eyJ[\w-]{8,}+\.[\w-]*+\.[\w.-]{8,})|eyJ[\w-]*",
    b"bearer": rb"(?i)bearer(?: |%20)([\w.~+/-]{16,}=*)",
    b"://": rb"://(?:[^\s/:?\"']*+:([^\s/?\"]+)|([\w-]{20,}+):?)@",
    b".com/services/t": rb"\.com/services/T\w+/B\w+/(\w{20,})",
    b"/api/webhooks/": rb"/api/webhooks/\d+/([\w-]{40,})",
    b"login": rb"login [^\s\\]{1,100}\s{1,9}password ([^\s\\\"]+)",
    b"/bot": rb"/bot\d+:([\w-]{30,})",
}
_CURL_USER = rb"(?<!\w)(?:-u|--user) ['\"]?[A-Za-z][\w.@-]*+:([^\s'\"\\]+)"

_KEY_HEADER = re.compile(rb"-----BEGIN[ A-Z0-9]{0,32} PRIVATE KEY(?: BLOCK)?-----")
# The gap before a key's next line leaves room for PEM headers, line numbers and diff marks.
_GAP = rb"(?s:(?>\\[nr]|(?!-----END).){0,%d}?)"
_LINE_END = rb"(?=[\r\n]|\\+[nr]| ?-----END|\Z)"
_KEY_LINE = re.compile(_GAP % 120 + rb"([A-Za-z0-9+/]{40,}=*|[A-Za-z0-9+/]{16,}=*%b)" % _LINE_END)
_SHORT_LAST_LINE = re.compile(_GAP % 16 + rb"([A-Za-z0-9+/=]{4,40})" + _LINE_END)


def _shape(pattern: bytes) -> Finder:
    """Returns a finder for a pattern, compiled at first use: most runs never meet most shapes."""
    compiled = cache(lambda: re.compile(pattern))

    def find(data: bytes, at: int, found: list[Extent]) -> int:
        match = compiled().match(data, at)
        if match and match.lastindex:
            found.append(match.span(match.lastindex))
        return match.end() if match else at

    return find


def _private_key(data: bytes, at: int, found: list[Extent]) -> int:
    """Finds each line of a PEM private key as a secret of its own, so that lines stay lines."""
    if header := _KEY_HEADER.match(data, at):
        at = header.end()
        while line := _KEY_LINE.match(data, at):
            found.append(line.span(1))
            at = line.end()
        if line := _SHORT_LAST_LINE.match(data, at):
            found.append(line.span(1))
    return at


def _finders() -> dict[bytes, Finder]:
    finders: dict[bytes, Finder] = {KEY_BEGIN.lower(): _private_key}
    finders |= dict.fromkeys((b"-u ", b"--user "), _shape(_CURL_USER))
    finders |= dict.fromkeys(secret_flags.CLUES, secret_flags.in_text)
    for clues, pattern in _SHAPES.items():
        finders |= dict.fromkeys(clues.split(), _shape(pattern))
    return finders | dict.fromkeys(secret_names.CLUES, secret_names.find_value)


_BY_CLUE = _finders()
_FINDERS = list(_BY_CLUE.values())
_CLUES = BytesAhoCorasick(list(_BY_CLUE))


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
