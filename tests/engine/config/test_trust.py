import shutil

import pytest

from crenel.engine.config.project_file import ProjectFile
from crenel.engine.util.errors import CrenelError
from support.policies import lines, run_settings

CONTENT = "dockerfile: Dockerfile\nmounts: [data:/data]\npolicy: net deny a.test\n"


@pytest.fixture
def trusted(workspace):
    (workspace / "data").mkdir()
    (workspace / "Dockerfile").write_text("FROM scratch\n")
    (workspace / "agent.yaml").write_text(CONTENT)
    run_settings("--trust")
    return ProjectFile.read(workspace).digest


def test_a_new_file_shows_what_it_grants_and_stops_the_run(workspace, monkeypatch):
    monkeypatch.setenv("CLOUD_KEY", "s3cret")
    (workspace / "agent.yaml").write_text(
        'env: [CLOUD_KEY, "A=\\e[2J\\n"]\nadd_hosts: [a.test:127.0.0.1]\nmounts: [..:/up]\n'
        "unlisted: allow\ncommand: [sh, -c, a b]\n"
    )
    with pytest.raises(CrenelError) as raised:
        run_settings()
    for shown in (
        *("CLOUD_KEY (copied from your environment)", "a.test is at 127.0.0.1", "A=\\x1b[2J\\n"),
        *(f"{workspace.parent} at /up, WRITABLE", "unlisted    allow", "sh -c 'a b'"),
        f"--trust={ProjectFile.read(workspace).digest}",
    ):
        assert shown in str(raised.value)
    assert "s3cret" not in str(raised.value)


def test_trust_lasts(trusted):
    assert lines(run_settings()) == ['net deny "a.test"']


def relink(workspace):
    (workspace / "data").rmdir()
    (workspace / "data").symlink_to("..")


@pytest.mark.parametrize(
    ("change", "shown"),
    [
        (lambda w: (w / "agent.yaml").write_text(CONTENT + "unlisted: allow"), r"\+ unlisted"),
        (lambda w: (w / "agent.yaml").write_text(CONTENT + "# remark"), "has changed"),
        (lambda w: (w / "Dockerfile").write_text("FROM other"), r"\+ +\| FROM other"),
        (lambda w: (w / "agent.yaml").unlink(), '- policy +net deny "a.test"'),
        (relink, r"\+ mounts"),
    ],
)
def test_any_change_needs_trust_again(workspace, trusted, change, shown):
    change(workspace)
    with pytest.raises(CrenelError, match=shown):
        run_settings()
    with pytest.raises(CrenelError, match="not the version"):
        run_settings(f"--trust={trusted}")
    run_settings("--trust")
    assert ProjectFile.read(workspace).is_trusted


def test_an_earlier_version_is_not_trusted_again(workspace, trusted):
    (workspace / "agent.yaml").write_text("unlisted: deny")
    run_settings("--trust")
    (workspace / "agent.yaml").write_text(CONTENT)
    assert not ProjectFile.read(workspace).is_trusted


def test_a_pin_holds_in_another_checkout(workspace, tmp_path, trusted, monkeypatch):
    clone = shutil.copytree(workspace, tmp_path / "clone")
    monkeypatch.chdir(clone)
    assert not ProjectFile.read(clone).is_trusted
    assert run_settings(f"--trust={trusted}").mounts[0].source == clone / "data"


def test_an_empty_pin_accepts_nothing(trusted):
    with pytest.raises(CrenelError, match="not the version"):
        run_settings("--trust=")
