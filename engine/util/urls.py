"""Checks and redacts services' URLs. One may hold a password, so no error repeats its input."""

import re
from urllib.parse import unquote

from .errors import CrenelError
from .patterns import lazy_pattern

FROM_ENVIRONMENT = "on"
"""Stands for a collector's URL when the `OTEL_EXPORTER_OTLP_*` variables are to give it."""

# With a bare @, /, ? or # in a password, a client takes part of it for the host and prints that.
_URL = lazy_pattern(
    r"(?P<scheme>[a-z]+)://(?:[^@/?#:\s]*(?::[^@/?#\s]*)?@)?"
    r"(?P<place>(?P<hosts>[^@/?#\s]*)[^@?#\s]*)(?:\?(?P<query>[^@#\s]*))?"
)
_HOST = r"(?:\[[^\]]+\]|[^:,\[\]]*)(?::[0-9]{1,5})?"
_ESCAPE = "Write @, /, ?, # and spaces in a password as %40, %2F, %3F, %23 and %20"


def postgres_url(text: str) -> str:
    if not _parse(text, "postgresql", "postgres"):
        raise CrenelError(f"give a URL like postgresql://USER:PASSWORD@HOST/DATABASE. {_ESCAPE}")
    return text


def otlp_setting(text: str) -> str | None:
    """Checks a collector's URL, or returns None for a word that switches the export off."""
    return None if text.lower() in ("off", "false", "no") else otlp_url(text)


def otlp_url(text: str) -> str:
    if text.lower() in (FROM_ENVIRONMENT, "true", "yes"):
        return FROM_ENVIRONMENT
    url = _parse(text, "http", "https")
    if not url or not url["hosts"] or url["query"] is not None:
        raise CrenelError(f"give a collector's URL like http://HOST:4318, with no query. {_ESCAPE}")
    return text


def shown(text: str) -> str:
    """Returns the URL without its login and its query."""
    url = _URL.fullmatch(text)
    return f"{url['scheme']}://{url['place']}" if url else text.rpartition("@")[2]


def passwords(text: str) -> list[str]:
    """Returns the passwords in a URL, both as written and percent-decoded."""
    found = re.findall(r"://[^@/:]*:(.+)@", text) + re.findall(r"password=([^&]+)", text)
    return [*found, *map(unquote, found)]


def without(secrets: list[str], message: str) -> str:
    for secret in sorted(filter(None, secrets), key=len, reverse=True):
        message = message.replace(secret, "[REDACTED]")
    return message


def _parse(text: str, *schemes: str) -> re.Match[str] | None:
    url = _URL.fullmatch(text) if text.isprintable() else None
    if url and url["scheme"] in schemes and re.fullmatch(f"{_HOST}(?:,{_HOST})*", url["hosts"]):
        return url
    return None
