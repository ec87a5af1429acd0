"""Puts a secret where its placeholder stands in one header's value."""

import base64
import re
from contextlib import suppress

_SCHEME = re.compile(rb"(?:[A-Za-z][\w-]* +)?")


def swapped(value: bytes, placeholder: bytes, secret: bytes) -> bytes | None:
    """Returns `value` with the secret put in, or None unless the placeholder is the whole value,
    all that follows a scheme such as `Bearer`, or the user or password of `Basic`."""
    if value.endswith(placeholder) and _SCHEME.fullmatch(scheme := value[: -len(placeholder)]):
        return scheme + secret
    login = basic_login(value).split(b":", 1)
    if len(login) == 2 and placeholder in login:
        login[login.index(placeholder)] = secret
        return b"Basic " + base64.b64encode(b":".join(login))
    return None


def basic_login(value: bytes) -> bytes:
    """Decodes a `Basic` value (RFC 7617) to `user:password`. Any other value gives empty bytes."""
    if value[:6].lower() == b"basic ":
        with suppress(ValueError):
            return base64.b64decode(value[6:].strip(), validate=True)
    return b""
