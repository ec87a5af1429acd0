"""Stores grants: one private JSON file each, with the secret in the keyring or in that file."""

import json
import os
import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NotRequired, TypedDict

from ..util import paths
from ..util.errors import CrenelError, error_context
from . import system_keyring
from .grant import (
    MARK,
    AwsProfile,
    Grant,
    SecretCommand,
    checked_header,
    checked_host,
    checked_parameter,
    checked_region,
    checked_secret,
    checked_user,
    checked_variable,
    command_to_grant,
)

# Later releases add fields, and read every earlier format.
FORMAT = 2


class _StoredGrant(TypedDict):
    format: int
    hosts: list[str]
    variables: list[str]
    header: str
    placeholder: str
    granted_at: str
    account: NotRequired[str]
    """The keyring's entry. A grant has one of this, `secret`, `command` and `aws_profile`."""
    secret: NotRequired[str]
    command: NotRequired[list[str]]
    refresh: NotRequired[float | None]
    aws_profile: NotRequired[str]
    aws_region: NotRequired[str]
    aws_anywhere: NotRequired[bool]
    query: NotRequired[str]
    user: NotRequired[str]
    for_packages: NotRequired[bool]


def file_of(name: str) -> Path:
    return paths.config_dir() / "grants" / f"{name}.json"


def ssh_file() -> Path:
    """Returns the file of the ssh grant, which has a format of its own."""
    return file_of("_ssh")


def is_ssh(name: str) -> bool:
    """Tells whether a name means the ssh grant. The first release let a token have that name."""
    return name == "ssh" and not file_of(name).exists()


def names() -> list[str]:
    return sorted(file.stem for file in file_of("any").parent.glob("[a-z]*.json"))


def load(name: str) -> Grant:
    return _read(name)[0]


def unlock(name: str, *, attended: bool) -> tuple[Grant, str]:
    """Returns the grant as it is stored now, and its secret."""
    grant, secret = _read(name)
    try:
        if grant.account:
            secret = system_keyring.ask("get", grant.account, attended=attended)
        if secret is None:
            raise CrenelError("its secret is gone")
        return grant, checked_secret(secret)
    except CrenelError as error:
        raise CrenelError(
            f"the grant {name} cannot be opened: {error}\n"
            f"Start or unlock the keyring, or store it in a file: crenel grant {name} --no-keyring"
        ) from None


def save(grant: Grant, secret: str, *, use_keyring: bool, attended: bool) -> Grant:
    """Replaces any grant of that name in one step. Returns it with the place of its secret."""
    use_keyring = use_keyring and not grant.source
    account = _put_in_keyring(grant.name, secret, attended) if use_keyring else None
    document: _StoredGrant = {
        "format": FORMAT,
        "hosts": list(map(str, grant.hosts)),
        "variables": list(grant.variables),
        "header": grant.header,
        "placeholder": grant.placeholder,
        "granted_at": grant.granted_at,
        "query": grant.query,
        "user": grant.user,
        "for_packages": grant.for_packages,
    }
    if isinstance(source := grant.source, SecretCommand):
        document["command"], document["refresh"] = [*source.words], source.refresh
    elif source:
        document["aws_profile"], document["aws_region"], document["aws_anywhere"] = source
    elif account:
        document["account"] = account
    else:
        document["secret"] = secret
    paths.write_private(file_of(grant.name), json.dumps(document, indent=2).encode() + b"\n")
    return replace(grant, account=account)


def find(name: str) -> Grant | None:
    """Returns the grant, or None if it is missing or damaged."""
    with suppress(CrenelError):
        return load(name)
    return None


def forget_secret(grant: Grant | None, *, attended: bool) -> None:
    """Removes the keyring's entry for a grant whose file is gone or replaced."""
    if not (grant and grant.account):
        return
    with error_context(f"the old secret is still in the keyring, as {grant.account}"):
        system_keyring.ask("delete", grant.account, attended=attended)


def _put_in_keyring(name: str, secret: str, attended: bool) -> str | None:
    """Stores a secret and returns its account: a new one, so no homes or versions share it."""
    account = f"{name}/{os.urandom(6).hex()}"
    try:
        kept = system_keyring.ask("set", account, secret, attended=attended)
    except system_keyring.NoKeyring:
        return None
    except CrenelError as error:
        raise CrenelError(
            f"{error}. Open it on the desktop, or add --no-keyring to use a file"
        ) from None
    return account if kept == secret else None  # A keyring that is switched off keeps nothing.


def _read(name: str) -> tuple[Grant, str | None]:
    file = file_of(name)
    try:
        document: _StoredGrant = json.loads(file.read_bytes())
        if document["format"] <= FORMAT:
            secret = document.get("secret")
            return _grant(name, document), secret and str(secret)
    except FileNotFoundError:
        raise CrenelError(f"{name} is not granted. Run: {command_to_grant(name)}") from None
    except (ValueError, KeyError, TypeError, CrenelError):
        raise CrenelError(f"{file} is damaged. Run: {command_to_grant(name)}") from None
    raise CrenelError(f"a later release wrote {file}. Upgrade, or run: {command_to_grant(name)}")


def _grant(name: str, document: _StoredGrant) -> Grant:
    if not re.fullmatch(rf"[\w-]*{MARK}\w+", document["placeholder"], re.ASCII):
        raise ValueError
    return Grant(
        name,
        tuple(map(checked_host, document["hosts"])),
        tuple(map(checked_variable, document["variables"])),
        checked_header(document["header"]),
        document["placeholder"],
        str(document["granted_at"]),
        document.get("account"),
        _source(document),
        checked_parameter(document.get("query", "")),
        checked_user(document.get("user", "")),
        bool(document.get("for_packages")),
    )


def _source(document: _StoredGrant) -> SecretCommand | AwsProfile | None:
    if words := document.get("command"):
        return SecretCommand(tuple(map(str, words)), float(document.get("refresh") or 0) or None)
    if "aws_profile" in document:
        region = checked_region(document.get("aws_region", ""))
        return AwsProfile(str(document["aws_profile"]), region, bool(document.get("aws_anywhere")))
    return None
