"""Undo and redo of what a run did to git."""

import os

import pytest

from crenel.engine.util.errors import CrenelError
from crenel.engine.workspace.git import revert
from crenel.engine.workspace.git.changes import describe_git, for_paths
from crenel.engine.workspace.git.directory import Directory
from support.private_git import shell, state_of, subjects
from support.repositories import git

BEFORE = """git checkout -qb old; commit old; git tag -am note v0; git checkout -q main; commit two
    for n in 1 2 3; do echo $n >README; git stash -q; done
    echo staged >staged; git add staged"""
RUN = """git branch -qD old; git tag -d v0; git stash clear; git rm -qf staged; git reset -q @~
    git checkout -qb topic --track origin/main; commit new; git remote add fork https://a.test/a"""


def backwards(changes):
    return [change._replace(old=change.new, new=change.old) for change in reversed(changes)]


def without_work_tree(folder):
    return {name: text for name, text in state_of(folder).items() if "status" not in name}


def test_undo_and_redo_work_after_gc(start, repository):
    shell(BEFORE, repository)
    before, session = without_work_tree(repository), start(repository)
    session.inside(RUN)
    after = without_work_tree(repository)
    assert subjects(repository, "--all", "--topo-order") == ["new", "first"]
    for changes, expected in ((backwards(session.changes), before), (session.changes, after)):
        shell("git reflog expire --expire=now HEAD main; git gc -q --prune=now", repository)
        assert revert.conflicts(changes) == []
        for _ in range(2):
            revert.apply(changes, "test")
            assert without_work_tree(repository) == expected
        assert git("fsck", "--no-dangling", cwd=repository) == ""


def test_an_unfinished_merge_is_undone(session, repository):
    session.outside("git checkout -qb t; commit a README; git checkout -q main; commit b README")
    before = state_of(repository)
    session.inside("! git merge t")
    assert "merge: unfinished" in describe_git(session.changes)
    revert.apply(backwards(session.changes), "test")
    (repository / "README").write_text("b\n")
    assert state_of(repository) == before


@pytest.mark.parametrize(
    ("later", "sentence"),
    [
        ("commit mine", "main has moved since"),
        ("echo mine >one; git add one", "one has been staged or unstaged since"),
        ("git worktree add -q ../other topic", "topic is checked out in"),
    ],
)
def test_the_users_later_work_is_a_conflict(session, repository, later, sentence):
    session.inside("commit one; git branch topic")
    shell(later, repository)
    before, changes = state_of(repository), backwards(session.changes)
    assert sentence in "\n".join(revert.conflicts(changes))
    with pytest.raises(CrenelError, match=sentence):
        revert.apply(changes, "test")
    assert state_of(repository) == before


def test_a_run_in_a_linked_worktree_is_undone(start, linked):
    session = start(linked)
    session.inside("git commit -qm one --allow-empty")
    revert.apply(backwards(session.changes), "test")
    assert subjects(linked) == ["first"]


def test_a_new_worktree_is_no_obstacle(session, repository):
    session.inside("git worktree add -q tree; cd tree; commit one")
    session.finish()
    revert.apply(backwards(session.changes), "test")
    assert git("branch", "--format=%(refname:short)", cwd=repository) == "main\n"
    revert.apply(session.changes, "test")
    assert git("status", "-sb", cwd=repository / "tree") == "## tree\n"


def test_changes_are_joined_described_and_chosen_by_path(start, repository, submodule):
    session, old = start(repository), git("rev-parse", "@", cwd=repository)[:7]
    session.inside("commit one; git branch gone")
    session.inside("mkdir d; commit d/two; git branch -qD gone")
    new = git("rev-parse", "@", cwd=repository)[:7]
    assert describe_git(session.changes) == [f"main: {old} → {new}", "index: 2 paths"]
    session.inside("cd lib/sub; commit three")
    chosen = for_paths(session.changes, [repository / "d", repository / "lib"])
    assert [change.name for change in chosen] == ["d/two", "three"]


def test_a_restored_stash_goes_under_a_newer_one(session, repository):
    session.outside("echo 1 >README; GIT_COMMITTER_DATE='1000000000 +0000' git stash push -qm old")
    session.inside("git stash drop -q")
    shell("echo 2 >README; git stash push -qm new", repository)
    revert.apply(backwards(session.changes), "test")
    assert git("stash", "list", "--format=%gs", cwd=repository) == "On main: new\nOn main: old\n"


def test_a_lock_that_a_killed_undo_left_is_removed(session, repository):
    session.inside("commit one")
    if not (child := os.fork()):
        with Directory(repository / ".git").locked_recoverably("index"):
            os._exit(0)
    os.waitpid(child, 0)
    assert (repository / ".git/index.lock").exists()
    revert.apply(backwards(session.changes), "test")
    assert git("status", "--porcelain", cwd=repository) == "?? one\n"
