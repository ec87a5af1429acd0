"""Finds values that text gives to a secret's name, in any language: a name, a sign and a value.

The text may itself be in a JSON string, so a quote, a tab or a line end may be written out.
"""

import re
import string

from .secret_names import NameKind, Place, head_of, secret_start
from .value_looks import SAMPLE_SIZE, Look, compiled, end_of, is_random, look_of

_NAME_BYTES = (string.ascii_letters + string.digits + "_.-").encode()
# How far before a clue its name and its line are read.
_BEFORE = 100

_PARTS = {
    b"colour": rb"(?:(?:\x1b|\\u001b)\[[\d;]{0,24}[mK]){0,4}+",
    b"quote": rb"(?:\\{0,7}+[\"'`])",
    b"gap": rb"(?:[ \t]|\\{1,2}t){0,40}+",
    b"newline": rb"(?:\r?\n|(?:\\{1,2}r)?\\{1,2}n)",
}
# What may stand between a name and its value. The first that fits counts.
_SIGNS = {
    # `name: X`, then `value: Y`, in YAML, JSON or XML.
    b"field": rb",?%(gap)b(?:%(newline)b[ \t\d+>|-]{0,8}+%(gap)b)?"
    rb"%(quote)b?[Vv]alue%(quote)b? ?[:=]",
    b"part": rb"(?<=\")\r\n\r\n",
    b"element": rb"(?:</key>(?:%(newline)b)?%(gap)b<string)?>(?:<!\[CDATA\[|(?=[^<\s]{1,256}</))",
    b"block": rb": [|>][+-]?%(newline)b",
    b"typed": rb"(?:: ?| )[&\w][\w.\[\]<>|?' ]{0,32}?(?<= )=(?= )|\[\d*\] ?=",
    b"tight": rb"=(?![=> \t])|%%3D",
    b"assigned": rb"%(gap)b(?:=>|(?::|\?|\|\|)?=(?!=)|<-(?= )|:(?!:))",
    # An argument, a comparison or a default: `("X", "Y")`, `setX("Y")`, `env("X") or "Y"`.
    b"operand": rb"(?:(?<=[\"'\]]),|(?P<setter>\()|\)? ?(?:[!=]==?|\|\||\?\?|or|, default ?=))"
    rb"(?=%(gap)b[bu]?%(quote)b)",
    b"spaced": rb"(?: is:?)?(?=[ \t]|\\t)",
}
_ASSIGNMENT = (
    rb"(?P<name>[\w.-]{1,64}+)%(colour)b(?P<closed>%(quote)b)?(?:\]|%%5D)?%(colour)b(?:"
    + b"|".join(b"(?P<%b>%b)" % sign for sign in _SIGNS.items())
    + rb")%(colour)b%(gap)b%(colour)b"
    rb"(?:(?P<call>[\w.:\[\]]{1,40}+\()?(?:[bfruBLN@]|br|rb)?(?P<quote>\"\"\"|'''|%(quote)b))?"
) % _PARTS
# The end of an escape, which is no part of the name that follows it.
_ESCAPE = rb"(?:\\[nrt]|\[[\d;]{0,24}[mK]|%[\dA-F]{2})"

# A bare value ends at a space, a closing quote, a written-out line end or the next `&name=`.
_BARE = (
    rb"(?:[^\s\x1b\"'`\\&;,]++|\\++(?![nrt\"']|u001b)|\\*+[\"'`](?=[A-Za-z\d])"
    rb"|[&;,](?![\s\"']|\\[nr\"]|[\w.%-]{1,64}=|\Z))*+"
)
_VALUES = {
    b'"': rb'(?:[^"\\\n]++|\\.)*+',
    b"'": rb"(?:[^'\\\n]++|\\[^n\n])*+",
    b"`": rb"[^`\n]*+",
    "element": rb"(?:[^<\]\n]++|\](?!\]>))*+",
    "part": rb"[^\r\n]*+",
    b"authorization": rb"[^\r\n\x1b\"'`\\]*+",
    b"cookie": rb"(?:=\"[^\r\n\"]*+\"|[^\r\n\x1b\"'`\\])*+",
}
# A string inside a JSON string.
_ESCAPED = rb"(?:[^\"\\\n]++|\\\\\\[\"\\]|\\++(?![\"']))*+"

# A call, an index, a literal of several values, or a name that ends an argument or a statement.
_CODE = rb"[\w$.:>?!*&-]*[(\[{<]|(?P<word>!?[\w$][\w$.]*)[,;)}\]]"
_ENDS_AS_CODE = rb"[,;(\[{]\Z|[A-Za-z][a-z_]{3}\d*[(\[<]"
_LINE_START = rb"(?:\A|\n|\\n|\")(?:[\s\d+>#-]|\\t)*+\Z"
_LINE_END = rb"[ \t]*+(?:[\r\n#]|\\[nr]|\"[,}]|\Z)"
# The commands that take a name and its value as two words, and the line before a `.netrc` password.
_SETTER = rb"(?:\b(?:ENV|setx|setenv|SetEnv)|login \S+(?:\s|\\[nrt])*)[ \t]\Z|login \S+(?:\n|\\n)\Z"
# A host that is named like a secret is told from one by its port, in a rule or a URL.
_HOST = rb"(?:\b(?:net \w+|secret \w+ \S+) \\*\"|://)[*]*\Z"
# In a rule about a secret, a host follows the name.
_RULE = rb"\bsecret \w+ \\*\"\Z"


def find_value(data: bytes, at: int, found: list[tuple[int, int]]) -> int:
    """Finds the value of the name around a clue. It is a `secret_patterns.Finder`."""
    # A name that ends the text, as a field's does, spares a short run the compiling.
    is_followed = data[at : at + _BEFORE].lstrip(_NAME_BYTES)
    if not (match := is_followed and compiled(_ASSIGNMENT).match(data, at)):
        return at
    before, name = _name(data, at, match.end("name"))
    in_query = bool(match["tight"]) and (before.endswith((b"?", b"&", b"&amp;")) or b"gn" in name)
    if not (head := head_of(name, in_query)):
        return match.end("name")
    begin, pattern = match.end(), _value_pattern(match, head[0])
    sample = data[begin : end_of(pattern, data, begin, begin + SAMPLE_SIZE)]
    place = _place(match, before, name, sample)
    if place is None or (place is Place.BESIDE and head[1] is NameKind.HINT and not name.isupper()):
        return match.end("name")
    if (start := secret_start(name, sample, place, in_query)) is None:
        return match.end("name")
    found.append((begin + start, end := end_of(pattern, data, begin, len(data))))
    return end


def _name(data: bytes, at: int, end: int) -> tuple[bytes, bytes]:
    """Returns the text before the name that holds a clue, and the name."""
    first = max(0, at - _BEFORE)
    start = first + len(data[first:at].rstrip(_NAME_BYTES))
    if start and (escape := compiled(_ESCAPE).match(data, start - 1, at)):
        start = escape.end()
    return data[max(0, start - _BEFORE) : start], data[start:end]


def _value_pattern(match: re.Match[bytes], head: bytes) -> bytes:
    if quote := match["quote"]:
        return _VALUES.get(quote[:1], _ESCAPED)
    if match["element"] or match["part"]:
        return _VALUES["part" if match["part"] else "element"]
    is_header = match["assigned"] == b":" and not match["closed"]
    return _VALUES.get(head, _BARE) if is_header else _BARE


def _place(match: re.Match[bytes], before: bytes, name: bytes, value: bytes) -> Place | None:
    """Returns where a value stands, or None if it is no value of this name."""
    quote, is_flag = match["quote"], name.startswith(b"--")
    if match["part"]:
        return Place.DATA if before.endswith(b'; name="') else None
    if match["call"] or match["setter"]:
        return Place.BESIDE if is_random(value) else None
    if match["operand"]:
        return Place.BESIDE
    # A quote that ends the string around the name starts no value: `"password: " + x`.
    if quote and not match["closed"] and compiled(rb"\s|[,;)+.%}\]:]\W|\W*\Z").match(value):
        return None
    if match["spaced"] is not None:
        if is_flag or compiled(_SETTER).search(before):
            is_prose = value.startswith((b"--", b"[")) or (value.isupper() and head_of(value))
            return None if is_prose or compiled(rb"-\w\Z").match(value) else Place.DATA
        if match["closed"] and compiled(_RULE).search(before):
            return None
        if before.endswith(b"/") or (not quote and compiled(_CODE).match(value)):
            return None
        return Place.QUOTED if quote and name == b"PASSWORD" else Place.BESIDE
    if match["element"] or (match["field"] and quote):
        return Place.QUOTED
    if quote:
        return Place.DATA if match["tight"] and (is_flag or name.isupper()) else Place.QUOTED
    if compiled(rb"\d{1,5}(?:/|\Z)").match(value) and compiled(_HOST).search(before):
        return None
    return _place_of_bare(match, before, name, value)


def _place_of_bare(
    match: re.Match[bytes], before: bytes, name: bytes, value: bytes
) -> Place | None:
    data, begin = match.string, match.end()
    if match["tight"] and (
        name.isupper() or name.startswith(b"-") or before.endswith((b"?", b"&", b"%3F", b"%26"))
    ):
        return Place.DATA
    ends = compiled(_LINE_END).match(data, begin + len(value), begin + 2 * SAMPLE_SIZE)
    is_alone = ends and (match["field"] or compiled(_LINE_START).search(before))
    is_setting = is_alone and not name.startswith((b"self.", b"this.", b"cls."))
    if code := compiled(_CODE).match(data, begin, begin + SAMPLE_SIZE):
        if match["tight"] and name.istitle() and code[0].endswith(b";"):
            return Place.DATA  # A connection string.
        if is_setting and is_random(value) and not compiled(_ENDS_AS_CODE).search(value):
            return Place.SETTING
        is_value = code["word"] and look_of(code["word"], is_certain=True) >= Look.MIXED
        return Place.BARE if is_value else None
    if match["tight"] and b"." not in name and b"." not in value:
        return Place.DATA
    if before.endswith(b"/") and not match["tight"]:
        return None
    return Place.SETTING if is_setting else Place.BARE
