"""Makes a run's CA, and loads the key that signs its record."""

from pathlib import Path

from ..proxy.ca import CertificateAuthority
from ..record.chain.signing_key import signing_key


class Keys:
    def __init__(self, run_id: str, signing_key_file: Path | None) -> None:
        """Raises `CrenelError`."""
        self.authority = CertificateAuthority(f"Crenel run {run_id[:8]}")
        self.signing = signing_key(signing_key_file)
