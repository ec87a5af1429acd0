"""The filter's decisions, on messages that no real client sends."""

from dataclasses import replace

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import SSHCertificateBuilder, SSHCertificateType

from crenel.engine.credentials.ssh.agent_filter import AgentFilter, AgentRefusal
from crenel.engine.credentials.ssh.grant import SshGrant, SshHost, still_known
from crenel.engine.credentials.ssh.host_keys import HostKey
from crenel.engine.credentials.ssh.wire import key_blob, key_text, string


def strings(*values):
    return b"".join(map(string, values))


def blob(key):
    return strings(b"ssh-ed25519", key.public_key().public_bytes_raw())


SERVER, STRANGER, USER = (Ed25519PrivateKey.from_private_bytes(bytes([n]) * 32) for n in range(3))
SESSION = b"s" * 32
HOST = SshHost(
    "a", None, "a.test", 22, "git", None, [key_text(blob(SERVER))], [], [], [], False, []
)
GRANT = SshGrant([HOST], key_text(blob(USER)), None, "2027")


def bind(key=SERVER, signer=None, session=SESSION, forwarded=0):
    signature = strings(b"ssh-ed25519", (signer or key).sign(session))
    fields = strings(b"session-bind@openssh.com", blob(key), session, signature)
    return b"\x1b" + fields + bytes([forwarded])


def sign(data):
    return b"\x0d" + strings(blob(USER), data) + bytes(4)


def login(session=SESSION, host=SERVER, method=b"publickey-hostbound-v00@openssh.com", more=b""):
    data = string(session) + b"\x32" + strings(b"git", b"ssh-connection", method) + b"\x01"
    return sign(data + strings(b"ssh-ed25519", blob(USER), *[blob(host)] if host else []) + more)


COMMIT = sign(b"SSHSIG" + strings(b"git", b"", b"sha256", bytes(32)))


def last_answer(*messages):
    checks, answer = AgentFilter(GRANT), None
    for message in messages:
        try:
            answer = checks.check(message, GRANT)
        except AgentRefusal as refusal:
            answer = str(refusal)
    return answer


def test_a_bound_login_of_either_method_and_a_commit_pass():
    assert last_answer(bind(), login()).host == HOST
    assert last_answer(bind(), login(host=None, method=b"publickey")).user == "git"
    assert last_answer(COMMIT).digest == "sha256:" + "0" * 64


@pytest.mark.parametrize(
    ("messages", "reason"),
    [
        ([login(host=None, method=b"publickey")], "OpenSSH 8.9 or later"),
        ([bind(STRANGER), login(host=STRANGER)], "not that of a granted host"),
        ([bind(signer=STRANGER), login()], "does not verify"),
        ([bind(session=b"s" * 100), login(b"s" * 100)], "does not verify"),
        ([bind(), login(b"t" * 32)], "another session"),
        ([bind(), login(host=STRANGER)], "another session"),
        ([bind(forwarded=1), bind(), login()], "forwarded"),
        ([bind(forwarded=1), COMMIT], "forwarded"),
        ([bind(STRANGER), bind(), login()], "forwarded"),
        ([bind(), login(more=b"x")], "is no login"),
        ([bind(), login(host=None, method=b"hostbased")], "is no login"),
        ([b"\x16" + string(b"password")], "lock"),
        ([b"\x1b" + string(b"query")], "type 27"),
    ],
)
def test_anything_else_is_refused(messages, reason):
    assert reason in last_answer(*messages)


def test_no_damage_to_a_binding_or_cut_of_a_login_gets_a_signature():
    whole = bind()
    algorithm = whole.rindex(b"ssh-ed25519")  # The key decides that, whatever the signature says.
    for at in {*range(len(whole))} - {*range(algorithm, algorithm + 11)}:
        damaged = whole[:at] + bytes([whole[at] ^ 0x81]) + whole[at + 1 :]
        assert isinstance(last_answer(damaged, login()), str), at
    for size in range(len(login())):
        assert isinstance(last_answer(whole, login()[:size]), str), size


def test_a_certified_key_that_was_revoked_since_the_grant_is_no_longer_the_hosts(tmp_path):
    builder = SSHCertificateBuilder().public_key(SERVER.public_key()).type(SSHCertificateType.HOST)
    builder = builder.valid_principals([b"a.test"]).valid_after(0).valid_before(1 << 40)
    certificate = key_blob(builder.sign(STRANGER).public_bytes().decode())
    key = HostKey(certificate, SESSION, strings(b"ssh-ed25519", SERVER.sign(SESSION)))
    authority, file = key_text(blob(STRANGER)), tmp_path / "known_hosts"
    host = replace(HOST, keys=[], authorities=[authority], known_hosts_files=[str(file)])
    for more, belongs in (("@revoked * bad", True), (f"@revoked * {HOST.keys[0]} stolen", False)):
        file.write_text(f"@cert-authority *.test {authority}\n{more}\n")
        assert key.belongs_to(still_known(replace(GRANT, hosts=[host])).hosts[0]) is belongs
