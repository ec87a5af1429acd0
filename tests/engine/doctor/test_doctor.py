import json
import os
import subprocess

from crenel.engine.doctor import probe, setup, smoke_test
from crenel.engine.record.chain.signing_key import default_key_file, signing_key
from crenel.engine.sandbox.backends.docker import engine
from crenel.engine.util import paths
from support.fixtures import CRENEL


def findings(result):
    found = map(json.loads, result.stdout.splitlines())
    return {(each["section"].split()[-1], each["subject"]): each for each in found}


def test_both_back_ends_are_tried_and_nothing_is_left(
    crenel, crenel_home, bubblewrap, busybox_image, tmp_path, monkeypatch
):
    (scratch := tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))
    result = crenel("doctor", "--output=json")
    found = findings(result)
    assert result.returncode == 0
    for backend in ("bubblewrap", "docker"):
        for subject in ("Trial run", "Proxy", "seccomp notification", "Host sockets"):
            assert found[backend, subject]["status"] == "ok"
    assert found["Folders", "Runs"]["detail"] == str(crenel_home / "runs")
    assert not crenel_home.exists() and not os.listdir(scratch)


def test_each_broken_back_end_gets_its_fix(workspace, bubblewrap, tmp_path, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/absent.sock")
    forbid = ["bwrap", "--unshare-user", "--disable-userns", "--dev-bind", "/", "/"]
    command = [*forbid, *CRENEL, "doctor"]
    result = subprocess.run(command, cwd=workspace, capture_output=True, text=True)
    assert result.returncode == 1
    for words in ("user namespaces", "not tried without a sandbox", "`docker ps`"):
        assert words in result.stdout


def test_no_docker_is_no_failure_where_bubblewrap_works(crenel, bubblewrap, tmp_path, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/absent.sock")
    result = crenel("doctor")
    assert result.returncode == 0 and "[fail]" not in result.stdout
    assert "[skip] Engine: needed only to run in an image" in result.stdout


def test_an_engine_with_no_image_is_not_tried(monkeypatch):
    """The engine's answer is a stand-in, since the tests' own engine has images."""
    monkeypatch.setattr(engine, "smallest_image", lambda: None)
    (finding,) = smoke_test.try_backend("docker")
    assert finding.status == "skip" and "docker pull" in finding.fix


def test_the_probe_notices_a_socket_that_it_can_reach(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with smoke_test.sockets.listen(tmp_path / probe.OUTSIDE_SOCKET):
        assert not probe._is_kept_from(probe.OUTSIDE_SOCKET)


def test_faults_of_the_configuration_and_the_key(workspace, monkeypatch):
    def statuses():
        found = setup.configuration()
        assert all(each.fix for each in found if each.status in ("warn", "fail"))
        return [each.status for each in found]

    monkeypatch.chdir(workspace)
    signing_key()
    assert statuses() == ["ok", "ok", "ok"]
    default_key_file().chmod(0o644)
    (workspace / "agent.yaml").write_text("unlisted: allow")
    assert statuses() == ["ok", "warn", "warn"]
    default_key_file().write_text("not a key")
    (workspace / "agent.yaml").write_text("unlisted: [")
    assert statuses() == ["ok", "fail", "fail"]
    (paths.config_dir() / "config.yaml").write_text("keep_days: 3")
    assert statuses() == ["fail", "fail", "skip"]


def test_a_home_that_is_a_file(crenel_home):
    crenel_home.touch()
    assert {finding.status for finding in setup.folders()} == {"fail"}
