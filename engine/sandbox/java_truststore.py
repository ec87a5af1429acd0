"""Builds Java's store of root certificates. No variable names one without Java printing it."""

import binascii
import glob
import hashlib
import os
import struct
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from ..config.settings import SandboxSettings
from ..model.mount import Mount
from ..model.trusted_exec import TrustedExecutables
from .backends.base import Backend

# What packaged JDKs link to: on Debian, Alpine and Arch, and on Fedora.
_SYSTEM_STORES = (Path("/etc/ssl/certs/java/cacerts"), Path("/etc/pki/java/cacerts"))
_OWN_STORE = "lib/security/cacerts"
# A folder with more entries is no collection of JDKs, and may be a data set of any size.
_ENTRY_LIMIT = 200
# Where JDKs lie in the system, a prefix's libraries, a version manager, Homebrew and Nix.
_HOMES_IN = {
    "usr": ("lib/jvm/*", "lib64/jvm/*", "java/*", "local/*"),
    "lib": ("jvm", "jvm/*"),
    "installs": ("java/*",),
    "Cellar": ("*jdk*/*/libexec",),
    "store": ("*jdk*", "*jdk*/lib/openjdk"),
}

# The JKS format, which every JDK reads: its header, an entry's tag, and what its digest starts on.
_MAGIC, _VERSION, _TRUSTED_CERTIFICATE = 0xFEEDFEED, 2, 2
_DIGEST_PREFIX = "changeit".encode("utf-16-be") + b"Mighty Aphrodite"


def store_places(backend: Backend, settings: SandboxSettings) -> list[Path]:
    """Returns the paths at which the JDKs in the sandbox look for their store.

    One in a folder that a sandbox can write is left out, since that could redirect the mount.
    """
    trusted = TrustedExecutables(settings.writable)
    mounts = {mount.target: mount for mount in (*backend.mounts, *settings.mounts)}
    places = {
        mount.target / store.relative_to(mount.source)
        for mount in mounts.values()
        for store in _own_stores(mount)
        if os.path.isfile(store)
        and store.resolve() == store
        and not trusted.traverses_writable(store)
    }
    home = Path(backend.environment.get("JAVA_HOME", ""))
    if backend.image and home.is_absolute():
        places.add(home / _OWN_STORE)
    return [*_SYSTEM_STORES, *sorted(places)]


def _own_stores(mount: Mount) -> Iterator[Path]:
    """Yields the stores of a mount's JDKs that bring their own, as an unpacked archive does."""
    name, source = mount.target.name, mount.source
    if name in ("bin", "shims", "include", "share") or str(mount.target).startswith("/etc/"):
        return
    if name == "lib":
        yield source / _OWN_STORE.removeprefix("lib/")
    homes = [at for where in _HOMES_IN.get(name, ()) for at in glob.glob(where, root_dir=source)]
    if name not in _HOMES_IN:  # It may be a JDK, or hold several, or be a conda environment.
        with suppress(OSError), os.scandir(source) as entries:
            homes += (".", "lib/jvm", *(entry.name for entry in islice(entries, _ENTRY_LIMIT)))
    stores = (f"{source}/{home}/{inner}{_OWN_STORE}" for home in homes for inner in ("", "jre/"))
    yield from map(Path, filter(os.path.exists, stores))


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
