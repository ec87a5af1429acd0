"""Worktrees and submodules that either side adds, moves or removes while the run is live."""

import pytest

from crenel.engine.workspace.git import revert
from crenel.engine.workspace.git.changes import describe_git, net
from support.private_git import shell, subjects
from support.repositories import git

LISTING = "git worktree list --porcelain"


def assert_same(session, script):
    seen = session.inside(script)
    assert seen == session.outside(script)
    return seen


@pytest.mark.parametrize("adder", ["inside", "outside"])
def test_a_new_worktree_works_on_both_sides_at_once(session, adder):
    getattr(session, adder)("git worktree add -q .claude/worktrees/x")
    session.inside("cd .claude/worktrees/x; commit inner; touch a; git add a")
    session.outside("cd .claude/worktrees/x; commit outer; touch b; git add b")
    seen = "cd .claude/worktrees/x; git log --format=%s; git status -sb"
    assert assert_same(session, seen) == "outer\ninner\nfirst\n## x\nA  b\n"
    session.outside("! git checkout -q x")
    session.reopen()
    session.finish()
    assert session.outside(seen, sync=False) == "outer\ninner\nfirst\n## x\nA  b\n"
    assert session.events == []


@pytest.mark.parametrize("adder", ["inside", "outside"])
@pytest.mark.parametrize("mover", ["inside", "outside"])
def test_a_worktree_is_moved(session, adder, mover):
    getattr(session, adder)("git worktree add -q x")
    getattr(session, mover)("git worktree move x y")
    assert "/y\n" in assert_same(session, LISTING)


@pytest.mark.parametrize("remover", ["inside", "outside"])
def test_the_sandboxs_worktree_is_removed_with_its_branch(session, repository, remover):
    before = session.outside(LISTING)
    session.inside("git worktree add -q x; cd x; commit inner; echo staged >a; git add a")
    blob = git("rev-parse", ":a", cwd=repository / "x").strip()
    getattr(session, remover)("git worktree remove -f x; git branch -qD x")
    assert assert_same(session, LISTING) == before
    assert assert_same(session, "git branch") == "* main\n"
    session.finish()
    assert session.events == []
    undone = [each._replace(old=each.new, new=each.old) for each in net(session.changes)]
    assert revert.conflicts([each for each in undone if each.kind != "ref"]) == []
    if remover == "inside":
        assert describe_git(session.changes) == []
        shell(f"git gc -q --prune=now; git cat-file -e {blob}", repository)


def test_the_user_removes_worktrees(start, repository, linked):
    shell("git worktree add -q x", repository)
    session = start(repository)
    session.outside(f"git worktree remove x; git worktree remove {linked}")
    assert assert_same(session, LISTING).count("worktree ") == 1
    session.finish()
    assert not (repository / ".git/worktrees").exists()


def test_a_failed_removal_leaves_the_users_worktree_its_branch(start, repository):
    shell("git worktree add -q x; cd x; commit mine", repository)
    session = start(repository)
    session.inside("! git worktree remove x; git branch -qD x")
    assert subjects(repository / "x") == ["mine", "first"]
    assert "x was not deleted" in session.warnings
    assert_same(session, LISTING)


def test_a_new_worktree_outside_the_workspace_shows_only_its_head(session, tmp_path):
    session.outside(f"git worktree add -q {tmp_path}/apart")
    session.inside("! git checkout -q apart; test ! -e .git/worktrees/apart/index")


def test_a_worktree_with_submodules_waits_for_the_end(start, repository, submodule):
    session = start(repository)
    session.inside("git worktree add -q x")
    assert not (repository / ".git/worktrees").exists()
    session.finish()
    assert git("status", "--porcelain", cwd=repository / "x") == ""


def test_a_spoilt_worktrees_folder_holds_nothing_up(session, repository, tmp_path):
    (elsewhere := tmp_path / "elsewhere").mkdir()
    session.inside(f"ln -s {elsewhere} .git/worktrees; commit one", sync=False)
    session.outside("git worktree add -q x")
    assert subjects(repository) == ["one", "first"]
    assert not any(elsewhere.iterdir())


@pytest.mark.parametrize("options", ["", "--name a/b"])
def test_the_user_adds_a_submodule(session, repository, upstream, options):
    session.outside(f"git submodule -q add {options} {upstream} lib; git commit -qm added")
    session.inside("git status; cd lib; git checkout -qb topic; commit inner; git gc -q")
    session.outside("cd lib; commit outer; git gc -q")
    session.inside("git commit -qam moved; cd lib; git fsck")
    assert assert_same(session, "git status -s; git -C lib log --format=%s") == (
        "outer\ninner\nfirst\n"
    )
    session.inside("cd lib; commit last", sync=False)
    session.reopen()
    session.finish()
    assert subjects(repository / "lib")[0] == "last"
    assert session.events == []


def test_the_user_adds_a_submodule_that_has_one(session, repository, upstream, tmp_path):
    git("clone", "-q", upstream, outer := tmp_path / "outer")
    shell(f"git submodule -q add {upstream} inner; git commit -qm inner", outer)
    session.outside(f"git submodule -q add {outer} lib; git submodule -q update --init --recursive")
    assert "lib/inner" in assert_same(session, "git status -s; git submodule status --recursive")
    session.inside("rm -rf .git/modules/lib; git init -q --bare .git/modules/lib")
    session.finish()
    assert subjects(repository / "lib") == ["inner", "first"]
