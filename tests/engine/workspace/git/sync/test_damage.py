"""Nothing that a sandbox does to the files of its git directory harms the real one."""

import shutil

import pytest

from crenel.engine.util.errors import CrenelError
from support.private_git import state_of, subjects
from support.repositories import git

WRECKS = [
    "rm -rf .git || true",
    "rm -rf .git/objects .git/refs",
    "rm -rf .git/refs",
    "rm -rf .git/refs/*",
    "rm -rf .git/logs",
    "rm .git/packed-refs",
    ": >.git/packed-refs",
    "rm .git/index",
    "rm .git/HEAD",
    "rm -rf .git || true; git init -q",
    "rm -rf .git/objects .git/refs; git init -q; git gc -q || true",
    "echo rubbish >.git/HEAD",
    "echo rubbish >.git/index",
    "echo rubbish >.git/refs/heads/main",
    "echo '[' >.git/config",
    "rm .git/index; mkfifo .git/index",
    "mkfifo .git/refs/heads/pipe .git/MERGE_HEAD .git/objects/pack/pack-1.idx",
    "truncate -s 1T .git/index .git/packed-refs",
    "rm -r .git/refs .git/logs; ln -s /etc .git/refs; ln -s /etc .git/logs",
    "chmod 0 .git/refs .git/index .git/objects",
]


@pytest.mark.parametrize("wreck", WRECKS)
def test_a_wrecked_directory_changes_nothing(session, repository, wreck):
    session.inside("commit one; git branch topic origin/main; echo 2 >one; git stash -q")
    before = state_of(repository)
    session.inside(wreck)
    session.sync()
    session.finish()
    assert state_of(repository) == before
    assert git("fsck", "--no-dangling", cwd=repository) == ""


def test_commits_in_a_repository_made_anew_get_another_name(session, repository):
    session.inside("rm -rf .git || true; git init -qb main; git add .; commit anew")
    assert "no longer synced" in session.warnings
    session.finish()
    assert subjects(repository) == ["first"]
    assert subjects(repository, "main-from-sandbox") == ["anew"]


def test_a_commit_before_a_spoilt_head_is_kept(session, repository):
    session.inside("commit one; echo rubbish >.git/HEAD")
    session.finish()
    assert subjects(repository, "main-from-sandbox") == ["one", "first"]


def test_a_mended_head_is_synced_again(session, repository):
    session.inside("mv .git/HEAD .git/aside")
    session.inside("mv .git/aside .git/HEAD; commit one")
    assert (subjects(repository), session.warnings) == (["one", "first"], "")


@pytest.mark.parametrize("name", ["logs", "logs/HEAD", "info", "refs/heads", "config", "HEAD"])
def test_no_write_for_the_sandbox_follows_a_link(session, tmp_path, name):
    (folder := tmp_path / "elsewhere").mkdir()
    (file := folder / "file").write_text("mine")
    target = file if name in ("logs/HEAD", "config", "HEAD") else folder
    session.inside(f"rm -r .git/{name}; ln -s {target} .git/{name}", sync=False)
    session.outside(
        "git checkout -qb a/b; commit one; echo x >>.git/info/exclude; git config a.b c"
    )
    assert ([*folder.iterdir()], file.read_text()) == ([file], "mine")


def test_a_malformed_object_holds_up_only_its_own_ref(session, repository):
    session.inside(
        r"""tree=$(printf '100644 blob %s\t.git\n' $(git rev-parse @:README) | git mktree)
        git branch bad $(git commit-tree -m bad $tree); commit good"""
    )
    assert subjects(repository, "--all") == ["good", "first"]
    assert "bad has not come back" in session.warnings
    session.finish()
    [aside] = repository.glob(".git/crenel-refused-*")
    assert "hasDotgit" in session.warnings and str(aside) in session.warnings
    shutil.rmtree(session.folder)
    assert subjects(aside, "bad") == ["bad"]
    assert git("fsck", "--no-dangling", cwd=repository) == ""


def test_an_old_harmless_flaw_comes_back(session, repository):
    session.inside(
        r"""who='A <a@a.test> 1 +051800'
        printf "tree $(git rev-parse @^{tree})\nauthor $who\ncommitter $who\n\nold\n" >.git/text
        git branch old $(git hash-object -t commit -w --literally .git/text)"""
    )
    assert subjects(repository, "old") == ["old"]


def test_a_commit_whose_files_are_missing_stays(session, repository):
    session.inside("commit one; rm .git/objects/$(git rev-parse @:one | sed 's,..,&/,')")
    assert subjects(repository) == ["first"]
    assert git("fsck", "--no-dangling", cwd=repository) == ""


def test_the_sandbox_cannot_cut_the_history_short(session, repository):
    session.inside("commit one; git rev-parse @ >.git/shallow; commit two")
    assert subjects(repository) == ["two", "one", "first"]


def test_a_malformed_shallow_commit_holds_nothing_back(session, repository):
    session.inside(
        """commit one
        echo rubbish | git hash-object -w -t commit --literally --stdin >.git/shallow"""
    )
    assert subjects(repository) == ["one", "first"]
    assert not (repository / ".git/shallow").exists()


def test_refs_that_would_mislead_the_user_do_not_come_back_as_they_are(session, repository):
    session.inside(
        """other=$(git commit-tree -m other @^{tree}); git replace main $other
        git tag main $other; git update-ref refs/heads/origin/main $other
        git symbolic-ref refs/heads/alias refs/heads/main; git symbolic-ref HEAD refs/tags/main"""
    )
    assert subjects(repository, "main") == subjects(repository, "origin/main") == ["first"]
    assert git("for-each-ref", "--format=%(refname)", cwd=repository).split() == [
        "refs/heads/main",
        "refs/heads/origin-main-from-sandbox",
        "refs/remotes/origin/HEAD",
        "refs/remotes/origin/main",
        "refs/tags/main-from-sandbox",
    ]
    assert git("symbolic-ref", "HEAD", cwd=repository) == "refs/heads/main\n"


def test_the_user_replaces_the_real_directory(session, repository):
    session.inside("commit one", sync=False)
    (repository / ".git").rename(old := repository.parent / "old")
    git("init", "-q", cwd=repository)
    session.sync()
    assert "was removed or replaced on the host" in session.warnings
    assert session.repositories.work_trees == {}
    with pytest.raises(CrenelError, match="did not come back"):
        session.finish()
    assert git("for-each-ref", cwd=repository) == ""
    shutil.rmtree(repository / ".git")
    old.rename(repository / ".git")
    session.reopen()
    session.finish()
    assert subjects(repository) == ["one", "first"]
