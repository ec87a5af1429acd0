"""Lists the ways in which programs write a secret: as it is, escaped, or within base64."""

import base64
import json
import os
import re
from collections.abc import Iterable, Iterator
from urllib.parse import quote, quote_plus

# A shorter piece of a secret, or of its encoding, would also match innocent text.
SHORTEST_PIECE = 8

# What JSON encoders escape besides what they must: those of Go, Gson and .NET.
_JSON_VARIANTS = (
    {mark: f"\\u{ord(mark):04x}" for mark in "<>&"},
    {mark: f"\\u{ord(mark):04x}" for mark in "<>&='"},
    {mark: f"\\u{ord(mark):04X}" for mark in "<>&'+`\""},
)
_JSON = {"\\": "\\\\", '"': '\\"'}
# HTML, in the spellings of Python, of Jinja, of Go's templates and of XML.
_HTML_VARIANTS: tuple[dict[str, str], ...] = (
    {'"': "&quot;", "'": "&#x27;"},
    {'"': "&#34;", "'": "&#39;"},
    {'"': "&#34;", "'": "&#39;", "+": "&#43;"},
    {},
)
_HTML = {"&": "&amp;", "<": "&lt;", ">": "&gt;"}
# A shell's double and single quotes, as in the output of `export -p` and `set`.
_SHELL_VARIANTS = ({mark: f"\\{mark}" for mark in '"$\\`'}, {"'": "'\\''"})
_ESCAPES = [
    *map(str.maketrans, _SHELL_VARIANTS),
    *(str.maketrans(_JSON | variant) for variant in _JSON_VARIANTS),
    *(str.maketrans(_HTML | variant) for variant in _HTML_VARIANTS),
]
# The marks that are left as they are in a URL, besides `-._~`.
_URL_VARIANTS = (
    "",
    "/",  # Python's `quote`
    "!'()*",  # JavaScript's `encodeURIComponent`
    "!#$&'()*+,/:;=?@",  # Its `encodeURI`
    "!$%&()*+,/:;=?@[\\]^`{|}",  # The query of its `URL`
    "!#$%&'()*+,/:;=?@[]",  # Requests
)


def forms_of(secret: str) -> set[bytes]:
    """Returns the ways in which a program is likely to write `secret`."""
    return plain_forms(secret) | base64_forms(secret)


def plain_forms(secret: str) -> set[bytes]:
    """Returns the secret as it is and escaped. Each is also given as it stands in a JSON string."""
    raw = os.fsencode(secret)
    in_ascii = json.dumps(secret)[1:-1]
    in_url = [quote_plus(raw), *(quote(raw, safe) for safe in _URL_VARIANTS)]
    # The forms of PHP, and those of JavaScript and Java.
    in_url += [quote_plus(raw, safe).replace("~", "%7E") for safe in ("", "*")]
    in_url += [re.sub("%..", lambda escape: escape[0].lower(), form) for form in in_url]
    texts = {secret, _in_json(secret), in_ascii, in_ascii.replace("/", "\\/"), *in_url}
    texts |= {secret.translate(escapes) for escapes in _ESCAPES}
    # Without its last zero, ASCII text is the same in both byte orders of UTF-16.
    wide = secret.encode("utf-16-le", errors="replace").removesuffix(b"\0")
    pieces = _long([wide, *map(bytes.strip, raw.splitlines())])
    return {raw, *map(encode, (*texts, *map(_in_json, texts))), *pieces}


def base64_forms(secret: str) -> set[bytes]:
    """Returns the secret and each of its lines in base64, also as a URL or JSON escapes that."""
    raw = os.fsencode(secret)
    parts = {raw, *_long(map(bytes.strip, raw.splitlines()))}
    digits = _long(form for part in parts for form in _in_base64(part))
    in_url = {quote(form, safe="").encode() for form in digits}
    return digits | in_url | {form.replace(b"/", b"\\/") for form in digits}


def unfinished_from(forms: Iterable[bytes], data: bytes) -> int:
    """Returns where the longest suffix of `data` starts that could grow into one of `forms`."""
    start = len(data)
    for form in forms:
        at = data.find(form[0], max(0, len(data) - len(form) + 1), start)
        while at >= 0 and not form.startswith(data[at:]):
            at = data.find(form[0], at + 1, start)
        start = start if at < 0 else at
    return start


def encode(text: str) -> bytes:
    return text.encode(errors="backslashreplace")


def _in_json(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)[1:-1]


def _long(pieces: Iterable[bytes]) -> set[bytes]:
    return {piece for piece in pieces if len(piece) >= SHORTEST_PIECE}


def _in_base64(raw: bytes) -> Iterator[bytes]:
    """Yields `raw` in base64 and, at three alignments, the digits that depend on it alone."""
    for to_digits in (base64.b64encode, base64.urlsafe_b64encode):
        yield to_digits(raw)
        for shift in range(3):
            yield to_digits(bytes(shift) + raw)[(shift * 4 + 2) // 3 : (shift + len(raw)) * 4 // 3]
