"""Builds the NSS database that holds the run's CA. `guest/nss_modules.py` points Chromium to it."""

import binascii
import hashlib
import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing

from ..guest import nss_modules
from .home import SandboxHome

# PKCS #11 attributes, with NSS's own from 0xCE53. Each is a column, named by its number.
_CLASS, _TOKEN, _PRIVATE, _LABEL, _VALUE = 0x0, 0x1, 0x2, 0x3, 0x11
_CERTIFICATE_TYPE, _ISSUER, _SERIAL, _SUBJECT, _ID = 0x80, 0x81, 0x82, 0x101, 0x102
_SERVER_AUTH, _CLIENT_AUTH, _CODE_SIGNING, _EMAIL = range(0xCE536358, 0xCE53635C)
_STEP_UP, _SHA1 = 0xCE536360, 0xCE5363B4
# Their values.
_CERTIFICATE, _TRUST, _X509 = 1, 0xCE534353, 0
_TRUSTED_CA, _NOT_TRUSTED_BY_ITSELF = 0xCE534352, 0xCE534353


def register(home: SandboxHome) -> None:
    """Names the database in the sandbox's home, for those users of NSS that init does not spot."""
    folder = os.path.relpath(nss_modules.folder_in(str(home.folder)), home.folder)
    home.add_setting(f"{folder}/pkcs11.txt", nss_modules.MODULE)


def database(authority: bytes) -> bytes:
    """Returns a `cert9.db` that trusts one self-signed PEM certificate to vouch for servers."""
    der = binascii.a2b_base64(authority.split(b"-----")[2])
    _, serial, _, name, *_ = _members(next(_members(der)))
    both = {_TOKEN: b"\1", _PRIVATE: b"\0", _LABEL: b"run", _ISSUER: name, _SERIAL: serial}
    digest = hashlib.sha1(der, usedforsecurity=False).digest()
    certificate = {_CLASS: _CERTIFICATE, _CERTIFICATE_TYPE: _X509, _VALUE: der}
    certificate |= {_SUBJECT: name, _ID: digest}
    trust = {_CLASS: _TRUST, _SHA1: digest, _STEP_UP: b"\0", _SERVER_AUTH: _TRUSTED_CA}
    trust |= dict.fromkeys((_CLIENT_AUTH, _CODE_SIGNING, _EMAIL), _NOT_TRUSTED_BY_ITSELF)
    columns = [*(both | certificate | trust)]
    with closing(sqlite3.connect(":memory:", autocommit=True)) as store:
        names = ", ".join(f"a{column:x}" for column in columns)
        store.execute(f"CREATE TABLE nssPublic (id, {names})")
        for number, row in enumerate((both | certificate, both | trust), 1):
            values = [row.get(column) for column in columns]
            values = [value.to_bytes(4) if isinstance(value, int) else value for value in values]
            store.execute(
                f"INSERT INTO nssPublic VALUES (?{', ?' * len(values)})", [number, *values]
            )
        return store.serialize()


def _members(sequence: bytes) -> Iterator[bytes]:
    """Yields the elements of a DER sequence, each with its tag and length."""
    rest = sequence[_sizes(sequence)[0] :]
    while rest:
        end = sum(_sizes(rest))
        yield rest[:end]
        rest = rest[end:]


def _sizes(element: bytes) -> tuple[int, int]:
    """Returns the sizes of a DER element's header and of its content."""
    if element[1] < 0x80:
        return 2, element[1]
    header = 2 + element[1] - 0x80
    return header, int.from_bytes(element[2:header])
