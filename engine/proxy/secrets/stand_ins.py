"""Replaces the secrets in a model's request with stand-ins, and remembers what each stands for."""

import hashlib
import hmac
import re
import string
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress

import orjson

from ...llm.messages import STAND_IN_PREFIX
from ...model.secret_name import SecretName, shown_name
from ...record.redaction.known_secrets import KnownSecrets, SecretMatch
from .model_requests import in_arguments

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
        self._given: dict[str, str] = {}

    def recall(self, known: KnownSecrets, secrets: Collection[SecretName]) -> None:
        """Gives these secrets their stand-ins in advance, since a model already has them."""
        for value, name in known.names.items():
            if name and shown_name(name) in secrets:
                with suppress(ValueError):
                    for line in filter(None, value.split("\n")):
                        self._for(line, in_base64=False)

    def replace(self, document: bytes, matches: Sequence[SecretMatch]) -> bytes:
        """Replaces matches in the strings of a JSON document. Raises ValueError if it cannot."""
        parts: list[bytes] = []
        done, nested = 0, {match.start for match in in_arguments(document, matches)}
        for start, end, in_base64 in _joined(matches):
            text, is_nested = _unescaped(document[start:end]), False
            if start in nested:
                with suppress(ValueError):
                    text, is_nested = _unescaped(text.encode()), True
            # Each line has its own, since the model may indent the lines or put them in a patch.
            lines = [text] if in_base64 else text.split("\n")
            written = _escaped("\n".join(line and self._for(line, in_base64) for line in lines))
            parts += document[done:start], _escaped(written.decode()) if is_nested else written
            done = end
        return b"".join([*parts, document[done:]])

    def _for(self, text: str, in_base64: bool) -> str:
        if text in self._given:
            return self._given[text]
        digest = hmac.digest(self._key, b"stand-in for " + text.encode(), "sha256")
        stand_in = STAND_IN_PREFIX + digest.hex()[:12]
        if in_base64:  # What holds it, an image say, must still decode.
            noise = iter(hashlib.shake_256(digest).digest(len(text)))
            stand_in = _DIGIT.sub(lambda _: _DIGITS[next(noise) % len(_DIGITS)], text)
        if len(self._given) >= LIMIT:
            raise ValueError
        self._given[text] = stand_in
        self.in_text[stand_in.encode()] = text.encode()
        self.in_json[_escaped(stand_in)] = _escaped(text)
        return stand_in


def _escaped(text: str) -> bytes:
    return orjson.dumps(text)[1:-1]


def _unescaped(written: bytes) -> str:
    return orjson.loads(b'"%b"' % written)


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
