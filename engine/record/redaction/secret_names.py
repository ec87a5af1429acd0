"""Finds secrets by the name before them: `password=...`, `"access_token": ...`, `--token ...`."""

import re
from functools import cache, lru_cache

_KEY_KINDS = b"api|access|private|secret|signing|encryption|master|account|subscription|auth"
_WORDS = (
    b"passw passphrase _pass _pwd secret token cookie credential auth _key ?key= &key= ?code= "
    b"&code= sig= signature= jwt sessionid user_code device_code code_verifier"
    b" device_auth_id pwd= pass="
)

CLUES = _WORDS.split() + [
    kind + joint + b"key" for kind in _KEY_KINDS.split(b"|") for joint in (b"", b"-", b"_")
]

# How a name ends. `max_tokens`, `token_type` and `PWD` end otherwise.
_NAME = (
    rb"(?i:(?P<password>passw(?:or)?d(?:_?\d|_confirmation)?|passphrase|(?-i:_PASS)|_pwd"
    rb"|(?<=[?&;])(?:pwd|pass)(?==))"
    rb"|(?P<header>authorization|cookie)"
    rb"|(?P<token>secret_key_base|(?:%b)[_-]?key|(?:secret|token)(?:_\d)?|jwt|sessionid"
    rb"|(?<=[?&])sig|(?:authorization|user|device)_code|code_verifier|device_auth_id)"
    rb"|(?P<maybe>credentials?|auth|(?-i:_KEY)|[?&](?:key|code)|signature(?==)))"
) % _KEY_KINDS
_ENDS_A_NAME = re.compile(_NAME + rb"\Z")
# Longer than any ending in `_NAME`.
_ENDING_LIMIT = 24
# The same few names of headers and fields come again and again.
_secret_ending = lru_cache(1024)(_ENDS_A_NAME.search)

_COLOUR = rb"(?:\x1b\[[\d;]{0,24}[mK]){0,4}+"
# Signs after a quoted name: of a part of a form, and of `{"name": ..., "value": ...}`.
_PART = b"\r\n\r\n"
_AFTER_QUOTE = rb'(?<=")(?:%b|,\s{0,64}"[Vv]alue" ?: ?(?="))' % _PART
_ASSIGNMENT = (
    rb"%b%b(?:\\{0,7}[\"'])?(?:(?:\]|%%5D)(?= ?=))?%b"
    rb"(?P<sign>[ \t]{0,32}(?:=>|=(?!=)|:(?!:))%b[ \t]{0,32}+"
    rb"| (?!-)|>(?=[^<\s]{1,256}</)|%%3D|%b)%b"
    rb"(?P<quote>\\{0,7}[\"'])?" % (_NAME, *[_COLOUR] * 3, _AFTER_QUOTE, _COLOUR)
)
# It takes milliseconds to compile, and a short run meets no clue.
_assignment = cache(lambda: re.compile(_ASSIGNMENT))
_STRICT_SIGNS = (b"=", b"%3D", b" ", b">", _PART)
# These signs count only after such a start of the name.
_STARTS = {b" ": re.compile(rb"(?<![\w-])--[\w-]*\Z"), _PART: re.compile(rb'; name="[\w.-]*\Z')}
# How far before a name's ending its start is looked for.
_START_LIMIT = 40
# A value is judged by this much of its start, so that no innocent one is read twice in full.
_SAMPLE_SIZE = 100

# A bare value ends at a space, a quote, a written-out line end or the next `&name=`.
_BARE = re.compile(
    rb"(?:[^\s\x1b\"'`\\&;,]++|\\(?![nrt\\\"'])|[&;,](?![\s\"']|[\w.%-]{1,64}=|\Z))*+"
)
_ELEMENT = re.compile(rb"[^<]*+")
_LINE = re.compile(rb"[^\r\n]*+")
_TO_LINE_END = re.compile(rb"[^\r\n\x1b\"'\\]*+")
_COOKIES = re.compile(rb"(?:=\"[^\r\n\"]*+\"|[^\r\n\x1b\"'\\])*+")
_QUOTED = {b'"': re.compile(rb'(?:[^"\\\n]++|\\.)*+'), b"'": re.compile(rb"(?:[^'\\\n]++|\\.)*+")}
# Inside JSON that is itself in a JSON string.
_ESCAPED = re.compile(rb"(?:[^\"'\\\n]++|'|\\++(?![\"']))*+")

_SCHEME = re.compile(rb"(?i)(?:bearer|basic|digest|token|negotiate|ntlm|aws4-hmac-sha256) +")
_INNOCENT = re.compile(
    rb"(?i:true|false|null|none|nil|undefined|str|string|yes|no)[)}\]]*|\$\{?[A-Z_]+\}?"
    rb"|[\s*,;(){}\[\]]*"
)
_CODE = re.compile(rb"[\[{(<-]|[\w.]+[(\[]")
_RANDOM = re.compile(rb"(?![/~.])(?:(?=[^\d\s]*\d)\S{8}|[^.\s]{20})")
_PAIR = re.compile(rb"[\w.-]+=")
_COUNT = re.compile(rb"\d{1,5}[)}\]]*")
# A host that is named like a secret is told from one by its port, in a rule or a URL.
_PORT = re.compile(rb"\d{1,5}(?:[\s\"'\\/]|\Z)")
_HOST = re.compile(rb"(?:\b(?:net \w+|secret \w+ \S+) \\*\"|://)[\w.*-]*\Z")
# The longest host name, and the words of a rule before it.
_HOST_LIMIT = 280


def secret_start(name: bytes, value: bytes) -> int | None:
    """Returns where the secret begins in a whole value, such as a header's or a variable's."""
    match = _secret_ending(name[-_ENDING_LIMIT:])
    return _start(match, value, loose=False) if match else None


def find_value(data: bytes, at: int, found: list[tuple[int, int]]) -> int:
    """Finds the value assigned at a clue in `CLUES`. It is a `secret_patterns.Finder`."""
    match = _assignment().match(data, at)
    if not match:
        return at
    sign, quote, begin = match["sign"], match["quote"], match.end()
    if sign in _STARTS and not _STARTS[sign].search(data, max(0, at - _START_LIMIT), at):
        return at
    if match[0].endswith(b":") and _is_port(data, at, begin):
        return at
    pattern = _value_pattern(match)
    sample = data[begin : _end(pattern, data, begin, begin + _SAMPLE_SIZE)]
    start = _start(match, sample, loose=not quote and sign not in _STRICT_SIGNS)
    if start is None:
        return at
    found.append((begin + start, end := _end(pattern, data, begin, len(data))))
    return end


def _is_port(data: bytes, name: int, value: int) -> bool:
    return bool(_PORT.match(data, value) and _HOST.search(data, max(0, name - _HOST_LIMIT), name))


def _end(value: re.Pattern[bytes], data: bytes, begin: int, limit: int) -> int:
    match = value.match(data, begin, limit)
    return match.end() if match else begin


def _value_pattern(assignment: re.Match[bytes]) -> re.Pattern[bytes]:
    if quote := assignment["quote"]:
        return _QUOTED.get(quote, _ESCAPED)
    if assignment["sign"] == b">":
        return _ELEMENT
    if assignment["sign"] == _PART:
        return _LINE
    if header := assignment["header"]:
        return _COOKIES if header.lower() == b"cookie" else _TO_LINE_END
    return _BARE


def _start(name: re.Match[bytes], value: bytes, loose: bool) -> int | None:
    """Returns where the secret begins in `value`, or None.

    `loose` is for an unquoted value after `: ` or ` = `, which may well be prose or code.
    """
    scheme = _SCHEME.match(value)
    start = scheme.end() if scheme else 0
    if _INNOCENT.fullmatch(value, start) or (loose and _CODE.match(value, start)):
        return None
    if name["password"] or (name["header"] and (scheme or not loose or _PAIR.match(value))):
        return start
    if loose or name["maybe"]:
        return start if _RANDOM.match(value, start) else None
    return None if _COUNT.fullmatch(value) else start
