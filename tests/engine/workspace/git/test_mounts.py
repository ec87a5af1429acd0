"""The mounts round private git directories and private copies."""

import os

import pytest

from support.host_git import one_backend
from support.repositories import git


@pytest.mark.not_on_cluster("an isolated run's hooks folder needs no protection")
def test_folders_above_a_private_mount_stay_and_git_mv_crosses_them(sandboxed, submodule):
    repository = submodule.parents[1]
    git("config", "core.hooksPath", "tools/git/hooks", cwd=repository)
    script = """for folder in .git lib lib/sub tools tools/git tools/git/hooks; do
            mv $folder moved && echo $folder
        done
        git mv README lib && git mv lib/README tools/git && git commit -qm moved"""
    result = sandboxed(script)
    assert (result.returncode, result.stdout) == (0, ""), result.stderr
    assert "tools/git/README" in git("ls-files", cwd=repository)


@one_backend
def test_git_mv_crosses_them_beside_another_mount(sandboxed, submodule, tmp_path):
    repository = submodule.parents[1]
    (shown := tmp_path / "shown").mkdir()
    result = sandboxed("! mv lib moved && git mv README lib", f"-m{shown}:{repository}/shown")
    assert result.returncode == 0, result.stderr


@one_backend
def test_no_other_mount_writes_what_the_hosts_git_obeys(sandboxed, submodule, trap, tmp_path):
    repository = submodule.parents[1]
    trap.plant("mkdir -p .git/hooks tools/hooks; git config core.hooksPath tools/hooks", repository)
    script = f"""{trap.functions} cd /parent/workspace; touch written
        monitor .git/config; monitor /inner/lib/sub/config; monitor /whole/config; hook tools/hooks
        echo 'gitdir: elsewhere' >lib/sub/.git
        for folder in .git tools lib ../workspace; do mv $folder $folder.old; done"""
    mounts = {
        tmp_path: "parent",
        repository / ".git/modules": "inner",
        repository / ".git": "whole",
    }
    result = sandboxed(script, *(f"-m{source}:/{target}:rw" for source, target in mounts.items()))
    assert "quarantined" not in result.stderr
    assert sorted(os.listdir(repository)) == [
        *(".git", ".gitmodules", "README", "lib", "tools", "written")
    ]
    assert git("log", "--format=%s", cwd=submodule) == "first\n"
    assert not trap.springs(repository, submodule)


@one_backend
def test_a_parent_folder_does_not_open_a_worktrees_repository(
    sandboxed, repository, linked, trap, tmp_path
):
    script = f"""{trap.functions} git commit -q --allow-empty -m inside
        monitor {repository}/.git/config; monitor /again/.git/config
        mv {repository} {repository}2"""
    sandboxed(script, f"-m{tmp_path}:{tmp_path}:rw", f"-m{repository}:/again:rw", cwd=linked)
    assert git("log", "-1", "--format=%s", cwd=linked) == "inside\n"
    assert not trap.springs(repository, linked)


@one_backend
def test_a_denied_path_within_a_private_mount_stays_denied(sandboxed, repository, trap):
    script = """git config core.hooksPath tools/hooks; mkdir -p tools/hooks .git/hooks
        echo secret | tee tools/hooks/key .git/hooks/key .git/notes"""
    trap.plant(script, repository)
    denied = ("tools/hooks/key", ".git/hooks/key", ".git/notes")
    result = sandboxed(
        "grep -Rs secret . /crenel/pinned; git log --format=%s",
        *(f"--rule=fs deny {path}" for path in denied),
    )
    assert result.stdout == "first\n", result.stderr
    assert "not applied" not in result.stderr


@one_backend
def test_a_denied_git_directory_shows_nothing(sandboxed, submodule):
    result = sandboxed(
        "find .git /crenel/git /crenel/pinned/.git -type f; git log; git -C lib/sub log; echo ran",
        "--rule=fs deny .git",
    )
    assert result.stdout == "ran\n", result.stderr
    assert git("log", "--format=%s", cwd=submodule) == "first\n"


@one_backend
def test_the_second_view_shows_no_more_than_the_first(sandboxed, submodule, trap, tmp_path):
    repository = submodule.parents[1]
    script = """git config http.extraHeader 'X-Key: hidden'; echo hidden >lib/key
        git init -q private/n; cd private/n; echo hidden >a; git add a; git commit -qm hidden"""
    trap.plant(script, repository)
    blob = git("rev-parse", "HEAD:a", cwd=repository / "private/n").strip()
    (tmp_path / "empty").mkdir()
    script = f"""test -d /crenel/pinned/lib && ! touch /crenel/pinned/lib/x && echo ran
        grep -Rs hidden . /crenel/pinned; ls -A private; find /crenel/git -name {blob[2:]}"""
    flags = (f"-m{tmp_path}/empty:{repository}/private", "--rule=fs deny lib/key")
    assert sandboxed(script, *flags).stdout == "ran\n"


@one_backend
def test_a_git_directory_that_the_user_mounts_read_only_takes_no_commit(sandboxed, repository):
    script = "git log --format=%s; git commit -q --allow-empty -m inside"
    result = sandboxed(script, f"-m{repository}/.git:{repository}/.git:ro")
    assert (result.returncode, result.stdout) == (128, "first\n")
    assert git("log", "--format=%s", cwd=repository) == "first\n"
