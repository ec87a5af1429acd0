"""Redacts secrets. Everything that is recorded passes through here before it is cut or hashed."""

import base64
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, cast
from urllib.parse import quote, quote_plus

from .secret_flags import in_arguments
from .secret_names import secret_start
from .secret_patterns import Extent, find_secrets, has_clue

REDACTED = "[REDACTED]"

# A shorter piece of a secret, or of its encoding, would also match innocent text.
_SHORTEST_PIECE = 8
_ASSIGNMENT = re.compile(r"([\w-]+)=")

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
_ESCAPES = [
    *(str.maketrans(_JSON | variant) for variant in _JSON_VARIANTS),
    *(str.maketrans(_HTML | variant) for variant in _HTML_VARIANTS),
]


class Redactor:
    """Replaces the given secrets, and whatever else looks like one. Linear in its input."""

    def __init__(self, secrets: Iterable[str] = (), harmless: Iterable[str] = ()) -> None:
        """Takes known `secrets`, and `harmless` lookalikes that are kept where they stand alone."""
        self._forms = {form for secret in secrets if secret for form in forms_of(secret)}
        self._harmless = set(map(_encode, harmless))

    def add(self, secret: str) -> None:
        self._forms |= forms_of(secret)

    def find(self, data: bytes) -> list[Extent]:
        """Returns where the secrets are, in order of their starts. They may overlap."""
        found = find_secrets(data)
        if self._harmless:
            found = [(start, end) for start, end in found if data[start:end] not in self._harmless]
        for form in self._forms:
            at = data.find(form)
            while at >= 0:
                found.append((at, at + len(form)))
                at = data.find(form, at + len(form))
        found.sort()
        return found

    def settled(self, data: bytes) -> int:
        """Returns how much of `data` can be redacted now, whatever follows it.

        The last word may yet grow into a secret's shape, and any end into a given secret.
        """
        word = max(map(data.rfind, (b" ", b"\t", b"\r", b"\n"))) + 1
        return min(word if has_clue(data) else len(data), unfinished_from(self._forms, data))

    def text(self, text: str) -> str:
        """Redacts `text`. The result is valid Unicode: a lone surrogate is spelled out."""
        return self._decoded(_encode(text))

    def named(self, name: bytes, value: bytes) -> str:
        """Redacts a header's or variable's value. Under a secret name, only a scheme stays."""
        start = secret_start(name, value)
        if start is None or value[start:] in self._harmless:
            return self._decoded(value)
        return self._decoded(value[:start]) + REDACTED

    def value(self, value: Any) -> Any:
        """Returns a redacted copy fit for JSON. Keys count as names, a list as a command."""
        if isinstance(value, str):
            return self.text(value)
        if value is None or isinstance(value, int | float):
            return value
        if isinstance(value, Mapping):
            pairs = cast(Mapping[object, object], value).items()
            return {self.text(str(key)): self._member(str(key), item) for key, item in pairs}
        if isinstance(value, list | tuple | set | frozenset):
            items = list(cast(Iterable[object], value))
            words = [_encode(item) if isinstance(item, str) else b"" for item in items]
            for index, offset in in_arguments(words).items():
                items[index] = words[index][:offset].decode() + REDACTED
            return list(map(self._argument, [None, *items], items))
        return self._decoded(value) if isinstance(value, bytes) else self.text(str(value))

    def _member(self, name: str, item: object) -> Any:
        if isinstance(item, str):
            return self.named(_encode(name), _encode(item))
        return self.value(item)

    def _argument(self, previous: object, item: object) -> Any:
        if not isinstance(item, str):
            return self.value(item)
        if isinstance(previous, str) and previous.startswith("-") and not item.startswith("--"):
            flag, data = _encode(previous), _encode(item)
            if b"=" not in flag and secret_start(flag, data) is not None:
                return self.named(flag, data)
            if previous == "-b" and _ASSIGNMENT.match(item):  # curl's cookies.
                return REDACTED
            if previous in ("-u", "--user"):
                return self.text(f"{previous} {item}").partition(" ")[2]
        name = _ASSIGNMENT.match(item)
        if name and secret_start(name[1].encode(), _encode(item[name.end() :])) is not None:
            return self.text(name[0]) + self._member(name[1], item[name.end() :])
        return self.text(item)

    def _decoded(self, data: bytes) -> str:
        found = self.find(data)
        return (mask(data, found, 0, len(data)) if found else data).decode(errors="replace")


def mask(data: bytes, found: list[Extent], start: int, end: int) -> bytes:
    """Returns `data[start:end]` with the secrets in `found` masked, even those cut by an end."""
    parts: list[bytes] = []
    for first, last in found:
        if first >= end:
            break
        if last > start:
            if first > start or not parts:
                parts += data[start:first], REDACTED.encode()
            start = last
    return b"".join([*parts, data[start:end]])


def unfinished_from(forms: set[bytes], data: bytes) -> int:
    """Returns where the longest suffix of `data` starts that could grow into one of `forms`."""
    start = len(data)
    for form in forms:
        at = data.find(form[0], max(0, len(data) - len(form) + 1), start)
        while at >= 0 and not form.startswith(data[at:]):
            at = data.find(form[0], at + 1, start)
        start = start if at < 0 else at
    return start


def _encode(text: str) -> bytes:
    return text.encode(errors="backslashreplace")


def forms_of(secret: str) -> set[bytes]:
    """Returns the ways in which a program is likely to write `secret`."""
    raw = os.fsencode(secret)
    in_json = _encode(json.dumps(secret, ensure_ascii=False)[1:-1])
    in_ascii = json.dumps(secret)[1:-1].encode()
    in_url = [quote(raw), quote(raw, safe=""), quote_plus(raw), quote(raw, safe="!'()*")]
    in_url += [re.sub("%..", lambda escape: escape[0].lower(), form) for form in in_url]
    # Without its last zero, ASCII text is the same in both byte orders of UTF-16.
    wide = secret.encode("utf-16-le", errors="replace").removesuffix(b"\0")
    pieces = [*_in_base64(raw), wide, *map(bytes.strip, raw.splitlines())]
    return {
        *(raw, _encode(secret), in_json, in_ascii, in_ascii.replace(b"/", b"\\/")),
        *map(str.encode, in_url),
        *(_encode(secret.translate(escapes)) for escapes in _ESCAPES),
        *(piece for piece in pieces if len(piece) >= _SHORTEST_PIECE),
    }


def _in_base64(raw: bytes) -> Iterator[bytes]:
    """Yields `raw` in base64 and, at three alignments, the digits that depend on it alone."""
    for encode in (base64.b64encode, base64.urlsafe_b64encode):
        yield encode(raw)
        for shift in range(3):
            yield encode(bytes(shift) + raw)[(shift * 4 + 2) // 3 : (shift + len(raw)) * 4 // 3]
