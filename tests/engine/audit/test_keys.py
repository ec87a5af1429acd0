import stat
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from crenel.engine.audit import trust
from crenel.engine.audit.verify import verify_run
from crenel.engine.record.chain import signing_key
from crenel.engine.util.errors import CrenelError
from support import records


def pem(key, password=None):
    lock = serialization.BestAvailableEncryption(password) if password else None
    form = (serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8)
    return key.private_bytes(*form, lock or serialization.NoEncryption()).decode()


def public(key):
    return key.public_key().public_bytes_raw()


def test_the_key_is_made_once_and_is_private():
    assert public(signing_key.signing_key()) == public(signing_key.signing_key())
    file = signing_key.default_key_file()
    assert [stat.S_IMODE(path.stat().st_mode) for path in (file, file.parent)] == [0o600, 0o700]


def test_concurrent_first_runs_agree_on_one_key():
    barrier = Barrier(8)

    def first_run(_):
        barrier.wait()
        return public(signing_key.signing_key())

    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(first_run, range(8)))) == 1
    assert list(signing_key.default_key_file().parent.iterdir()) == [signing_key.default_key_file()]


def test_a_key_in_the_environment_signs_and_counts_as_the_users_own(monkeypatch):
    key = Ed25519PrivateKey.generate()
    monkeypatch.setenv(signing_key.KEY_VARIABLE, pem(key))
    folder = records.sample_run().folder
    report = verify_run(folder)
    assert (report.verdict, report.signer) == ("intact", trust.fingerprint(public(key)))
    monkeypatch.delenv(signing_key.KEY_VARIABLE)
    assert verify_run(folder).verdict == "untrusted"
    assert not signing_key.default_key_file().exists()


def test_a_configured_key_counts_as_the_users_own_beside_the_first(crenel_home, tmp_path):
    earlier, key = records.sample_run().folder, Ed25519PrivateKey.generate()
    (tmp_path / "ci.pem").write_text(pem(key))
    (crenel_home / "config.yaml").write_text(f"signing_key: {tmp_path / 'ci.pem'}\n")
    assert trust.own_public_key() == public(key)
    later = records.sample_run(key=key).folder
    assert [verify_run(folder).verdict for folder in (earlier, later)] == ["intact"] * 2


def test_trusted_keys_of_the_configuration_count(crenel_home):
    key = Ed25519PrivateKey.generate()
    folder = records.sample_run(key=key).folder
    (crenel_home / "config.yaml").write_text(f"trusted_keys: ['ed25519:{public(key).hex()}']\n")
    assert verify_run(folder).verdict == "intact"


@pytest.mark.parametrize("kind", ["text", "ecdsa", "encrypted"])
def test_a_bad_key_is_refused_without_being_shown(kind, monkeypatch):
    text = {
        "text": "hunter2-hunter2-hunter2-hunter2-hunter2",
        "ecdsa": pem(ec.generate_private_key(ec.SECP256R1())),
        "encrypted": pem(Ed25519PrivateKey.generate(), b"password"),
    }[kind]
    monkeypatch.setenv(signing_key.KEY_VARIABLE, text)
    with pytest.raises(CrenelError, match="openssl genpkey") as raised:
        signing_key.signing_key()
    assert text[-39:-20] not in str(raised.value)


def test_a_named_key_that_is_missing_is_not_made(tmp_path):
    with pytest.raises(CrenelError, match="cannot read the signing key"):
        signing_key.signing_key(tmp_path / "absent.pem")
    assert not (tmp_path / "absent.pem").exists()


def test_every_form_of_a_public_key_gives_one_fingerprint(tmp_path):
    key = Ed25519PrivateKey.generate()
    expected, line = trust.fingerprint(public(key)), f"ed25519:{public(key).hex()}"
    form = (serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo)
    for text in (
        expected,
        line,
        f" {line.upper()}\r\n",
        key.public_key().public_bytes(*form).decode(),
    ):
        (tmp_path / "key.pub").write_text(text)
        assert trust.identify(text) == trust.identify(str(tmp_path / "key.pub")) == expected


@pytest.mark.parametrize("text", ["", "ed25519:12", "sha256:../../x", "x" * 5000, "\0", "\udcff"])
def test_what_is_not_a_public_key_is_refused(text):
    with pytest.raises(CrenelError, match="crenel audit key"):
        trust.identify(text)


def test_a_private_key_given_for_a_public_one_is_not_echoed():
    text = pem(Ed25519PrivateKey.generate())
    with pytest.raises(CrenelError, match="a private key is not") as raised:
        trust.identify(text)
    assert text.splitlines()[1] not in str(raised.value)
