"""Holds a run's keys as plain data, so that another process can make them.

Certificates and PEM take cryptography's slowest imports. This way, a supervisor needs those only
once there is traffic.
"""

from pathlib import Path
from typing import NamedTuple


class Keys(NamedTuple):
    authority_name: str
    authority_secret: int
    authority_pem: bytes
    signing_secret: bytes

    def __repr__(self) -> str:
        return f"<the keys of {self.authority_name}>"


def make_keys(run_id: str, signing_key_file: Path | None) -> Keys:
    """Makes the run's CA and loads the signing key. Raises `CrenelError`."""
    from ..proxy.ca import CertificateAuthority
    from ..record.chain.signing_key import signing_key

    authority = CertificateAuthority(name := f"Crenel run {run_id[:8]}")
    signing = signing_key(signing_key_file).private_bytes_raw()
    return Keys(name, authority.secret, authority.pem, signing)
