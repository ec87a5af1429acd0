"""Keeps secrets out of the files that `crenel init` writes.

A secret, or a variable that has no value, is replaced by a mark as it is read. Text that still
has a mark in the end is left out.
"""

import re
from typing import NamedTuple

from ..record.redaction.secret_values import looks_random, secrets_in

# A zone starts with no data, so any password will do. This one meets the usual complexity rules.
ZONE_PASSWORD = "Dev-Password-1"

_MARK = re.compile("\0([0-9]+)\0")
_PASSWORD_NAME = re.compile(r"(?i)pass(?:word|wd)?(?![a-z])|(?<=_)pwd?$")
_SECRET_NAME = re.compile(
    r"(?i)pass|pwd?$|secret|token|key|cred|auth|salt|pepper|private|cert|hook|dsn|licen[cs]e"
    r"|cookie|session|signing|seed|mnemonic|(?<![a-z])(?:pat|pin|sk|jwt)(?![a-z])"
)
_ABOUT_A_SECRET = re.compile(r"(?i)_(?:file|method|plugin|host|port)$|allow_empty|random_root")
_URL_PASSWORD = re.compile(r"(://[^\s/:@]*+:)([^\s/]+)(?=@)")
_SWITCH = re.compile(r"(?i)|true|false|yes|no|on|off|none|null|[01]")
_PLAIN = re.compile(r"[\w .,:/@+\0-]{0,200}(?:\?sslmode=\w+|\?schema=\w+)?")


class _Withheld(NamedTuple):
    name: str
    value: str | None
    """None if the variable is not set."""


class WithheldValues:
    def __init__(self) -> None:
        self._values: list[_Withheld] = []
        self._numbers: dict[_Withheld, int] = {}
        self._replacements: dict[str, str] = {}

    def mark(self, name: str, value: str | None = None) -> str:
        number = self._numbers.setdefault(found := _Withheld(name, value), len(self._values))
        if number == len(self._values):
            self._values.append(found)
        return f"\0{number}\0"

    def private(self, name: str, value: str) -> str:
        """Conceals a value from a file of the user's own, such as `.env`, unless it is plain."""
        if _SWITCH.fullmatch(value) or _MARK.fullmatch(value):
            return value
        rest = _URL_PASSWORD.sub(lambda url: url[1] + self.private("password", url[2]), value)
        is_plain = _PLAIN.fullmatch(rest) and not looks_random(rest)
        if is_plain and not is_secret_name(name) and not secrets_in(name, _MARK.sub("", rest)):
            return rest
        return self.mark(name, value)

    def shared(self, name: str, value: str) -> str:
        """Conceals real secrets in a value from a project's file. A simple password is none."""
        for secret in secrets_in(name, _MARK.sub("${A}", value)):
            is_password = is_password_name(name) or f":{secret}@" in value
            if looks_random(secret) or not is_password:
                mark = self.mark(name, secret)
                value = value.replace(secret, mark) if secret in value else mark
        return value

    def give_password(self, name: str, text: str) -> bool:
        """Gives a zone its password. Says whether `ZONE_PASSWORD` replaces a withheld one."""
        is_password = is_password_name(name)
        marked = [each for each in self._in(text) if is_password or is_password_name(each.name)]
        for each in marked:
            self._replacements.setdefault(_identity(each), ZONE_PASSWORD)
        if is_password and not marked:
            self._replacements.setdefault(text, text)  # The project's own file has it.
        return bool(marked)

    def replaced_names(self) -> list[str]:
        """Returns the variables in whose place the zones have `ZONE_PASSWORD`."""
        return [
            each.name
            for each in self._values
            if self._replacements.get(_identity(each)) == ZONE_PASSWORD
            and each.name.isupper()
            and is_password_name(each.name)
        ]

    def filled(self, text: str) -> str:
        """Returns the text with the zones' passwords in it. Other marks stay."""
        return _MARK.sub(
            lambda mark: self._replacements.get(_identity(self._values[int(mark[1])]), mark[0]),
            text,
        )

    def is_unset(self, name: str, text: str) -> bool:
        """Says whether the text is just that variable, to which no file gives a value."""
        return bool(_MARK.fullmatch(text)) and self._in(text) == [(name, None)]

    def reason(self, text: str) -> str | None:
        """Says why a text cannot be written, if it cannot."""
        for name, value in self._in(text):
            if value is not None or is_secret_name(name):
                return "it may hold a secret"
            return f"no file gives {name} a value"
        return None

    def shown(self, text: str) -> str:
        return _MARK.sub(lambda mark: f"${{{self._values[int(mark[1])].name}}}", text)

    def _in(self, text: str) -> list[_Withheld]:
        return [self._values[int(number)] for number in _MARK.findall(text)]


def is_password_name(name: str) -> bool:
    return bool(_PASSWORD_NAME.search(name)) and not _ABOUT_A_SECRET.search(name)


def is_secret_name(name: str) -> bool:
    return bool(_SECRET_NAME.search(name)) and not _ABOUT_A_SECRET.search(name)


def _identity(withheld: _Withheld) -> str:
    """Returns what one password has in common wherever it stands, under whatever name."""
    return withheld.value or f"\0{withheld.name}"
