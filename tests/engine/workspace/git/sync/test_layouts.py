"""Each layout that git supports is synced, or the banner says why not."""

import os
import subprocess

import pytest

from crenel.engine.workspace.git.sync import startup
from support.private_git import shell, state_of, subjects
from support.repositories import git

HISTORY = "commit a; commit b; git push -q; git -C {0} config uploadpack.allowFilter true"


def need_reftable():
    if (
        "ref-format"
        not in subprocess.run(["git", "init", "-h"], capture_output=True, text=True).stdout
    ):
        pytest.skip("this git has no reftable")


def both_ways(session, folder="."):
    """Commits and stashes on each side, and compares what the two then see."""
    session.inside(f"cd {folder}; git checkout -qb topic; commit inner; echo >inner; git stash -q")
    session.outside(f"cd {folder}; git stash pop -q; git commit -qam outer; touch x; git add x")
    seen = f"cd {folder}; git log -2 --format=%s; git status -s; git branch --show-current"
    assert session.inside(seen) == session.outside(seen) == "outer\ninner\nA  x\ntopic\n"
    session.inside(f"cd {folder}; git stash -q; git gc -q; git fsck --no-dangling")
    session.finish()
    assert (
        session.outside(f"cd {folder}; git stash show --name-only; git fsck", sync=False)[:2]
        == "x\n"
    )
    assert session.events == []


@pytest.mark.parametrize(
    "set_up",
    [
        "git init -q",
        "git init -q --object-format=sha256; commit a",
        "git init -q --ref-format=reftable; commit a; echo >a; git stash -q",
        "git init -q; commit a; git gc -q",
        "git init -q; git config core.splitIndex true; commit a",
        "git init -q; git config feature.manyFiles true; mkdir d; commit d/a; commit d/b",
        "git init -q --separate-git-dir=apart; echo /apart >apart/info/exclude",
        "git init -q; mv .git apart; ln -s apart .git; echo /apart >apart/info/exclude",
    ],
)
def test_a_repository(start, workspace, set_up):
    if "reftable" in set_up:
        need_reftable()
    shell(set_up, workspace)
    both_ways(start(workspace))


@pytest.mark.parametrize("where", ["linked", "submodule"])
def test_a_workspace_whose_git_directory_is_outside(start, request, repository, where):
    folder = request.getfixturevalue(where)
    shell("echo private >staged; git add staged", repository)
    session = start(folder)
    session.inside(f"test ! -e {repository}/README; test ! -e {repository}/.git/index")
    both_ways(session)
    assert git("diff", "--cached", "--name-only", cwd=repository) == "staged\n"


@pytest.mark.parametrize(
    "set_up", ["git init -q inner", "git worktree add -q inner", "git submodule -q add {} inner"]
)
def test_a_repository_within_another(start, repository, upstream, set_up):
    shell(set_up.format(upstream), repository)
    both_ways(start(repository), "inner")


@pytest.mark.parametrize("top", [".", "repo.git", "repo.git/tree"])
def test_a_worktree_in_its_bare_repository(start, workspace, upstream, top):
    shell(f"git clone -q --bare {upstream}; git -C repo.git worktree add -q tree", workspace)
    both_ways(start(workspace / top), os.path.relpath("repo.git/tree", top))


def test_a_bare_repository_takes_a_push_unless_it_is_tracked_files(start, repository):
    shell("git clone -q --bare . spare.git; cp -r spare.git fixture; git add fixture", repository)
    session = start(repository)
    session.inside("commit one; git push -q spare.git main; git config -f fixture/config a.b c")
    assert subjects(repository / "spare.git") == ["one", "first"]
    assert git("diff", "--name-only", cwd=repository) == "fixture/config\n"


def test_a_shallow_clone_is_deepened(start, repository, upstream, tmp_path):
    shell(HISTORY.format(upstream), repository)
    git("clone", "-q", "--depth=1", f"file://{upstream}", clone := tmp_path / "clone")
    session = start(clone, shown=[upstream])
    session.inside("commit c; git fetch -q --deepen=1")
    assert subjects(clone) == ["c", "b", "a"]
    session.inside("git fetch -q --unshallow")
    assert subjects(clone) == ["c", "b", "a", "first"]
    assert not (clone / ".git/shallow").exists()
    both_ways(session)


def test_a_shallow_fetch_comes_back(start, workspace, upstream, tmp_path):
    git("clone", "-q", upstream, other := tmp_path / "other")
    shell(HISTORY.format(upstream), other)
    git("init", "-q", workspace)
    session = start(workspace, shown=[upstream])
    session.inside(f"git fetch -q --depth=1 file://{upstream} main:theirs")
    assert subjects(workspace, "theirs") == ["b"]
    both_ways(session)


@pytest.mark.parametrize("kind", ["blob:none", "tree:0"])
def test_a_partial_clone(start, repository, upstream, tmp_path, kind):
    shell(HISTORY.format(upstream) + "; mkdir d; commit d/1; git push -q", repository)
    git(
        "clone", "-q", "--sparse", f"--filter={kind}", f"file://{upstream}", clone := tmp_path / "c"
    )
    shell("commit 2 d/1; commit 3 d/1; commit c; git push -q", repository)
    session = start(clone, shown=[upstream])
    session.inside("git pull -q")
    assert subjects(clone) == subjects(repository)
    assert git("show", "@~2:d/1", cwd=clone) == "2\n"
    both_ways(session)


def test_borrowed_objects_are_shown_only_with_consent(start, workspace, upstream):
    git("clone", "-q", "--shared", upstream, workspace)
    session = start(workspace)
    assert f"--mount {upstream}/objects" in session.notes
    session.inside("! git show")
    both_ways(start(workspace, mounted=[upstream]))


def test_a_local_clone_made_inside_works_on_the_host(session, repository):
    session.inside("commit one; git clone -q . copy")
    session.finish()
    assert subjects(repository / "copy") == ["one", "first"]


@pytest.mark.parametrize(
    "pointer",
    [
        "echo gitdir: {0}/.git >.git",
        "ln -s {0}/.git .git",
        "cp {0}/../linked/.git .git",
        "git init -q; echo {0}/.git >.git/commondir",
        "git init -q; rm -r .git/objects; ln -s {0}/.git/objects .git",
        "git init -q; mkdir .git/logs; ln -s {0}/README .git/logs/HEAD",
    ],
)
def test_an_earlier_sandboxs_pointer_exposes_nothing(start, repository, linked, tmp_path, pointer):
    (folder := tmp_path / "other").mkdir()
    shell(pointer.format(repository), folder)
    session, before = start(folder), state_of(repository)
    session.inside(f"! git cat-file -p {git('rev-parse', '@', cwd=repository)}")
    session.inside("commit one", check=False)
    assert session.notes
    assert state_of(repository) == before


def test_a_separate_git_directory_needs_consent(start, workspace, tmp_path):
    git("init", "-q", f"--separate-git-dir={tmp_path}/apart", workspace)
    assert f"add --mount {tmp_path}/apart" in start(workspace).notes
    both_ways(start(workspace, mounted=[tmp_path / "apart"]))


def test_without_git_on_the_host_it_is_read_only(start, repository, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("PATH", os.devnull)
        session = start(repository)
    assert "is read-only, since the host has no git" in session.notes
    session.inside("git log; ! touch .git/x")


def test_repositories_past_the_limit_are_read_only(start, repository, monkeypatch):
    monkeypatch.setattr(startup, "REPOSITORY_LIMIT", 2)
    shell("for name in a b c; do git init -q $name; done", repository)
    session = start(repository)
    assert "b/.git and 1 more are read-only" in session.notes
    session.inside("touch .git/x a/.git/x; ! touch c/.git/x")


@pytest.mark.parametrize("where", ["repository", "linked"])
def test_a_submodule_added_inside(start, request, upstream, trap, where):
    folder = request.getfixturevalue(where)
    session = start(folder, shown=[upstream])
    session.inside(
        f"""{trap.functions} git submodule -q add {upstream} lib/new; cd lib/new; commit inner
        git -C ../.. commit -qam added; own=$(git rev-parse --git-dir)
        monitor $own/config; hook $own/hooks"""
    )
    session.finish()
    assert git("status", "--porcelain", cwd=folder) == ""
    assert subjects(folder / "lib/new") == ["inner", "first"]
    assert git("remote", "get-url", "origin", cwd=folder / "lib/new") == f"{upstream}\n"
    assert git("submodule", "status", cwd=folder).startswith(" ")
    assert not trap.springs(folder, folder / "lib/new")


@pytest.mark.parametrize("more", ["true", "rm -r .git/modules"])
def test_a_submodule_initialised_inside(start, repository, submodule, upstream, more):
    shell(f"git submodule -q deinit lib/sub; {more}", repository)
    session = start(repository, shown=[upstream])
    session.inside("git submodule -q update --init; cd lib/sub; commit inner")
    session.reopen()
    session.finish()
    assert subjects(submodule) == ["inner", "first"]
    assert git("status", "--porcelain", cwd=submodule) == ""
    assert git("status", "--porcelain", cwd=repository) == " M lib/sub\n"


@pytest.mark.parametrize("options", ["", "--ref-format=reftable"])
def test_worktrees_added_inside(start, workspace, tmp_path, options):
    if options:
        need_reftable()
    shell(f"git init -q {options}; commit first", workspace)
    session = start(workspace)
    session.inside(
        """git worktree add -q trees/one; git worktree add -q --detach two
        git worktree add -q /tmp/three; (cd /tmp/three; commit three)
        (cd two; commit two); cd trees/one; commit one; touch staged; git add staged"""
    )
    session.outside(f"git worktree add -q {tmp_path}/two")
    session.finish()
    assert git("status", "-sb", cwd=workspace / "trees/one") == "## one\nA  staged\n"
    assert subjects(workspace / "two") == ["two", "first"]
    assert subjects(tmp_path / "two") == ["first"]
    assert subjects(workspace, "three") == ["three", "first"]
    assert len(git("worktree", "list", cwd=workspace).splitlines()) == 4
    assert session.events == []


def test_a_reftable_made_anew_is_read(session, repository):
    need_reftable()
    session.inside("rm -rf .git || true; git init -qb main --ref-format=reftable; commit anew")
    session.finish()
    assert subjects(repository, "main-from-sandbox") == ["anew"]
