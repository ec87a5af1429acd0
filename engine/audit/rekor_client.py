"""Talks to Rekor through Sigstore's library. Importing this needs the `rekor` extra.

The library's public API signs only with Fulcio's certificates, so its inner parts are used.
"""

# pyright: reportPrivateUsage=false

from base64 import b64encode
from hashlib import sha256
from pathlib import Path
from typing import Any, Literal

from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from sigstore._internal.rekor import EntryRequestBody, RekorClientError
from sigstore._internal.rekor.checkpoint import SignedCheckpoint
from sigstore._internal.rekor.client import RekorClient
from sigstore._internal.rekor.client_v2 import RekorV2Client
from sigstore._internal.trust import KeyringPurpose
from sigstore._internal.tuf import DEFAULT_TUF_URL
from sigstore._utils import read_embedded
from sigstore.errors import Error
from sigstore.models import TransparencyLogEntry, TrustedRoot
from sigstore_models.rekor import v1 as rekor_v1
from sigstore_models.trustroot import v1 as trustroot_v1

from ..util.errors import CrenelError
from .report import DamagedRecord

_MALFORMED = (Error, ValueError, LookupError, TypeError, AttributeError)


def trusted_root(path: Path | None) -> TrustedRoot:
    """Loads a trusted root; by default the public one in the library. Nothing is fetched."""
    content = path.read_bytes() if path else read_embedded("trusted_root.json", DEFAULT_TUF_URL)
    try:
        root = TrustedRoot(trustroot_v1.TrustedRoot.from_json(content))
        root.rekor_keyring(KeyringPurpose.VERIFY)
    except _MALFORMED:
        raise CrenelError(f"{path} is not a Sigstore trusted root with a Rekor key") from None
    return root


def check(proof: dict[str, Any], root_file: Path | None) -> str | None:
    """Verifies a proof, or returns why it cannot be judged. A false one raises DamagedRecord."""
    root = trusted_root(root_file)
    try:
        inner = rekor_v1.TransparencyLogEntry.model_validate(proof)
        if inner.log_id not in [log.log_id for log in root._inner.tlogs]:
            return "the log is not in the trusted root. Name its root with --rekor-root FILE"
        TransparencyLogEntry(inner)._verify(root.rekor_keyring(KeyringPurpose.VERIFY))
        # The library compares the checkpoint's root hash with the proof's, but not its size.
        signed = SignedCheckpoint.from_text(proof["inclusionProof"]["checkpoint"]["envelope"])
        holds = signed.checkpoint.log_size == inner.inclusion_proof.tree_size
    except _MALFORMED:
        holds = False
    if not holds:
        raise DamagedRecord("rekor", "a Rekor proof does not verify against the log's key")
    return None


def submit(url: str, api: Literal[1, 2], run_id: str, seal: bytes) -> dict[str, Any]:
    """Sends only the hash of `seal`, and returns the proof.

    Both kinds of log refuse an entry that they have. A v1 log then gives its proof, so the
    signature is always the same. A v2 log gives none, so each try is signed anew.
    """
    if not url.startswith(("https://", "http://")) or "@" in url:
        raise CrenelError("give the log as https://HOST[:PORT], without a user or password")
    key = _submission_key(run_id)
    signature = key.sign(seal, ec.ECDSA(SHA256(), deterministic_signing=api == 1))
    client, request = (RekorClient, _request_v1) if api == 1 else (RekorV2Client, _request_v2)
    body = EntryRequestBody(request(sha256(seal).digest(), signature, key.public_key()))
    try:
        entry: Any = client(url.rstrip("/")).create_entry(body)
    except RekorClientError as error:
        hint = f"Check the address, and that the log speaks --rekor-api {api}"
        raise CrenelError(f"{url} did not take the seal: {error}\n{hint}") from error
    except _MALFORMED as error:
        raise CrenelError(f"{url} did not answer as a Rekor log does") from error
    return entry._inner.to_dict()


def _submission_key(run_id: str) -> ec.EllipticCurvePrivateKey:
    """Derives an ECDSA key: Rekor wants a signed hash, which plain Ed25519 cannot make.

    This key vouches for nothing: the seal holds the signature that counts. It comes from the
    run's id, so that every seal ever entered for one run stands under one public key.
    """
    seed = sha256(f"crenel-rekor-1\n{run_id}\n".encode()).digest()[:31]
    return ec.derive_private_key(int.from_bytes(seed) + 1, ec.SECP256R1())


def _request_v1(digest: bytes, signature: bytes, key: ec.EllipticCurvePublicKey) -> dict[str, Any]:
    pem = key.public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)
    spec = {
        "data": {"hash": {"algorithm": "sha256", "value": digest.hex()}},
        "signature": {"content": _base64(signature), "publicKey": {"content": _base64(pem)}},
    }
    return {"apiVersion": "0.0.1", "kind": "hashedrekord", "spec": spec}


def _request_v2(digest: bytes, signature: bytes, key: ec.EllipticCurvePublicKey) -> dict[str, Any]:
    der = key.public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)
    verifier = {"publicKey": {"rawBytes": _base64(der)}, "keyDetails": "PKIX_ECDSA_P256_SHA_256"}
    signed = {"content": _base64(signature), "verifier": verifier}
    return {"hashedRekordRequestV002": {"digest": _base64(digest), "signature": signed}}


def _base64(data: bytes) -> str:
    return b64encode(data).decode()
