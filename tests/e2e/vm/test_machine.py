"""What only a real VM shows: its shares' owners, its kernel, and its being paused or cut off."""

import json
import os
import signal
from contextlib import contextmanager

import pytest

from support.backends import containers
from support.fixtures import CRENEL, eventually
from support.guest import SHARES

pytestmark = pytest.mark.timeout(600)

# The first user of a Mac, who need not exist here.
UID, GID = 501, 20
# It must read an installation that may lie in root's home.
AS_USER = f"""setpriv --reuid={UID} --regid={GID} --clear-groups
    --inh-caps=+dac_read_search --ambient-caps=+dac_read_search""".split()


@pytest.mark.parametrize("share", SHARES)
def test_an_ordinary_user_commits_through_each_share(
    sandboxed, workspace, tmp_path, monkeypatch, share
):
    for path in (tmp_path, *tmp_path.rglob("*")):
        os.chown(path, UID, GID)
    monkeypatch.setenv("HOME", str(tmp_path))
    script = """id -u; git init -q; echo text >file; git add file
        git -c user.name=A -c user.email=a@a.test commit -qm first"""
    CRENEL[:0] = AS_USER
    try:
        result = sandboxed(script)
    finally:
        del CRENEL[: len(AS_USER)]
    seen = 4321 if share == "shifted" else UID
    assert (result.returncode, result.stdout) == (0, f"{seen}\n"), result.stderr
    if share in ("virtiofs", "9p"):  # On the others, the VM's root makes the files.
        assert (workspace / "file").stat().st_uid == UID


def test_python_with_an_emptied_environment_trusts_the_proxy(sandboxed, site):
    code = f"""import os, urllib.request
print(urllib.request.urlopen("{site.url()}").read().decode(), "SSL_CERT_FILE" in os.environ)"""
    result = sandboxed(["env", "-i", "python3", "-c", code], *site.allowed)
    assert result.stdout == "hello True\n", result.stderr


def test_doctor_finds_everything_working(crenel, backend):
    findings = map(json.loads, crenel("doctor", "--output=json").stdout.splitlines())
    ours = [each for each in findings if "docker" in each["section"]]
    assert {each["status"] for each in ours} == {"ok"}, ours


@pytest.fixture
def run(sandboxed, crenel, recorded):
    script = "echo ready; until [ -e go ]; do sleep 0.2; done; exit 3"
    started = sandboxed(script, "-d").stdout.strip()
    eventually(lambda: recorded("logs"))
    yield started
    crenel("stop", "--all")


@contextmanager
def paused(guest):
    guest.machine.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        guest.machine.send_signal(signal.SIGCONT)


def test_a_killed_supervisor_leaves_nothing_that_clean_does_not_remove(
    run, crenel, engine, recorded
):
    os.kill(recorded("events")[0]["data"]["pid"], signal.SIGKILL)
    eventually(lambda: not containers(engine, run))
    assert "removed 1 unused volume" in crenel("clean", "-y").stderr
    assert not engine.volumes.list()


def test_a_run_outlasts_a_pause(run, crenel, guest, workspace):
    with paused(guest):
        (workspace / "go").touch()
        assert "running" in crenel("list").stdout
    assert crenel("wait", run).returncode == 3


def test_a_run_can_be_stopped_during_a_pause(run, crenel, guest, engine):
    with paused(guest):
        assert crenel("stop", run).returncode == 0
        assert crenel("wait", run).returncode == 125
    assert crenel("audit", run).returncode == 0
    eventually(lambda: not containers(engine, run))


def test_a_power_cut_ends_the_run_with_its_record_sealed(run, crenel, guest):
    guest.power_off()
    try:
        assert crenel("wait", run).returncode == 125
        assert "connection to its engine was lost" in crenel("logs", "show", run).stdout
        assert crenel("audit", run).returncode == 0
    finally:
        guest.boot()
