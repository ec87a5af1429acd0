"""Judges how much a value looks like a secret, whatever its name."""

import re
from enum import IntEnum, auto
from functools import cache

compiled = cache(re.compile)
"""Compiles a pattern at its first use, since a short run needs few of them."""

WORDS = rb"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+"
# A value is judged by this much of its start, so that no innocent one is read twice in full.
SAMPLE_SIZE = 100


class Look(IntEnum):
    NOTHING = auto()
    """It is empty, a keyword, a count or a version, or it stands for a value: `${TOKEN}`."""
    PHRASE = auto()
    """Several words, or an identifier."""
    WORD = auto()
    MIXED = auto()
    """Letters with digits or signs, as in the passwords that people make up."""
    RANDOM = auto()


_KEYWORD = (
    rb"(?i:true|false|null|none|nil|undefined|yes|no|on|off|required|optional|x{3,}"
    rb"|str|string|bytes|bool(?:ean)?|any|\*?(?:u?int|[ui])\d{1,2}|\d{1,3}|0x[\da-f]{1,8})[)}\]]*"
)
_VERSION = rb"(?:[~^<>=v ]|npm:[\w@/-]+@)*+\d{1,3}\.[\dx*]+(?:\.[\dx*]|[ ,]|\Z).*"
# A variable, a template's field, a placeholder, or a look-up such as `env["X"]`.
_REFERENCE = (
    rb"\$(?:[A-Z_][A-Z\d_]*|[a-z_]+|[a-z]+(?:[A-Z][a-z]+)+|\d)\W*|%\w+%|(?:%(?:\(\w+\))?[sdrvq]\W*)+"
    rb"|(?:\$[{(]|#\{|\{\{|<%|\$env:|\[REDACTED|\{\d?:|[\w.]+[(\[]\\*[\"']).*"
    rb"|\{(?:\d|[A-Za-z_.()\[\]!:]*)\}?\W*|<[A-Za-z_ /.-]+>?\W*"
)
_NOTHING = b"|".join((rb"[\W_]*", _KEYWORD, _VERSION, _REFERENCE))
# A count, a colour, a date, a Go test's name, a URL, a digest, a path or escaped text.
_NO_TOKEN = (
    rb"\d{1,5}[)}\]]*\Z|#[\da-fA-F]{3,8}\Z|\d{4}-\d\d-\d\d|(?:Test|Example|Fuzz)[A-Z_]"
    rb"|[a-z][a-z\d+]*://|arn:|sha\d+[-:=]|~/|\.\.?/|/(?:[a-z._-]{2,}|Users)(?:/|\Z)|[A-Z]:\\"
    rb"|[\w@.:/-]+\.(?:[a-z]{1,4}|p12)(?::\d|\Z)|.*\\(?:x[\da-f]{2}|u[\da-f]{4}|[wWdD]\W).*\\"
)
# A change between cases or to digits that does not start a word.
_SEAM = rb"[a-z][A-Z](?![a-z]{3})|[A-Za-z](?=\d)|\d(?=[A-Za-z])|[A-Z](?=[A-Z][a-z](?![a-z]{2}))"
_UNSPEAKABLE = rb"[b-df-hj-np-tv-xz]{7}|[B-DF-HJ-NP-TV-XZ]{7}|[a-z]{24}|[\da-fA-F]{16}"
_CONSTANT = rb"(?:[A-Z\d]{1,12}(?:v\d)?_){2,}[A-Z\d]{1,12}"
_MIXED = rb"(?=.*[A-Za-z])(?:\S*\d|\S*\w[!@#$%^&*+?~])\S*|\d{4,}"
# Words that hyphens join count as one, since code has no such names.
_WORD = rb"[a-z]{4,}|[a-z]{2,}(?:-[a-z]+)+"
_IDENTIFIER = rb"[A-Za-z_$]+\d?(?:(?:\.|->|::)[A-Za-z_$]+\d?)+|[a-z]+(?:_[a-z]+)+_?\d?"


def look_of(value: bytes, is_certain: bool = False) -> Look:
    """Returns a value's look. Where a secret `is_certain`, it may look like a path or a date."""
    value = value[:SAMPLE_SIZE]
    if compiled(_NOTHING).fullmatch(value):
        return Look.NOTHING
    if not is_certain and compiled(_NO_TOKEN).match(value):
        return Look.NOTHING
    if is_random(value):
        return Look.RANDOM
    if compiled(_MIXED).fullmatch(value) and not compiled(_IDENTIFIER).fullmatch(value):
        return Look.MIXED
    return Look.WORD if compiled(_WORD).fullmatch(value) else Look.PHRASE


def is_random(value: bytes) -> bool:
    """Says whether a value starts with a long stretch that is not made of words."""
    value = value[:SAMPLE_SIZE].partition(b" ")[0]
    if len(value) < 12 or len(set(value)) < 3 or compiled(_CONSTANT).fullmatch(value):
        return False
    if len(compiled(_SEAM).findall(value)) >= max(3, min(len(value) / 8, 8)):
        return True
    if (
        len(value) >= 20
        and value.isalnum()
        and len(compiled(WORDS).findall(value)) >= len(value) / 4
    ):
        return True
    return len(value) >= 16 and len(set(value)) > 5 and bool(compiled(_UNSPEAKABLE).search(value))


def end_of(pattern: bytes, data: bytes, begin: int, limit: int) -> int:
    """Returns where the value ends that a pattern reads from `begin`."""
    match = compiled(pattern).match(data, begin, limit)
    return match.end() if match else begin
