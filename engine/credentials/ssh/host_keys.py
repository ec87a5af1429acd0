"""Verifies a server's signature, and tells whether its key or certificate is a granted host's."""

import time

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, padding, rsa, utils
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    PublicFormat,
    SSHCertificate,
    SSHCertificateType,
    SSHPublicKeyTypes,
    load_ssh_public_identity,
)

from . import wire
from .grant import SshHost

# RFC 8332 and RFC 5656. SHA-1 is missing, as it is from ssh's defaults.
_RSA_HASHES = {b"rsa-sha2-256": hashes.SHA256(), b"rsa-sha2-512": hashes.SHA512()}
_ECDSA_HASHES = {256: hashes.SHA256(), 384: hashes.SHA384(), 521: hashes.SHA512()}


class HostKey:
    """Holds a key that has signed a session's identifier, as a server does in the key exchange."""

    def __init__(self, blob: bytes, session: bytes, signature: bytes) -> None:
        """Raises ValueError unless the signature, and that of any certificate, verifies."""
        self.blob = blob
        try:
            loaded = load_ssh_public_identity(wire.key_text(blob).encode())
            self._certificate = loaded if isinstance(loaded, SSHCertificate) else None
            key = loaded.public_key() if isinstance(loaded, SSHCertificate) else loaded
            _verify(key, session, signature)
            if self._certificate:
                self._certificate.verify_cert_signature()
        except (InvalidSignature, UnsupportedAlgorithm, NotImplementedError):
            raise ValueError("the signature does not verify") from None
        self._key = _text(key)

    def belongs_to(self, host: SshHost) -> bool:
        return self._key not in host.revoked and (self._key in host.keys or self._certifies(host))

    def _certifies(self, host: SshHost) -> bool:
        certificate = self._certificate
        return bool(
            certificate
            and certificate.type == SSHCertificateType.HOST
            and _text(certificate.signature_key()) in host.authorities
            and (host.key_alias or host.hostname).encode() in certificate.valid_principals
            and certificate.valid_after <= time.time() < certificate.valid_before
            and not certificate.critical_options
        )


def _text(key: SSHPublicKeyTypes) -> str:
    return key.public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH).decode()


def _verify(key: SSHPublicKeyTypes, data: bytes, signature: bytes) -> None:
    fields = wire.WireReader(signature)
    algorithm, value = fields.string(), fields.string()
    fields.end()
    if isinstance(key, ed25519.Ed25519PublicKey):
        key.verify(value, data)
    elif isinstance(key, rsa.RSAPublicKey) and algorithm in _RSA_HASHES:
        padded = value.rjust((key.key_size + 7) // 8, b"\0")  # Some servers drop leading zeros.
        key.verify(padded, data, padding.PKCS1v15(), _RSA_HASHES[algorithm])
    elif isinstance(key, ec.EllipticCurvePublicKey):
        numbers = wire.WireReader(value)
        r, s = int.from_bytes(numbers.string()), int.from_bytes(numbers.string())
        key.verify(utils.encode_dss_signature(r, s), data, ec.ECDSA(_ECDSA_HASHES[key.key_size]))
    else:
        raise InvalidSignature
