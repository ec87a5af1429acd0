"""Makes a message of the conversation fit to store: redacted first, then cut to its limits."""

from itertools import islice
from typing import Any, cast

from .redaction.redactor import Redactor
from .schema import MESSAGE_LIMIT, PART_LIMIT, TEXT_LIMIT, Part

# Characters of an id, a tool's name, a media type or a key in a tool's input.
_NAME_LIMIT = 200
# Each text keeps this much, even once the message has used up its limit.
_LEAST_KEPT = 200
# Levels of a tool's input. JSON writers and readers refuse a few hundred.
_DEPTH_LIMIT = 32
# What one value of a tool's input counts for, in characters: about what it costs to redact.
_VALUE_COST = 256
_LEFT_OUT = "[left out: too large]"


def stored_parts(parts: list[Part], redactor: Redactor) -> list[Part]:
    """Returns redacted copies of the parts. The work is bounded, however large they are."""
    fitter = _Fitter(redactor)
    stored = [fitter.part(part) for part in parts[:PART_LIMIT]]
    if more := len(parts) - len(stored):
        stored.append({"type": "text", "text": f"[{more:,} more parts]", "truncated": True})
    return stored


class _Fitter:
    """Shares one message's limit among its parts, in their order."""

    def __init__(self, redactor: Redactor) -> None:
        self._redactor = redactor
        self._room = MESSAGE_LIMIT
        self._cut = False

    def part(self, part: Part) -> Part:
        self._cut = False
        stored: dict[str, Any] = dict(part)
        for name, value in stored.items():
            if name == "text":
                stored[name] = self._text(value)
            elif name == "input":
                stored[name] = self._input(value)
            elif name in ("id", "name", "media_type"):
                stored[name] = self._redactor.head(value, _NAME_LIMIT)
        return cast(Part, stored | {"truncated": True} if self._cut else stored)

    def _text(self, text: str) -> str:
        limit = self._spend(text)
        return self._redactor.head(text, limit)

    def _input(self, value: object) -> object:
        if isinstance(value, str):
            return self._text(value)
        return self._redactor.value(self._bounded(value, _DEPTH_LIMIT))

    def _bounded(self, value: Any, depth: int) -> object:
        """Cuts a tool's input to size. Only the texts that are cut come back redacted."""
        self._room -= _VALUE_COST
        if isinstance(value, str):
            limit = self._spend(value)
            return value if len(value) <= limit else self._redactor.head(value, limit)
        if isinstance(value, int) and value.bit_length() > 63:
            return str(value)
        if not isinstance(value, dict | list):
            return value
        size, most = len(cast(list[object], value)), max(0, self._room // _VALUE_COST)
        if not depth or (size and not most):
            self._cut = True
            return _LEFT_OUT
        self._cut |= size > most
        if isinstance(value, list):
            return [self._bounded(item, depth - 1) for item in cast(list[object], value)[:most]]
        members = islice(cast(dict[str, object], value).items(), most)
        return {self._key(key): self._bounded(item, depth - 1) for key, item in members}

    def _key(self, key: str) -> str:
        return key if len(key) <= _NAME_LIMIT else self._redactor.head(key, _NAME_LIMIT)

    def _spend(self, text: str) -> int:
        """Returns how many characters of `text` may be kept, and counts them as used."""
        limit = max(_LEAST_KEPT, min(TEXT_LIMIT, self._room))
        self._room -= min(limit, len(text))
        self._cut |= len(text) > limit
        return limit
