"""Clones that a build tool has fetched can be removed. The user's own keep their protection."""

import pytest

from crenel.engine.workspace.git.sync.discovery import is_dependency
from support.host_git import one_backend
from support.repositories import git


@one_backend
def test_a_build_folder_with_clones_can_be_removed(sandboxed, repository, upstream, trap):
    script = f"""git clone -q --bare {upstream} build/cache.git
        git clone -q --no-checkout {upstream} build/_deps/a-src; cd build/_deps/a-src
        git checkout -q --detach"""
    trap.plant(script, repository)
    result = sandboxed("rm -r -f build")
    assert result.returncode == 0, result.stderr
    assert not (repository / "build").exists()


@pytest.mark.parametrize(
    ("folder", "script"),
    [
        ("libs/a", "touch ../CACHEDIR.TAG ../CMakeCache.txt"),
        ("build", ""),
        ("build/a", "git commit -q --allow-empty -m mine; git checkout -q @~"),
        ("build/a", "echo more >>README; git stash -q"),
        ("build/a", "git worktree add -q ../../b"),
        ("build/a", "rm -r .git/logs"),
        ("build/a", "git remote remove origin"),
    ],
)
def test_a_clone_that_may_hold_work_is_none(workspace, upstream, trap, folder, script):
    git("clone", "-q", upstream, workspace / folder)
    trap.plant(script, workspace / folder)
    assert not is_dependency(workspace / folder, workspace)


@one_backend
@pytest.mark.parametrize(
    ("folder", "script"),
    [
        ("build/a", ""),
        (".terraform/modules/a", ""),
        ("read-only", "mv .git/logs ../logs; ln -s ../../logs .git/logs"),
    ],
)
def test_no_clone_shows_its_credential(sandboxed, workspace, upstream, trap, folder, script):
    git("clone", "-q", upstream, workspace / folder)
    script += "\ngit remote set-url origin https://kept-on-the-host@a.test/a"
    trap.plant(script, workspace / folder)
    result = sandboxed(f"git -C {folder} remote get-url origin; grep -rs kept-on .")
    assert result.stdout == "https://a.test/a\n", result.stderr
