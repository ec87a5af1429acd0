import shutil
import subprocess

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
        (lambda w: (w / "agent.yaml").write_text("kind: other"), "(?s)another tool's.*- policy"),
        (lambda w: (w / "crenel.yaml").touch(), "(?s)in place of agent.yaml.*- policy"),
        (lambda w: (w / "crenel.yaml").write_text(CONTENT), "in place of agent.yaml"),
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


def git(folder, *words):
    identity = ["-c", "user.name=a", "-c", "user.email=a@a.test"]
    subprocess.run(["git", "-C", folder, *identity, *words], check=True, capture_output=True)


@pytest.fixture
def enter_worktree(workspace, trusted, monkeypatch):
    (workspace / "data" / "file").touch()
    git(workspace, "init")
    git(workspace, "add", ".")
    git(workspace, "commit", "-m", "first")

    def enter(folder, repository=workspace):
        git(repository, "worktree", "add", "--detach", folder)
        monkeypatch.chdir(folder)
        return folder

    return enter


def test_a_new_worktree_is_trusted_and_then_cannot_shed_its_rules(enter_worktree, tmp_path):
    tree = enter_worktree(tmp_path / "tree")
    assert run_settings().mounts[0].source == tree / "data"
    (tree / ".git").unlink()
    (tree / "agent.yaml").unlink()
    with pytest.raises(CrenelError, match="removed"):
        run_settings()


def test_a_new_worktree_without_the_file_asks_once(enter_worktree, workspace):
    (enter_worktree(workspace / "tree") / "agent.yaml").unlink()
    with pytest.raises(CrenelError, match=r"(?s)is missing.*- policy"):
        run_settings()
    run_settings("--trust")
    assert lines(run_settings()) == []
    assert ProjectFile.read(workspace).is_trusted


def test_a_worktree_brings_back_no_earlier_version(enter_worktree, workspace, tmp_path):
    enter_worktree(tmp_path / "old")
    run_settings()
    (workspace / "agent.yaml").write_text("unlisted: deny")
    ProjectFile.read(workspace).trust()
    enter_worktree(tmp_path / "new")
    with pytest.raises(CrenelError, match="not the version that you trusted"):
        run_settings()


def test_a_worktree_gets_no_more_than_the_checkout_around_it(enter_worktree, tmp_path):
    narrow = enter_worktree(tmp_path / "narrow")
    (narrow / "agent.yaml").write_text("unlisted: deny")
    run_settings("--trust")
    assert not ProjectFile.read(enter_worktree(narrow / "inner")).is_trusted
    assert ProjectFile.read(enter_worktree(tmp_path / "beside")).is_trusted


def test_a_folder_that_only_claims_to_be_a_worktree_is_not_trusted(enter_worktree, tmp_path):
    copy = shutil.copytree(enter_worktree(tmp_path / "tree"), tmp_path / "copy")
    assert not ProjectFile.read(copy).is_trusted


def test_the_worktrees_of_a_bare_repository_share_trust(enter_worktree, workspace, tmp_path):
    git(tmp_path, "clone", "--bare", workspace, bare := tmp_path / "bare")
    assert not ProjectFile.read(enter_worktree(tmp_path / "one", bare)).is_trusted
    run_settings("--trust")
    assert ProjectFile.read(enter_worktree(tmp_path / "two", bare)).is_trusted


def test_a_forged_worktree_does_not_change_what_its_parent_trusts(workspace, trusted):
    (entry := workspace / "worktrees" / "x").mkdir(parents=True)
    (entry / "gitdir").write_text(f"{workspace}/data/.git")
    (workspace / "data" / ".git").write_text(f"gitdir: {entry}")
    (workspace / "data" / "agent.yaml").write_text("unlisted: allow")
    ProjectFile.read(workspace / "data").trust()
    assert ProjectFile.read(workspace).is_trusted


def test_a_worktree_that_ran_without_a_file_gains_none_from_another(workspace, monkeypatch):
    git(workspace, "init")
    git(workspace, "commit", "--allow-empty", "-m", "first")
    git(workspace, "worktree", "add", "--detach", tree := workspace.parent / "tree")
    monkeypatch.chdir(tree)
    run_settings()
    (workspace / "agent.yaml").write_text("unlisted: allow")
    ProjectFile.read(workspace).trust()
    shutil.copy(workspace / "agent.yaml", tree)  # As the worktree's sandbox could.
    with pytest.raises(CrenelError, match="not trusted yet"):
        run_settings()
