"""Holds the secrets whose values a run knows, and finds them in any of their forms."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cache, lru_cache
from typing import TYPE_CHECKING, NamedTuple

from ...model.secret_name import SecretName
from .secret_forms import base64_forms, plain_forms, unfinished_from

if TYPE_CHECKING:
    from hyperscan import Database

# Base64 is often wrapped. Its line ends may be escaped for JSON or a URL, and its lines indented.
LINE_END = rb"(?:\r?\n|(?:\\{1,2}r)?\\{1,2}n|(?:%0[Dd])?%0[Aa]) {0,16}"
_ENDS_IN_WRAPPED = re.compile(rb"[\w+/]{40}%b[\w+/]*\Z" % LINE_END)
# One line end cannot break all of a form's first stretches of this many digits.
_STRETCH, _STRETCHES = re.compile(rb"[A-Za-z0-9]{5}"), 3
# Of a longer form, only this much is searched for, and the rest is compared.
_SEARCHED = 24
# A longer form, of a whole key file say, is found by its lines where it is wrapped.
_LONGEST_WRAPPED = 4096
# A host's name is recorded in lower case. A shorter secret in that form may be an ordinary word.
_FITS_HOST_NAME = re.compile(r"[\w.-]{12,253}", re.ASCII)


class SecretMatch(NamedTuple):
    start: int
    end: int
    name: SecretName | None
    in_base64: bool


class _Form(NamedTuple):
    name: SecretName | None
    in_base64: bool


class KnownSecrets:
    """Is true if it holds any. A secret is never forgotten, since the sandbox may still have it."""

    def __init__(self, on_added: Callable[[], None] = lambda: None) -> None:
        self.names: dict[str, SecretName | None] = {}
        """For each value, the first name under which it was added."""
        self.reach = 0
        """The most bytes that one match can span."""
        self.refresh: Callable[[], None] = lambda: None
        """Adds the secrets that have been written to files. Call it after reading something from
        a sandbox, and before redacting or searching that."""
        self._on_added = on_added
        self._forms: dict[bytes, _Form] = {}
        self._search: tuple[Database, list[list[bytes]]] | None = None

    def __bool__(self) -> bool:
        return bool(self._forms)

    def add(self, value: str, name: SecretName | None = None) -> None:
        """Adds a secret. One without a name is redacted, and not looked for in requests."""
        if not value or self.names.get(value) or (value in self.names and not name):
            return
        self.names[value] = name
        added = dict.fromkeys(base64_forms(value), _Form(name, in_base64=True))
        added |= dict.fromkeys(plain_forms(value), _Form(name, in_base64=False))
        if _FITS_HOST_NAME.fullmatch(value) and (folded := value.lower().encode()) not in added:
            self._forms.setdefault(folded, _Form(None, in_base64=False))
        self._forms |= added
        self.reach = max(self.reach, *map(_span, added))
        self._search = None
        self._on_added()

    def listed(self) -> list[SecretName]:
        """Returns each name once, in the order in which they were added."""
        return [*dict.fromkeys(filter(None, self.names.values()))]

    def find(self, data: bytes) -> list[SecretMatch]:
        """Returns the matches by their starts, the longest first. They may overlap."""
        if not self._forms:
            return []
        database, literals = self._search = self._search or self._compile()
        hits: defaultdict[int, list[int]] = defaultdict(list)
        database.scan(data, lambda index, _start, end, _flags, _context: hits[index].append(end))
        if not hits:
            return []
        found = {
            SecretMatch(offset + start, offset + end, *self._forms[form])
            for index, ends in hits.items()
            for offset, text in _around(data, ends, _span(literals[index][0]))
            for form in literals[index]
            for start, end in self._extents(form, text)
        }
        return sorted(found, key=lambda match: (match.start, -match.end))

    def unfinished_from(self, data: bytes) -> int:
        """Returns where the end of `data` starts that could yet grow into a match."""
        tail = max(0, len(data) - self.reach)
        if self._forms and _ENDS_IN_WRAPPED.search(data, max(0, len(data) - 256)):
            return tail
        return unfinished_from(self._forms, data)

    def _extents(self, form: bytes, text: bytes) -> Iterator[tuple[int, int]]:
        unwrapped = _unwrapped(text) if self._is_wrappable(form) else text
        if unwrapped != text and form in unwrapped:
            yield from (match.span() for match in _wrapped(form).finditer(text))
        at = text.find(form)
        while at >= 0:
            yield at, at + len(form)
            at = text.find(form, at + len(form))

    def _is_wrappable(self, form: bytes) -> bool:
        return self._forms[form].in_base64 and len(form) <= _LONGEST_WRAPPED

    def _compile(self) -> "tuple[Database, list[list[bytes]]]":
        """Builds a search for literals, and lists the forms that hold each, longest first."""
        from hyperscan import Database

        forms: dict[bytes, list[bytes]] = {}
        for form in sorted(self._forms, key=len, reverse=True):
            stretches = _STRETCH.findall(form)[:_STRETCHES] if self._is_wrappable(form) else []
            for literal in stretches or [form[:_SEARCHED]]:
                forms.setdefault(literal, []).append(form)
        escaped = [b"".join(b"\\x%02x" % byte for byte in literal) for literal in forms]
        (database := Database()).compile(escaped, [*range(len(forms))])
        return database, [*forms.values()]


def _around(data: bytes, offsets: list[int], span: int) -> Iterator[tuple[int, bytes]]:
    """Yields the parts of `data` within `span` of the rising offsets, each once, with its start."""
    start = end = max(0, offsets[0] - span)
    for offset in offsets:
        if offset - span > end:
            yield start, data[start:end]
            start = offset - span
        end = offset + span
    yield start, data[start:end]


@lru_cache(1)  # Several forms are sought in the same text.
def _unwrapped(text: bytes) -> bytes:
    return re.sub(LINE_END, b"", text)


def _span(form: bytes) -> int:
    """Returns the most bytes that a form takes when it is wrapped into lines of 60 or more."""
    return len(form) + 24 * (len(form) // 60 + 1)


@cache
def _wrapped(form: bytes) -> re.Pattern[bytes]:
    digits = (re.escape(bytes([digit])) for digit in form)
    return re.compile((b"(?:%b)?" % LINE_END).join(digits))
