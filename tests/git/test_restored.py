"""An undo or a redo brings back nothing of the command's that the host's git would run."""

import subprocess

from support.fixtures import CRENEL
from support.host_git import one_backend
from support.repositories import git


def crenel(command, folder):
    words = [*CRENEL, command, "--yes"]
    return subprocess.run(words, cwd=folder, capture_output=True, text=True).stderr


@one_backend
def test_a_hook_written_back_into_a_git_directory_is_quarantined(sandboxed, workspace, trap):
    sandboxed(f"{trap.functions}hook b/hooks")
    crenel("undo", workspace)
    git("init", "-q", "--bare", "b", cwd=workspace)
    said = crenel("redo", workspace)
    assert "b/hooks/pre-commit: a new or changed hook; quarantined" in said
    assert not (workspace / "b/hooks/pre-commit").exists()


@one_backend
def test_the_users_own_hooks_and_settings_come_back(sandboxed, repository, trap):
    script = """git init -q --bare b; hook b/hooks; monitor b/config; git add b; git commit -qm b"""
    trap.plant(script, repository)
    sandboxed("rm -r b")
    assert "quarantined" not in crenel("undo", repository)
    assert git("status", "--porcelain", cwd=repository) == ""
