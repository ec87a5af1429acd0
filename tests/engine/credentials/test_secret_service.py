"""Grants in a real Secret Service: GNOME's keyring, on a D-Bus session of the test's own."""

import subprocess
from contextlib import closing

import pytest

from crenel.engine.credentials import store
from support.backends import need
from support.fixtures import eventually
from support.grants import SECRET, files_holding

secretstorage = pytest.importorskip("secretstorage")  # Only Linux has it.

ACME = ("grant", "acme", "--host=a.test")
# It starts no service by itself, so there is nothing that could ask for a password.
BUS = """<busconfig><listen>{}</listen><policy context="default">
<allow send_destination="*"/><allow receive_sender="*"/><allow own="*"/></policy></busconfig>"""


@pytest.fixture
def bus(no_keyring, tmp_path_factory, monkeypatch):
    need("dbus-daemon", "gnome-keyring-daemon")
    folder = tmp_path_factory.mktemp("bus")
    (folder / "config").write_text(BUS.format(address := f"unix:path={folder}/socket"))
    monkeypatch.delenv("PYTHON_KEYRING_BACKEND")
    monkeypatch.delenv("GNOME_KEYRING_CONTROL", raising=False)
    monkeypatch.setenv("DBUS_SESSION_BUS_ADDRESS", address)
    for name in ("HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_RUNTIME_DIR"):
        monkeypatch.setenv(name, str(folder))
    command = ["dbus-daemon", f"--config-file={folder}/config", "--print-address"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as daemon:
        try:
            assert daemon.stdout.readline()
            with closing(secretstorage.dbus_init()) as connection:
                yield connection
        finally:
            daemon.kill()


@pytest.fixture
def daemon(bus):
    command = ["gnome-keyring-daemon", "--foreground", "--unlock", "--components=secrets"]
    with subprocess.Popen(command, stdin=subprocess.PIPE) as daemon:
        try:
            daemon.stdin.write(b"a password")
            daemon.stdin.close()
            eventually(lambda: secretstorage.check_service_availability(bus))
            yield daemon
        finally:
            daemon.kill()


@pytest.fixture
def collection(bus, daemon):
    return secretstorage.Collection(bus)


def held(collection):
    return [item.get_secret().decode() for item in collection.search_items({"service": "crenel"})]


def test_a_grant_is_stored_read_replaced_and_revoked(crenel, collection, crenel_home):
    assert "kept in the keyring" in crenel(*ACME, input=SECRET).stderr
    assert held(collection) == [SECRET] == [store.unlock("acme", attended=False)[1]]
    assert not files_holding(crenel_home, SECRET)
    crenel(*ACME, input="the-second-secret")
    assert held(collection) == ["the-second-secret"]
    assert crenel("revoke", "acme").returncode == 0
    assert (held(collection), store.names()) == ([], [])


def test_a_locked_keyring_says_so(crenel, collection, bubblewrap):
    crenel(*ACME, input=SECRET)
    collection.lock()
    run = crenel("run", *bubblewrap, "--grant=acme", "true")
    again = crenel(*ACME, input="the-second-secret")
    for result in (run, again, crenel("revoke", "acme")):
        assert result.returncode and "the keyring is locked" in result.stderr
    assert not store.names()


def test_a_daemon_that_has_gone_is_named(crenel, bus, daemon, bubblewrap):
    crenel(*ACME, input=SECRET)
    daemon.kill()
    eventually(lambda: not secretstorage.check_service_availability(bus))
    run = crenel("run", *bubblewrap, "--grant=acme", "true")
    assert run.returncode and "no keyring can be reached" in run.stderr
    again = crenel(*ACME, input="the-second-secret")
    assert "kept in the private file" in again.stderr and "still in the keyring" in again.stderr


def test_a_keyring_that_was_never_set_up_is_named(crenel, collection):
    """So it is after a login by SSH to a desktop that nobody has used."""
    collection.delete()
    result = crenel(*ACME, input=SECRET)
    assert result.returncode and "not set up" in result.stderr and "--no-keyring" in result.stderr
