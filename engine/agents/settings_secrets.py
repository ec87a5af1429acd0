"""Takes the secrets out of an agent's parsed settings, for `--bring`.

It is stricter than the record's redaction, since leaving out too much is the safe mistake here.
"""

import re
from collections.abc import Iterator
from typing import Any, cast

from ..record.redaction.redactor import REDACTED, Redactor
from ..record.redaction.value_looks import is_random
from .registry import AGENTS

# Left out of any agent's settings, at any depth, whatever their values look like.
_SECRET_KEYS = {"env", "headers", "http_headers", "query_params", "auth", "bearer_token"}.union(
    *(agent.secret_keys for agent in AGENTS.values())
)
# The keys that say how a server is reached or started, where a secret may have no telling name.
_ADDRESS_KEY = re.compile(r"(?:url|uri|endpoint|api[_-]base|^args|^command)$", re.IGNORECASE)
# A value that only names a variable holds no secret, and may lead to a grant's placeholder.
_REFERENCE = re.compile(r"(Bearer )?(\$[A-Z_]+|\$\{\w+\}|\{env:\w+\})")
# A word that may be a token. The first choice passes over an image's digest and a pinned commit.
_WORD = re.compile(r"(?:@sha256:|[@#])[\da-f]{40,64}\b|(?<![\w+%-])([\w+%-]{16,})", re.ASCII)
_UUID = re.compile(r"[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}", re.IGNORECASE)
_BOTH_CASES_AND_DIGITS = re.compile(r"(?=.*[a-z])(?=.*[A-Z]).*\d")
_SEPARATOR = re.compile("[_-]")


class SecretFilter:
    def __init__(self, redactor: Redactor, omitted: list[str]) -> None:
        """What is left out is named in `omitted`."""
        self._redactor, self._omitted = redactor, omitted

    def clean(self, value: Any, key: str = "") -> Any:
        """Removes secrets from a table or list. A list may be a command, so keeps its length."""
        if isinstance(value, dict):
            return dict(self._members(cast(dict[str, Any], value)))
        return [
            self.clean(item, key) if isinstance(item, dict | list) else self._plain(key, item, seen)
            for item, seen in zip(value, self._redactor.value(value), strict=True)
        ]

    def _members(self, table: dict[str, Any]) -> Iterator[tuple[str, Any]]:
        for key, value in table.items():
            if key != self._redactor.text(key):
                self._omitted.append(self._redactor.text(key))
            elif key in _SECRET_KEYS:
                if (kept := self._references(value)) != value:
                    self._omitted.append(key)
                if kept:
                    yield key, kept
            elif isinstance(value, dict | list):
                yield key, self.clean(value, key)
            elif (redacted := self._redactor.value({key: value})[key]) == REDACTED:
                self._omitted.append(key)
            else:  # A hook without its command would be no valid setting.
                yield key, self._plain(key, value, redacted)

    def _plain(self, key: str, value: object, redacted: Any) -> Any:
        if isinstance(value, str) and _ADDRESS_KEY.search(key):
            redacted = _WORD.sub(lambda word: REDACTED if _is_token(word[1]) else word[0], redacted)
        if redacted != value:
            self._omitted.append(f"a secret in {key or 'a list'}")
        return redacted

    def _references(self, value: Any) -> Any:
        """Returns the part of a secret setting that only names variables, if there is one."""
        if isinstance(value, dict):
            entries = cast(dict[str, Any], value).items()
            kept = {k: v for k, v in entries if isinstance(v, str) and self._references(v)}
            return {key: text for key, text in kept.items() if key == self._redactor.text(key)}
        is_reference = isinstance(value, str) and _REFERENCE.fullmatch(value)
        return value if is_reference and value == self._redactor.text(value) else None


def _is_token(word: str | None) -> bool:
    """Judges a word in one case by its parts, since many a name joins short words and numbers."""
    if not word:
        return False
    parts = [word] if _BOTH_CASES_AND_DIGITS.match(word) else []
    parts += _SEPARATOR.split(word)
    return bool(_UUID.search(word)) or any(is_random(part.encode()) for part in parts)
