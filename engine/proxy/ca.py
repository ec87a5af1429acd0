"""Issues certificates from an authority that lives for one run. Its key never reaches a disk."""

import ipaddress
from datetime import UTC, datetime, timedelta
from functools import cached_property

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

# Clients refuse certificates that last over 398 days; starting early allows for a skewed clock.
LIFETIME = timedelta(days=365)
BACKDATE = timedelta(days=2)

_SIGNS_CERTIFICATES = x509.KeyUsage(
    digital_signature=False,
    content_commitment=False,
    key_encipherment=False,
    data_encipherment=False,
    key_agreement=False,
    key_cert_sign=True,
    crl_sign=True,
    encipher_only=False,
    decipher_only=False,
)


class CertificateAuthority:
    """Issues server certificates, with the extensions that OpenSSL's strict mode demands."""

    def __init__(self, name: str, secret: int | None = None) -> None:
        """Makes a new CA or, given the name and `secret` of another, one that issues as it does."""
        self._name = _named(name)
        curve = ec.SECP256R1()
        self._key = (
            ec.derive_private_key(secret, curve) if secret else ec.generate_private_key(curve)
        )
        self._leaf_key = ec.generate_private_key(curve)

    @property
    def secret(self) -> int:
        return self._key.private_numbers().private_value

    @cached_property
    def pem(self) -> bytes:
        return (
            self._builder(self._name, self._key.public_key())
            .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
            .add_extension(_SIGNS_CERTIFICATES, critical=True)
            .sign(self._key, hashes.SHA256())
            .public_bytes(Encoding.PEM)
        )

    @property
    def leaf_key_pem(self) -> bytes:
        return self._leaf_key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())

    def issue(self, *hosts: str) -> bytes:
        """Returns a server certificate for `hosts` and the leaf key, as PEM."""
        issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key())
        return (
            self._builder(_named(hosts[0]), self._leaf_key.public_key())
            .add_extension(x509.SubjectAlternativeName(map(_subject, hosts)), critical=False)
            .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
            .add_extension(issuer, critical=False)
            .sign(self._key, hashes.SHA256())
            .public_bytes(Encoding.PEM)
        )

    def _builder(self, name: x509.Name, key: ec.EllipticCurvePublicKey) -> x509.CertificateBuilder:
        start = datetime.now(UTC) - BACKDATE
        return x509.CertificateBuilder(
            issuer_name=self._name,
            subject_name=name,
            public_key=key,
            serial_number=x509.random_serial_number(),
            not_valid_before=start.replace(tzinfo=None),
            not_valid_after=(start + LIFETIME).replace(tzinfo=None),
        ).add_extension(x509.SubjectKeyIdentifier.from_public_key(key), critical=False)


def _named(text: str) -> x509.Name:
    # X.509 limits a common name to 64 characters; clients match on the alternative names.
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, text[:64])])


def _subject(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)
