"""When both sides change one thing, the user's change wins and the sandbox's is not lost."""

from support.private_git import subjects
from support.repositories import git


def test_both_sides_commit_on_one_branch(session, repository):
    session.inside("commit inner", sync=False)
    session.outside("commit outer")
    assert subjects(repository) == ["outer", "first"]
    assert subjects(repository, "main-from-sandbox") == ["inner", "first"]
    assert "main is kept as main-from-sandbox" in session.warnings
    seen = "git status -s; git branch"
    assert (
        session.inside(seen) == session.outside(seen) == "A  inner\n* main\n  main-from-sandbox\n"
    )
    session.inside("git commit -qm again", sync=False)
    session.outside("git commit -q --allow-empty -m second")
    assert subjects(repository, "main-from-sandbox-2") == ["again", "outer", "first"]
    assert subjects(repository, "main-from-sandbox") == ["inner", "first"]


def test_a_deletion_loses_to_a_commit_on_either_side(session, repository):
    session.outside("git branch a; git branch b")
    move = "git branch -f {} $(git commit-tree -p @ -m {} @^{{tree}}); git branch -qD {}"
    session.inside(move.format("a", "inner", "b"), sync=False)
    session.outside(move.format("b", "outer", "a"))
    assert subjects(repository, "a-from-sandbox")[0] == "inner"
    assert session.inside("git log -1 --format=%s b") == "outer\n"


def test_a_branch_and_a_folder_of_branches(session, repository):
    session.inside("git checkout -qb a/b; commit inner", sync=False)
    session.outside("git branch a")
    assert subjects(repository, "a-b-from-sandbox")[0] == "inner"
    assert git("branch", "--show-current", cwd=repository) == "main\n"
    assert session.inside("git branch --format='%(refname:short)'").split() == [
        "a",
        "a-b-from-sandbox",
        "main",
    ]
    session.inside("git checkout -q main; git branch -qD a; git branch a/c")
    assert subjects(repository, "a/c") == ["first"]


def test_both_sides_stage_one_path(session, repository):
    session.inside("echo inner >README; git add README; touch a; git add a", sync=False)
    session.outside("echo outer >README; rm a; mkdir a; touch a/b; git add .")
    seen = "git show :README; git ls-files"
    assert session.inside(seen) == session.outside(seen) == "outer\nREADME\na/b\n"


def test_a_detached_commit_survives_the_users_checkout(session, repository):
    session.inside("git checkout -q --detach; commit inner", sync=False)
    session.outside("git checkout -qb mine")
    assert subjects(repository, "HEAD-from-sandbox")[0] == "inner"
    assert session.inside("git branch --show-current") == "mine\n"


def test_a_branch_of_another_worktree_stays_put(start, repository, linked):
    session = start(repository)
    session.inside("! git checkout -q linked; commit one; git update-ref refs/heads/linked @")
    assert subjects(linked) == ["first"]
    assert "another worktree has it checked out" in session.warnings
    git("checkout", "-qb", "other", cwd=linked)
    session.sync()
    session.inside("git checkout -q linked; ! git checkout -q other")


def test_a_lock_on_either_side_only_delays(session, repository):
    (lock := repository / ".git/index.lock").touch()
    session.inside("commit one")
    assert subjects(repository) == ["first"]
    lock.unlink()
    session.inside("touch .git/index.lock")
    session.outside("commit two")
    assert session.inside("git log -1 --format=%s; rm .git/index.lock") == "one\n"
    assert session.inside("git log -1 --format=%s; git status -s") == "two\n"
    assert session.warnings == ""


def test_two_runs_share_a_repository(start, repository):
    first, second = start(repository), start(repository)
    first.inside("commit one")
    second.sync()
    second.inside("commit two; git gc -q")
    first.sync()
    first.inside("commit three", sync=False)
    second.inside("commit four")
    first.finish()
    second.finish()
    assert subjects(repository) == ["four", "two", "one", "first"]
    assert subjects(repository, "main-from-sandbox")[0] == "three"


def test_two_spellings_of_a_branch_where_case_is_ignored(session, repository):
    session.outside("git config core.ignoreCase true")
    session.inside("git branch MAIN $(git commit-tree -m other @^{tree})")
    assert subjects(repository, "MAIN-from-sandbox") == ["other"]


def test_the_user_purges_the_sandboxs_commits(session, repository):
    session.inside("commit one")
    session.inside("commit two")
    purged = git("rev-parse", "@", cwd=repository).strip()
    session.outside(
        "git reset -q --hard @~2; git reflog expire --expire=now --all; git gc -q --prune=now"
    )
    session.inside("commit three; git reset -q")
    assert subjects(repository) == ["three", "first"]
    session.outside(f"git fsck; ! git cat-file -e {purged}")
    assert session.events == []
