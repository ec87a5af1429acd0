"""Finds the login for a package registry in the user's own settings of npm, pip and uv."""

import base64
import netrc
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from ..policy.hosts import split_destination
from ..policy.rules import RuleTarget
from ..record.redaction.secret_forms import encode
from ..record.redaction.value_looks import Look, is_random, look_of
from ..util.errors import CrenelError

_NPM_SETTING = re.compile(
    r"^\s*//([^/\s]+)\S*?:(_authToken|_auth|_password|username)\s*=\s*[\"']?(.*?)[\"']?\s*$",
    re.MULTILINE,
)
_URL_WITH_LOGIN = re.compile(r"https://([^\s/:\"']*)(?::([^\s/\"']*))?@([^\s/\"'@]+)")
_PYTHON_VARIABLES = ("PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "UV_DEFAULT_INDEX", "UV_INDEX")
_PYTHON_FILES = (
    *("$PIP_CONFIG_FILE", "$XDG_CONFIG_HOME/pip/pip.conf", "~/.config/pip/pip.conf"),
    *("~/Library/Application Support/pip/pip.conf", "~/.pip/pip.conf"),
    *("$UV_CONFIG_FILE", "$XDG_CONFIG_HOME/uv/uv.toml", "~/.config/uv/uv.toml"),
)


class PackageLogin(NamedTuple):
    user: str
    """Empty for a token."""
    secret: str
    place: str
    """The file or variable that holds it."""


def login_for(target: RuleTarget) -> PackageLogin | None:
    """Returns the first login for a host and port."""
    logins = (login for find in (_of_npm, _in_urls, _in_netrc) for login in find(target))
    return next((_secret_last(login) for login in logins if login.secret), None)


def _secret_last(login: PackageLogin) -> PackageLogin:
    """Takes the user for the secret in `TOKEN:x-oauth-basic`, since a sandbox is told the user."""
    is_token = is_random(encode(login.user)) and look_of(encode(login.secret), True) < Look.MIXED
    return login._replace(user="", secret=login.user) if is_token else login


def _of_npm(target: RuleTarget) -> Iterator[PackageLogin]:
    file = os.environ.get("NPM_CONFIG_USERCONFIG") or "~/.npmrc"
    found = {
        key: re.sub(r"\$\{(\w+)\??\}", lambda name: os.environ.get(name[1], ""), value)
        for authority, key, value in _NPM_SETTING.findall(_text(file))
        if _names(authority, target)
    }
    yield PackageLogin("", found.get("_authToken", ""), file)
    with suppress(ValueError):
        user, _, password = base64.b64decode(found.get("_auth", "")).decode().partition(":")
        yield PackageLogin(user, password, file)
        password = base64.b64decode(found.get("_password", "")).decode()
        yield PackageLogin(found.get("username", ""), password, file)


def _in_urls(target: RuleTarget) -> Iterator[PackageLogin]:
    texts = {f"${name}": os.environ.get(name, "") for name in _PYTHON_VARIABLES}
    texts |= {file: _text(file) for file in map(os.path.expandvars, _PYTHON_FILES)}
    for place, text in texts.items():
        for user, password, authority in _URL_WITH_LOGIN.findall(text):
            if _names(authority, target):  # A token may stand in the user's place.
                yield PackageLogin(unquote(password and user), unquote(password or user), place)


def _in_netrc(target: RuleTarget) -> Iterator[PackageLogin]:
    file = os.environ.get("NETRC") or "~/.netrc"
    with suppress(OSError, ValueError, KeyError, netrc.NetrcParseError):
        user, _, password = netrc.netrc(os.path.expanduser(file)).hosts[target.host]
        yield PackageLogin(user, password or "", file)


def _names(authority: str, target: RuleTarget) -> bool:
    with suppress(CrenelError):
        host, port = split_destination(authority)
        return (host, port or 443) == (target.host, target.port)
    return False


def _text(file: str) -> str:
    path = Path(file).expanduser()
    with suppress(OSError):
        if path.is_absolute() and path.is_file():
            return path.read_text(errors="replace")
    return ""
