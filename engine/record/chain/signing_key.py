"""Loads or creates the Ed25519 key that signs the user's runs."""

import os
from contextlib import suppress
from pathlib import Path

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from ...util import paths
from ...util.errors import CrenelError, error_context

KEY_VARIABLE = "CRENEL_SIGNING_KEY"


def default_key_file() -> Path:
    return paths.config_dir() / "keys" / "signing.pem"


def signing_key(path: Path | None = None) -> Ed25519PrivateKey:
    """Returns the environment's key, else that at `path`, else the user's, made on first use."""
    if pem := os.environ.get(KEY_VARIABLE):
        return _parse(os.fsencode(pem), f"${KEY_VARIABLE}")
    if path is None:
        path = default_key_file()
        if not path.exists():
            _create(path)
    return read_key(path)


def read_key(path: Path) -> Ed25519PrivateKey:
    with error_context(f"cannot read the signing key {path}", OSError):
        return _parse(path.read_bytes(), str(path))


def _parse(pem: bytes, origin: str) -> Ed25519PrivateKey:
    from cryptography.hazmat.primitives import serialization

    with suppress(ValueError, TypeError, UnsupportedAlgorithm):
        key = serialization.load_pem_private_key(pem, password=None)
        if isinstance(key, Ed25519PrivateKey):
            return key
    raise CrenelError(
        f"{origin} does not hold an Ed25519 private key as unencrypted PEM. "
        "Make one with `openssl genpkey -algorithm ed25519`"
    )


def _create(path: Path) -> None:
    """Writes a new key. A link never replaces a file, so racing first runs all read one key."""
    from cryptography.hazmat.primitives import serialization

    pem = Ed25519PrivateKey.generate().private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    draft = path.with_name(f".{os.urandom(8).hex()}")
    try:
        paths.write_private(draft, pem)
        with draft.open("rb") as file:
            os.fsync(file.fileno())
            paths.flush_drive(file.fileno())
        with suppress(FileExistsError):
            os.link(draft, path)
    finally:
        draft.unlink(missing_ok=True)
