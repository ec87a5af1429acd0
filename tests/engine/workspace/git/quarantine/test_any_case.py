"""The quarantine and the private mounts in a workspace that ignores case."""
# ruff: noqa: F811

import subprocess

import pytest

from support.backends import need
from support.caseless import workspace  # noqa: F401
from support.host_git import one_backend
from support.repositories import git

COMMAND = """git init -q /tmp/n; cd /tmp/n; mv .git .GIT; cd .GIT; mv config Config; rm -r hooks
    monitor Config; hook HOOKS; mv HOOKS/pre-commit HOOKS/Pre-Commit; cp -r /tmp/n "$1"
"""


@one_backend
def test_gits_names_are_found_in_any_spelling(sandboxed, workspace, trap):
    result = sandboxed(["sh", "-c", trap.functions + COMMAND, "sh", workspace])
    assert "core.fsmonitor" in result.stderr
    assert "a new or changed hook" in result.stderr
    assert git("rev-parse", "--git-dir", cwd=workspace / "n") == ".git\n"
    assert not trap.springs(workspace / "n")


@pytest.fixture(params=["one identity", "by path"])
def share(request, workspace, tmp_path):
    """The workspace, or a view of it in which each spelling is another folder, as under 9p."""
    if request.param == "one identity":
        yield workspace
        return
    need("bindfs")
    (view := tmp_path / "view").mkdir()
    subprocess.run(["bindfs", workspace, view], check=True)
    yield view
    subprocess.run(["umount", "--lazy", view], check=True)


def test_no_spelling_leads_round_a_private_mount(sandboxed, share, trap, backend):
    script = """git init -q; git init -q lib/n; touch more; git config include.path ../more
        git config core.hooksPath tools/hooks"""
    trap.plant(script, share)
    script = """monitor .GIT/config; monitor LIB/N/.Git/config; monitor MORE; hook TOOLS/Hooks
        mv LIB moved; mv TOOLS moved; git commit -q --allow-empty -m inside"""
    result = sandboxed(trap.functions + script, cwd=share)
    assert result.returncode == 0, result.stderr
    assert "quarantined" not in result.stderr
    # In a pod, another spelling is another folder, which the command may move.
    assert "--backend=kubernetes" in backend or not (share / "moved").exists()
    assert git("log", "--format=%s", cwd=share) == "inside\n"
    assert not trap.springs(share, share / "lib/n")


@one_backend
@pytest.mark.parametrize("share", ["by path"], indirect=True)
def test_too_many_spellings_leave_hooks_to_the_quarantine(sandboxed, share, trap):
    trap.plant("git init -q; git config core.hooksPath repository-hooks", share)
    result = sandboxed(f"{trap.functions}hook REPOSITORY-hooks", cwd=share)
    assert "quarantined, not prevented" in result.stderr
    assert "a new or changed hook" in result.stderr
    assert not trap.springs(share)


@one_backend
@pytest.mark.parametrize("share", ["by path"], indirect=True)
def test_too_many_spellings_above_a_git_directory_stop_the_run(sandboxed, share):
    git("init", "-q", share / "other-repositories/n")
    result = sandboxed("echo ran", cwd=share)
    assert (result.returncode, result.stdout) == (125, "")
    assert "other-repositories/n/.git cannot be protected" in result.stderr
