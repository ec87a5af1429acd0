"""Guards in a workspace that ignores case."""
# ruff: noqa: F811

import os

import pytest

from crenel.engine.model import guest_paths
from crenel.engine.sandbox.case_aliases import other_names
from support.caseless import workspace  # noqa: F401
from support.repositories import git


@pytest.mark.not_on_cluster("a pod's file system tells spellings apart")
def test_a_denied_file_is_kept_under_every_spelling(sandboxed, workspace):
    (workspace / ".env").write_text("secret")
    (workspace / "open").write_text("public")
    git("init", "-q", workspace / "nested")  # Which brings a second view of the workspace.
    script = f"""cat .ENV .eNv {guest_paths.PINNED}/.ENV OPEN
        ln .Env copy; cat copy; echo >.enV; rm .ENv; mv OPEN .EnV"""
    result = sandboxed(script, "--rule=fs deny .env")
    assert result.stdout == "public", result.stderr
    assert (workspace / ".env").read_text() == "secret"


def test_a_denied_folder_is_kept_under_every_spelling(sandboxed, workspace):
    (workspace / "deep/keys").mkdir(parents=True)
    (workspace / "deep/keys/one").write_text("secret")
    result = sandboxed("cat DEEP/KEYS/one; mv DEEP moved; echo ran", "--rule=fs deny deep/keys")
    assert result.stdout == "ran\n", result.stderr
    assert os.listdir(workspace) == ["deep"]


def test_a_denied_name_cannot_be_made_under_another_spelling(sandboxed, workspace):
    (workspace / "notes").touch()
    sandboxed("touch .ENV other", "--rule=fs deny .env")
    assert sorted(os.listdir(workspace)) == ["notes", "other"]


def test_the_real_git_directory_is_never_written(sandboxed, workspace):
    git("init", "-q", workspace)
    before = (workspace / ".git/config").read_text()
    result = sandboxed("""
        echo '#' >>.git/CONFIG; echo '#' >>.GIT/coNfig; touch .GIT/HOOKS/new; mv .GIT moved
        git -c user.name=A -c user.email=a@a.test commit -q --allow-empty -m first""")
    assert result.returncode == 0 and "spelling" not in result.stderr, result.stderr
    assert (workspace / ".git/config").read_text() == before
    assert not (workspace / ".git/hooks/new").exists()
    assert git("log", "--format=%s", cwd=workspace) == "first\n"


@pytest.mark.not_on_cluster("a pod's file system tells spellings apart")
@pytest.mark.parametrize("name", ["credentials.json", "clé"])
def test_a_file_whose_spellings_cannot_be_listed_stops_the_run(sandboxed, workspace, name):
    (workspace / name).write_text("secret")
    result = sandboxed("echo ran", f"--rule=fs deny {name}")
    assert (result.returncode, result.stdout) == (125, "")
    assert f"{workspace}/{name} cannot be protected, so nothing was run" in result.stderr


def test_namesakes_where_case_counts_are_not_taken_for_one_file(tmp_path):
    for name in (".env", ".ENV", ".env."):
        (tmp_path / name).touch()
    assert other_names(tmp_path / ".env") == []


@pytest.mark.not_on_cluster("a mount from outside the workspace cannot be writable")
def test_crenels_folder_is_hidden_from_a_mount_in_another_spelling(
    sandboxed, workspace, monkeypatch
):
    (workspace / "Library/state").mkdir(parents=True)
    (workspace / "Library/state/hidden").write_text("secret")
    (workspace / "Library/open").write_text("public")
    (workspace / "project").mkdir()
    monkeypatch.setenv("CRENEL_HOME", str(workspace / "Library/state"))
    options = {"cwd": workspace / "project"}
    shown = sandboxed("cat /m/open /m/state/hidden", f"-m{workspace}/LIBRARY:/m", **options)
    assert shown.stdout == "public", shown.stderr
    refused = sandboxed("true", f"-m{workspace}/LIBRARY/STATE:/m", **options)
    assert "Crenel's own" in refused.stderr
