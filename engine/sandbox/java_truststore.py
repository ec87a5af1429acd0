"""Builds Java's store of root certificates. No variable names one without Java printing it."""

import binascii
import glob
import hashlib
import os
import struct
from collections.abc import Iterator
from pathlib import Path

from .backends.base import Backend

# What packaged JDKs link to: on Debian, Alpine and Arch, and on Fedora.
_SYSTEM_STORES = (Path("/etc/ssl/certs/java/cacerts"), Path("/etc/pki/java/cacerts"))
_OWN_STORE = "lib/security/cacerts"

# The JKS format, which every JDK reads: its header, an entry's tag, and what its digest starts on.
_MAGIC, _VERSION, _TRUSTED_CERTIFICATE = 0xFEEDFEED, 2, 2
_DIGEST_PREFIX = "changeit".encode("utf-16-be") + b"Mighty Aphrodite"


def store_places(backend: Backend) -> list[Path]:
    """Returns the paths at which the JDKs in the sandbox look for their store."""
    if not backend.image:
        return [*_SYSTEM_STORES, *_own_stores(backend)]
    home = Path(backend.environment.get("JAVA_HOME", ""))
    return [*_SYSTEM_STORES, *([home / _OWN_STORE] if home.is_absolute() else [])]


def _own_stores(backend: Backend) -> Iterator[Path]:
    """Yields the stores of the host's JDKs that bring their own, as an unpacked archive does."""
    for found in map(Path, glob.glob(f"/usr/lib/jvm/*/{_OWN_STORE}")):
        if found.resolve() == found:
            yield found
    for mount in backend.mounts:
        store = mount.target.parent / _OWN_STORE
        if mount.target.name == "lib" and os.path.isfile(store) and not store.is_symlink():
            yield store


def key_store(bundle: bytes) -> bytes:
    """Converts a PEM bundle to a JKS store, under the password that a JDK's own store has."""
    blocks = bundle.split(b"-----BEGIN CERTIFICATE-----")[1:]
    parts = [struct.pack(">III", _MAGIC, _VERSION, len(blocks))]
    for number, block in enumerate(blocks):
        certificate = binascii.a2b_base64(block.partition(b"-")[0])
        parts += [_TRUSTED_CERTIFICATE.to_bytes(4), _sized(b"root-%d" % number, 2), bytes(8)]
        parts += [_sized(b"X.509", 2), _sized(certificate, 4)]
    body = b"".join(parts)
    return body + hashlib.sha1(_DIGEST_PREFIX + body, usedforsecurity=False).digest()


def _sized(data: bytes, width: int) -> bytes:
    return len(data).to_bytes(width) + data
