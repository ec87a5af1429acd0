"""What one side does with git reaches the other."""

import pytest

from support.backends import need
from support.private_git import shell, state_of, subjects
from support.repositories import git

CONFLICT = """git checkout -qb topic; commit one; commit theirs README; commit two
    git checkout -q main; commit ours README"""
LFS = "git lfs install --skip-repo >/dev/null; git lfs track '*.bin'; git add .; git commit -qm lfs"


def test_commits_branches_tags_and_staged_changes_come_back(session, repository):
    session.inside(
        """git checkout -qb topic --track origin/main; commit one; git tag -am note v1
        echo staged >two; git add two; touch later; git add -N later"""
    )
    assert subjects(repository) == subjects(repository, "v1") == ["one", "first"]
    assert git("status", "-sb", cwd=repository).splitlines() == [
        "## topic...origin/main [ahead 1]",
        " A later",
        "A  two",
    ]
    assert git("rev-parse", "--abbrev-ref", "@{-1}", cwd=repository) == "main\n"
    assert git("reflog", "-1", "--format=%gs", "topic", cwd=repository) == "commit: one\n"
    assert git("fsck", "--strict", "--no-dangling", cwd=repository) == ""
    assert (session.sync(), session.events) == ([], [])


def test_the_users_work_reaches_the_sandbox(session, repository):
    session.inside("git config alias.mine status; git branch old")
    session.outside(
        """git checkout -qb topic; commit one; git branch -qD old; git gc -q --prune=now
        echo more >>one; git stash -q; echo staged >two; git add two
        git remote set-url origin https://user:token@a.test/new.git"""
    )
    seen = "git mine -sb; git branch; git stash list --format=%gs; git remote get-url origin"
    assert session.inside(seen).splitlines() == [
        "## topic",
        "A  two",
        "  main",
        "* topic",
        git("stash", "list", "--format=%gs", cwd=repository).strip(),
        "https://a.test/new.git",
    ]
    assert session.inside("git rev-parse --abbrev-ref @{-1}") == "main\n"
    assert "token" in git("remote", "get-url", "origin", cwd=repository)
    assert [change.name for change in session.changes] == ["refs/heads/old"]


def test_a_refreshed_index_is_not_sent_back_and_forth(session, repository):
    before = (repository / ".git/index").read_bytes()
    session.inside("touch -d 2001-01-01 README; git status")
    assert (repository / ".git/index").read_bytes() == before


def test_stashes_of_both_sides_are_merged(session, repository):
    session.outside("echo 0 >README; git stash push -qm old")
    session.inside("echo 1 >README; git stash push -qm inner; git stash drop -q 1", sync=False)
    session.outside("echo 2 >README; git stash push -qm outer")
    listing = "git stash list --format=%gs | sort"
    assert session.inside(listing) == session.outside(listing) == "On main: inner\nOn main: outer\n"
    session.inside("git stash clear")
    assert session.outside(listing) == ""


def test_a_commit_that_no_ref_names_is_kept_out_of_sight(session, repository):
    oid = session.inside("git checkout -q --detach; commit one; git rev-parse @; git checkout -q -")
    git("gc", "-q", "--prune=now", cwd=repository)
    assert subjects(repository, oid.strip()) == ["one", "first"]
    assert subjects(repository, "--all") == ["first"]


def test_gc_inside_changes_nothing_outside(session, repository):
    session.inside("commit one; git tag -am note v1")
    before = state_of(repository)
    session.inside("git gc -q --prune=now; git repack -qad; git fsck")
    assert state_of(repository) == before
    session.inside("commit two; git gc -q")
    assert subjects(repository) == ["two", "one", "first"]


@pytest.mark.parametrize("ending", ["--abort", "--continue"])
@pytest.mark.parametrize(
    "operation",
    [
        "merge topic",
        "rebase main topic",
        "rebase --apply main topic",
        "rebase --rebase-merges --update-refs --autostash -Xpatience main topic",
        "cherry-pick ..topic",
        "revert --no-edit topic~1",
        "am -3 --whitespace=fix .git/patches",
    ],
)
def test_an_unfinished_operation_is_ended_on_the_host(start, repository, operation, ending):
    shell(CONFLICT, repository)
    session = start(repository)
    session.inside(f"git format-patch --stdout ..topic >.git/patches; ! git {operation}")
    assert git("--no-optional-locks", "status", cwd=repository) == session.inside("git status")
    resolve = "echo both >README; git add README; " if ending == "--continue" else ""
    session.outside(f"{resolve}GIT_EDITOR=true git {operation.split()[0]} {ending}")
    assert git("status", "--porcelain", cwd=repository) == ""
    assert git("status", cwd=repository) == session.inside("git status")
    assert ((repository / "README").read_text() == "both\n") == (ending == "--continue")
    session.finish()
    assert session.warnings == ""


def test_a_bisect_is_finished_on_the_host(session):
    session.inside("for n in 1 2 3 4; do commit $n; done; git bisect start @ @~4")
    assert "is the first bad commit" in session.outside("git bisect run test ! -e 3").replace(
        "'", ""
    )
    session.outside("git bisect reset")
    assert session.inside("git branch --show-current; git for-each-ref refs/bisect") == "main\n"


@pytest.mark.parametrize("sparse_index", ["--sparse-index", "--no-sparse-index"])
def test_sparse_checkout(session, repository, sparse_index):
    session.inside(f"mkdir a b; commit a/x; commit b/y; git sparse-checkout set {sparse_index} a")
    assert git("sparse-checkout", "list", cwd=repository) == "a\n"
    assert git("status", "--porcelain", cwd=repository) == ""
    session.outside("git sparse-checkout set b; commit b/z")
    assert session.inside("git sparse-checkout list; git status --porcelain; ls b") == "b\ny\nz\n"


def test_only_upstreams_and_new_remotes_come_back_of_the_settings(session, repository, upstream):
    session.inside(
        """git remote add first https://a.test/a.git; git remote add gone https://a.test/b.git
        git remote add local /tmp/a.git; git branch -q one origin/main
        git config user.name Other; git remote set-url origin https://a.test/c.git
        git config remote.origin.pushurl https://a.test/c.git"""
    )
    session.inside("git remote rename first fork; git remote remove gone; git branch -m one two")
    session.inside("git config --add remote.fork.fetch '+refs/heads/*:refs/heads/*'")
    listed = git(
        "config", "--local", "--get-regexp", r"^(remote|user|branch\.[ot])", cwd=repository
    )
    assert set(listed.splitlines()) == {
        f"remote.origin.url {upstream}",
        "remote.origin.fetch +refs/heads/*:refs/remotes/origin/*",
        "remote.fork.url https://a.test/a.git",
        "remote.fork.fetch +refs/heads/*:refs/remotes/fork/*",
        "branch.two.remote origin",
        "branch.two.merge refs/heads/main",
    }


def test_no_token_of_the_real_directory_is_shown(start, repository):
    url = "https://user:SECRET@a.test/a.git"
    shell(
        f"""git remote set-url origin {url}; echo {url} >.git/FETCH_HEAD; echo {url} >.git/notes
        GIT_REFLOG_ACTION="pull {url}" git commit -q --allow-empty -m one""",
        repository,
    )
    assert start(repository).inside("grep -rl SECRET .git /crenel || git reflog | wc -l") == "2\n"


def test_lfs_files_go_both_ways(start, repository):
    need("git-lfs")
    shell(f"{LFS}; git checkout -qb old; commit before a.bin; git checkout -q main", repository)
    session = start(repository)
    assert session.inside("git checkout -q old; cat a.bin; commit inner b.bin") == "before\n"
    assert git("show", "@:b.bin", cwd=repository).startswith("version https://git-lfs")
    assert (
        session.outside("rm b.bin; git checkout -q .; cat b.bin; commit outer c.bin") == "inner\n"
    )
    assert session.inside("rm c.bin; git checkout -q .; cat c.bin") == "outer\n"


def test_the_hosts_lfs_files_can_be_pushed(start, repository):
    need("git-lfs")
    shell(f"{LFS}; commit 1 a.bin", repository)
    session = start(repository)
    session.outside("commit 2 a.bin; commit 3 a.bin")
    script = """git init -q --bare /tmp/a.git; git remote add a file:///tmp/a.git
        git lfs push a main >&2; cat /tmp/a.git/lfs/objects/*/*/* | sort"""
    assert session.inside(script) == "1\n2\n3\n"


def test_an_lfs_file_that_does_not_match_its_name_stays(session, repository):
    name = f"lfs/objects/aa/aa/{'a' * 64}"
    session.inside(f"mkdir -p .git/lfs/objects/aa/aa; echo x >.git/{name}; commit one")
    assert not (repository / ".git" / name).exists()


def test_work_is_recovered_after_a_kill(session, repository):
    session.inside("commit one")
    session.inside("commit two; git branch topic; echo 3 >README; git stash -q", sync=False)
    session.outside("git tag mine", sync=False)
    session.reopen()
    session.finish()
    assert subjects(repository, "topic") == subjects(repository) == ["two", "one", "first"]
    assert git("tag", cwd=repository) == "mine\n"
    assert git("show", "stash:README", cwd=repository) == "3\n"
    session.reopen()
    assert session.repositories.finish() == []
