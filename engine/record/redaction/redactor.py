"""Redacts secrets. Everything that is recorded passes through here before it is cut or hashed."""

import re
from collections.abc import Iterable, Mapping
from typing import Any, cast

from .known_secrets import KnownSecrets
from .memo import Memo
from .secret_flags import in_arguments, login_start
from .secret_forms import SHORTEST_PIECE, encode
from .secret_names import Place, secret_start
from .secret_patterns import Extent, find_secrets, has_clue
from .split_secrets import find_across_colours

REDACTED = "[REDACTED]"
# Redaction looks this far past a cut, so that a secret which straddles it is still found.
LOOK_AHEAD = 8192

# A smaller number has too few digits to be a known secret.
_LEAST_SECRET = 10 ** (SHORTEST_PIECE - 1)
_ASSIGNMENT = re.compile(r"([\w-]+)=")
_SHELL_SCRIPT = re.compile(rb"(?:\S*/)?(?:ba|da|z|k|a)?sh -[a-z]*c")
_NAME = re.compile(r"(?:\S{0,200}:)?[\w.-]{1,100}+:?")


class Redactor:
    """Replaces the given secrets, and whatever else looks like one. Linear in its input."""

    def __init__(self, secrets: Iterable[str] = (), harmless: Iterable[str] = ()) -> None:
        """Takes known `secrets`, and `harmless` lookalikes that are kept where they stand alone."""
        self._texts = Memo[str, str](lambda text: self._decoded(encode(text)))
        self._members = Memo[tuple[str, str], str](lambda pair: self.named(*map(encode, pair)))
        self._headers = Memo[tuple[bytes, bytes], tuple[str, str]](self._header)
        self._commands = Memo[tuple[str, ...], list[str]](self._command)
        self.known = KnownSecrets(self._forget)
        for secret in secrets:
            self.known.add(secret)
        self._harmless = set(map(encode, harmless))

    def find(self, data: bytes) -> list[Extent]:
        """Returns where the secrets are, in order of their starts. They may overlap."""
        found = find_secrets(data)
        if self._harmless:
            found = [(start, end) for start, end in found if data[start:end] not in self._harmless]
        found += (match[:2] for match in self.known.find(data))
        if self.known and b"[" in data:
            found += find_across_colours(data, self.known)
        found.sort()
        return found

    def settled(self, data: bytes) -> int:
        """Returns how much of `data` can be redacted now, whatever follows it.

        The last word may yet grow into a secret's shape, and any end into a given secret.
        """
        word = max(map(data.rfind, (b" ", b"\t", b"\r", b"\n"))) + 1
        return min(word if has_clue(data) else len(data), self.known.unfinished_from(data))

    def text(self, text: str) -> str:
        """Redacts `text`. The result is valid Unicode: a lone surrogate is spelled out."""
        return self._texts[text]

    def head(self, text: str, limit: int) -> str:
        """Redacts the first `limit` characters, with any secret across the cut, and marks a cut."""
        if len(text) <= limit:
            return self.text(text)
        data, end = encode(text[: limit + LOOK_AHEAD]), len(encode(text[:limit]))
        return mask(data, self.find(data), 0, end).decode(errors="replace") + "…"

    def only_known(self, text: str) -> str:
        """Redacts the known secrets alone, as in a host's name that may only look like one."""
        data = encode(text)
        found = [match[:2] for match in self.known.find(data)]
        return mask(data, found, 0, len(data)).decode(errors="replace")

    def named(self, name: bytes, value: bytes) -> str:
        """Redacts a header's or variable's value. Under a secret name, only a scheme stays."""
        return self._from(secret_start(name, value), value)

    def headers(self, fields: Iterable[tuple[bytes, bytes]]) -> dict[str, str]:
        """Redacts headers, and joins a repeated one's values as in RFC 9110, section 5.3."""
        redacted = [*map(self._headers.__getitem__, fields)]
        if len(joined := dict(redacted)) == len(redacted):
            return joined
        values: dict[str, list[str]] = {}
        for name, value in redacted:
            values.setdefault(name, []).append(value)
        return {name: ", ".join(texts) for name, texts in values.items()}

    def value(self, value: Any) -> Any:
        """Returns a redacted copy fit for JSON. Keys count as names, a list as a command."""
        if isinstance(value, str):
            return self._texts[value]
        if isinstance(value, int) and value >= _LEAST_SECRET and self.known.find(b"%d" % value):
            return REDACTED
        if value is None or isinstance(value, (int, float)):
            return value
        if isinstance(value, (list, tuple, set, frozenset)):
            items = tuple(cast("Iterable[Any]", value))
            is_text = {*map(type, items)} == {str}
            return self._commands[items].copy() if is_text else self._command(items)
        if isinstance(value, (dict, Mapping)):
            return self.members(cast("Mapping[object, object]", value))
        return self._decoded(value) if isinstance(value, bytes) else self.text(str(value))

    def members(self, mapping: Mapping[Any, Any]) -> dict[str, Any]:
        """Is `value` for a mapping."""
        redacted: dict[str, Any] = {}
        for key, item in mapping.items():
            name = self._texts[key := str(key)]
            redacted[name] = self._members[key, item] if isinstance(item, str) else self.value(item)
        return redacted

    def _forget(self) -> None:
        """Drops the earlier results, which may show a secret that was not known then."""
        for memo in (self._texts, self._members, self._headers, self._commands):
            memo.clear()

    def _header(self, field: tuple[bytes, bytes]) -> tuple[str, str]:
        return self._decoded(field[0]), self.named(*field)

    def _command(self, given: Iterable[object]) -> list[Any]:
        items = list(given)
        words = [encode(item) if isinstance(item, str) else b"" for item in items]
        for index, offset in in_arguments(words).items():
            items[index] = words[index][:offset].decode() + REDACTED
        redacted = list(map(self._argument, [None, *items], items))
        if words[2:] and words[2] and _SHELL_SCRIPT.fullmatch(b" ".join(words[:2])):
            # A script that begins `PASSWORD=x` goes on after the secret, as no argument does.
            redacted[2] = self.text(str(items[2]))
        return redacted

    def _argument(self, previous: object, item: object) -> Any:
        if not isinstance(item, str):
            return self.value(item)
        if isinstance(previous, str) and _NAME.fullmatch(previous) and not item.startswith("--"):
            name, data = encode(previous), encode(item)
            if previous == "-b" and _ASSIGNMENT.match(item):  # curl's cookies.
                return REDACTED
            if previous in ("-u", "--user"):
                return self._from(login_start(data), data)
            place = Place.DATA if previous.startswith("-") else Place.BESIDE
            if (start := secret_start(name, data, place)) is not None:
                return self._from(start, data)
        if assigned := _ASSIGNMENT.match(item):
            value = encode(item[assigned.end() :])
            if (start := secret_start(encode(assigned[1]), value)) is not None:
                return self.text(assigned[0]) + self._from(start, value)
        return self.text(item)

    def _from(self, start: int | None, value: bytes) -> str:
        """Redacts a value in which a secret runs from `start` to the end, if there is one."""
        if start is None or value[start:] in self._harmless:
            return self._decoded(value)
        return self._decoded(value[:start]) + REDACTED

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
