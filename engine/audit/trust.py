"""Decides whose signatures are trusted. A key inside a record proves nothing by itself."""

import os
import re
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from cryptography.hazmat.primitives.serialization import load_pem_public_key

from ..config.user import user_config
from ..record.chain import signing_key
from ..util import paths
from ..util.errors import CrenelError

_KEY = re.compile("ed25519:([0-9a-f]{64})")
_FINGERPRINT = re.compile("sha256:([0-9a-f]{64})")
# Far more than any form of a public key takes.
_FILE_LIMIT = 4096


def fingerprint(public_key: bytes) -> str:
    return f"sha256:{sha256(public_key).hexdigest()}"


def own_public_key() -> bytes:
    """Returns the public half of the key that would sign a run started now."""
    return signing_key.signing_key(user_config().signing_key).public_key().public_bytes_raw()


def identify(given: str) -> str:
    """Returns the fingerprint for `given`: a fingerprint, a public key, or a file with one."""
    if found := _parse(given):
        return found
    if "PRIVATE KEY" not in given and os.path.exists(path := os.path.expanduser(given)):
        with open(path, errors="replace") as file:
            if found := _parse(file.read(_FILE_LIMIT)):
                return found
    shown = "a private key" if "PRIVATE KEY" in given else repr(given[:200])
    raise CrenelError(
        f"{shown} is not a public key, a fingerprint, or a file that holds one. "
        "The signer gets them with `crenel audit key`"
    )


def trusted() -> dict[str, str]:
    """Returns each trusted fingerprint, with the reason. Makes no key and no folder."""
    config = user_config()
    found = {
        f"sha256:{path.name}": "added with `audit trust`" for path in _marker_folder().glob("[!.]*")
    }
    found |= {identify(key): "trusted_keys in config.yaml" for key in config.trusted_keys}
    own = [signing_key.signing_key()] if os.environ.get(signing_key.KEY_VARIABLE) else []
    files = (config.signing_key, signing_key.default_key_file())
    own += [signing_key.read_key(path) for path in files if path and path.exists()]
    return found | {fingerprint(key.public_key().public_bytes_raw()): "your own" for key in own}


def add(signer: str) -> None:
    paths.write_private(_marker(signer), b"")


def remove(signer: str) -> None:
    _marker(signer).unlink(missing_ok=True)


def _marker_folder() -> Path:
    return signing_key.default_key_file().with_name("trusted")


def _marker(signer: str) -> Path:
    return _marker_folder() / signer.removeprefix("sha256:")


def _parse(text: str) -> str | None:
    word = text.strip().lower()
    if _FINGERPRINT.fullmatch(word):
        return word
    if match := _KEY.fullmatch(word):
        return fingerprint(bytes.fromhex(match[1]))
    with suppress(ValueError, UnsupportedAlgorithm):
        if isinstance(key := load_pem_public_key(text.encode()), Ed25519PublicKey):
            return fingerprint(key.public_bytes_raw())
    return None
