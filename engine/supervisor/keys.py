"""Holds a run's keys as plain data, so that another process can make them.

Certificates and PEM take cryptography's slowest imports. This way, a supervisor needs those only
once there is traffic.
"""

from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

    from ..proxy.ca import CertificateAuthority


class Keys(NamedTuple):
    authority_name: str
    authority_secret: int
    authority_pem: bytes
    signing_secret: bytes

    def __repr__(self) -> str:
        return f"<the keys of {self.authority_name}>"

    def authority(self) -> "CertificateAuthority":
        from ..proxy.ca import CertificateAuthority

        return CertificateAuthority(self.authority_name, self.authority_secret)

    def signing(self) -> "Ed25519PrivateKey":
        from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

        return Ed25519PrivateKey.from_private_bytes(self.signing_secret)


def make_keys(run_id: str, signing_key_file: Path | None) -> Keys:
    """Makes the run's CA and loads the signing key. Raises `CrenelError`."""
    from ..proxy.ca import CertificateAuthority
    from ..record.chain.signing_key import signing_key

    authority = CertificateAuthority(name := f"Crenel run {run_id[:8]}")
    signing = signing_key(signing_key_file).private_bytes_raw()
    return Keys(name, authority.secret, authority.pem, signing)
