"""Replaces the secrets in a model's request with stand-ins, and remembers what each stands for."""

import hashlib
import hmac
import re
import string
from collections.abc import Iterable, Iterator

import orjson

from ...record.redaction.known_secrets import SecretMatch

PREFIX = "crenel_secret_"
# Far more than the lines of the key files that one conversation could hold.
LIMIT = 10_000
_DIGITS = string.ascii_letters + string.digits
_DIGIT = re.compile("[A-Za-z0-9]")


class StandIns:
    """A stand-in depends on the text and the key alone, so every request and run has the same."""

    def __init__(self, key: bytes) -> None:
        self._key = key
        self.in_text: dict[bytes, bytes] = {}
        """For each stand-in that was given out, the text that it replaced."""
        self.in_json: dict[bytes, bytes] = {}
        """The same, with both escaped for a JSON string."""
        self._replacements: dict[bytes, bytes] = {}

    def replace(self, document: bytes, matches: Iterable[SecretMatch]) -> bytes:
        """Replaces matches in the strings of a JSON document. Raises ValueError if it cannot."""
        parts: list[bytes] = []
        done = 0
        for start, end, in_base64 in _joined(matches):
            if (written := document[start:end]) not in self._replacements:
                stand_in = self._for(orjson.loads(b'"%b"' % written), in_base64)
                self._replacements[written] = _escaped(stand_in)
            parts += document[done:start], self._replacements[written]
            done = end
        return b"".join([*parts, document[done:]])

    def _for(self, text: str, in_base64: bool) -> str:
        digest = hmac.digest(self._key, b"stand-in for " + text.encode(), "sha256")
        stand_in = PREFIX + digest.hex()[:12]
        if in_base64:  # What holds it, an image say, must still decode.
            noise = iter(hashlib.shake_256(digest).digest(len(text)))
            stand_in = _DIGIT.sub(lambda _: _DIGITS[next(noise) % len(_DIGITS)], text)
        if len(self._replacements) >= LIMIT:
            raise ValueError
        self.in_text[stand_in.encode()] = text.encode()
        self.in_json[_escaped(stand_in)] = _escaped(text)
        return stand_in


def _escaped(text: str) -> bytes:
    return orjson.dumps(text)[1:-1]


def _joined(matches: Iterable[SecretMatch]) -> Iterator[tuple[int, int, bool]]:
    """Yields the extents of the matches in order, with those that overlap joined into one."""
    joined = None
    for start, end, _, in_base64 in sorted(matches, key=lambda match: match.start):
        if joined and start < joined[1]:
            joined = joined[0], max(end, joined[1]), joined[2] and in_base64
            continue
        if joined:
            yield joined
        joined = start, end, in_base64
    if joined:
        yield joined
