"""The certificates and keys that Crenel encodes itself, as cryptography reads them."""

import ipaddress
from datetime import UTC, datetime, timedelta

import pytest
import time_machine
from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ed25519, x25519
from cryptography.x509.verification import PolicyBuilder, Store

from crenel.engine.proxy.ca import CertificateAuthority
from crenel.engine.record.chain.signing_key import default_key_file, read_key, signing_key
from crenel.engine.util import der
from crenel.engine.util.errors import CrenelError

LONG_NAME = ".".join(["a" * 60] * 4)


@pytest.mark.parametrize("year", [2027, 2049, 2051])
def test_a_certificate_passes_the_web_pki_profile_for_each_of_its_hosts(year):
    now = datetime(year, 6, 1, tzinfo=UTC)
    with time_machine.travel(now, tick=False):
        authority = CertificateAuthority("Crenel run 0")
        root = x509.load_pem_x509_certificate(authority.pem)
        leaf = x509.load_pem_x509_certificate(authority.issue(LONG_NAME, "10.0.0.1", "::1"))
    addresses = (x509.IPAddress(ipaddress.ip_address(each)) for each in ("10.0.0.1", "::1"))
    for subject in (x509.DNSName(LONG_NAME), *addresses):
        verifier = PolicyBuilder().store(Store([root])).time(now).build_server_verifier(subject)
        assert verifier.verify(leaf, []) == [leaf, root]
    assert leaf.not_valid_before_utc == now - timedelta(days=2)
    assert leaf.not_valid_after_utc == now + timedelta(days=363)
    limits = root.extensions.get_extension_for_class(x509.BasicConstraints)
    assert (limits.critical, limits.value.path_length) == (True, 0)
    key = serialization.load_pem_private_key(authority.leaf_key_pem, None)
    assert key.public_key() == leaf.public_key()


def as_pem(key, encryption=None):
    pem, pkcs8 = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    return key.private_bytes(pem, pkcs8, encryption or serialization.NoEncryption())


def test_a_signing_key_is_written_and_read_as_openssl_does(tmp_path):
    made = signing_key()
    assert default_key_file().read_bytes() == as_pem(made)
    (file := tmp_path / "key").write_bytes(b"A comment\n" + as_pem(made).replace(b"\n", b"\r\n"))
    assert read_key(file).private_bytes_raw() == made.private_bytes_raw()


def test_any_other_key_and_every_cut_of_one_is_refused(tmp_path):
    key = ed25519.Ed25519PrivateKey.generate()
    (whole,) = der.from_pem("PRIVATE KEY", as_pem(key))
    for text in (
        as_pem(x25519.X25519PrivateKey.generate()),
        as_pem(key, serialization.BestAvailableEncryption(b"password")),
        *(der.to_pem("PRIVATE KEY", whole[:size]) for size in range(len(whole))),
    ):
        (file := tmp_path / "key").write_bytes(text)
        with pytest.raises(CrenelError, match="does not hold an Ed25519 private key"):
            read_key(file)
