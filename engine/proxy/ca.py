"""Issues certificates from an authority that lives for one run. Its key never reaches a disk.

The fields are those of RFC 5280, section 4, and every key is on the curve P-256.
"""

import hashlib
import ipaddress
import os
import time
from functools import cached_property

from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA256

from ..util import der

# Clients refuse certificates that last over 398 days; starting early allows for a skewed clock.
LIFETIME = 365 * 86400
BACKDATE = 2 * 86400

_COMMON_NAME, _SERVER_AUTH = "2.5.4.3", "1.3.6.1.5.5.7.3.1"
_SUBJECT_KEY_ID, _KEY_USAGE, _ALTERNATIVE_NAMES = "2.5.29.14", "2.5.29.15", "2.5.29.17"
_BASIC_CONSTRAINTS, _AUTHORITY_KEY_ID, _EXTENDED_KEY_USAGE = "2.5.29.19", "2.5.29.35", "2.5.29.37"
_EC_ON_P256 = der.sequence(der.oid("1.2.840.10045.2.1"), der.oid("1.2.840.10045.3.1.7"))
_ECDSA_WITH_SHA256 = der.sequence(der.oid("1.2.840.10045.4.3.2"))

_TRUE = der.element(der.BOOLEAN, b"\xff")
_VERSION_3 = der.element(der.EXPLICIT + 0, der.integer(2))
# One unused bit, and then the bits keyCertSign and cRLSign.
_SIGNS_CERTIFICATES = der.element(der.BIT_STRING, bytes([1, 0b00000110]))
_DNS_NAME, _IP_ADDRESS = der.IMPLICIT + 2, der.IMPLICIT + 7
_NUMBER_SIZE = 32


class _EcdsaWithSha256(ec.ECDSA):
    """Does without the base's `__init__`, which imports every other algorithm."""

    def __init__(self) -> None:
        pass

    @property
    def algorithm(self) -> SHA256:
        return SHA256()

    @property
    def deterministic_signing(self) -> bool:
        return False


class _Key:
    def __init__(self) -> None:
        self.private = ec.generate_private_key(ec.SECP256R1())
        public = self.private.public_key().public_numbers()
        self.point = b"\4" + public.x.to_bytes(_NUMBER_SIZE) + public.y.to_bytes(_NUMBER_SIZE)
        self.id = hashlib.sha1(self.point, usedforsecurity=False).digest()

    def pem(self) -> bytes:
        """Returns the private key in PKCS #8, around the structure of RFC 5915."""
        secret = self.private.private_numbers().private_value.to_bytes(_NUMBER_SIZE)
        public = der.element(der.EXPLICIT + 1, der.bits(self.point))
        key = der.sequence(der.integer(1), der.element(der.OCTET_STRING, secret), public)
        wrapped = der.sequence(der.integer(0), _EC_ON_P256, der.element(der.OCTET_STRING, key))
        return der.to_pem("PRIVATE KEY", wrapped)


class CertificateAuthority:
    """Issues server certificates, with the extensions that OpenSSL's strict mode demands."""

    def __init__(self, name: str) -> None:
        self._name, self._key, self._leaf_key = name, _Key(), _Key()

    @cached_property
    def pem(self) -> bytes:
        return self._certify(
            self._name,
            self._key,
            _extension(_BASIC_CONSTRAINTS, der.sequence(_TRUE, der.integer(0)), critical=True),
            _extension(_KEY_USAGE, _SIGNS_CERTIFICATES, critical=True),
        )

    @cached_property
    def leaf_key_pem(self) -> bytes:
        return self._leaf_key.pem()

    def issue(self, *hosts: str) -> bytes:
        """Returns a server certificate for `hosts` and the leaf key, as PEM."""
        return self._certify(
            hosts[0],
            self._leaf_key,
            _extension(_ALTERNATIVE_NAMES, der.sequence(*map(_alternative_name, hosts))),
            _extension(_EXTENDED_KEY_USAGE, der.sequence(der.oid(_SERVER_AUTH))),
            _extension(_AUTHORITY_KEY_ID, der.sequence(der.element(der.IMPLICIT, self._key.id))),
        )

    def _certify(self, subject: str, key: _Key, *extensions: bytes) -> bytes:
        start = time.time() - BACKDATE
        key_id = _extension(_SUBJECT_KEY_ID, der.element(der.OCTET_STRING, key.id))
        fields = der.sequence(
            _VERSION_3,
            der.integer(int.from_bytes(os.urandom(20)) >> 1),  # A serial fits 20 bytes, signed.
            _ECDSA_WITH_SHA256,
            _named(self._name),
            der.sequence(_moment(start), _moment(start + LIFETIME)),
            _named(subject),
            der.sequence(_EC_ON_P256, der.bits(key.point)),
            der.element(der.EXPLICIT + 3, der.sequence(key_id, *extensions)),
        )
        signature = der.bits(self._key.private.sign(fields, _EcdsaWithSha256()))
        return der.to_pem("CERTIFICATE", der.sequence(fields, _ECDSA_WITH_SHA256, signature))


def _extension(oid: str, value: bytes, *, critical: bool = False) -> bytes:
    return der.sequence(der.oid(oid), _TRUE * critical, der.element(der.OCTET_STRING, value))


def _named(text: str) -> bytes:
    # X.509 limits a common name to 64 characters; clients match on the alternative names.
    name = der.sequence(der.oid(_COMMON_NAME), der.element(der.UTF8_STRING, text[:64].encode()))
    return der.sequence(der.element(der.SET, name))


def _moment(seconds: float) -> bytes:
    """Encodes a time. Until 2050, its year must have two digits."""
    text = time.strftime("%Y%m%d%H%M%SZ", time.gmtime(seconds)).encode()
    if text < b"2050":
        return der.element(der.UTC_TIME, text[2:])
    return der.element(der.GENERALIZED_TIME, text)


def _alternative_name(host: str) -> bytes:
    try:
        return der.element(_IP_ADDRESS, ipaddress.ip_address(host).packed)
    except ValueError:
        return der.element(_DNS_NAME, host.encode("ascii"))
