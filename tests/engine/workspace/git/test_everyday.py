"""Ordinary work with git under `crenel run` goes as it does outside."""

import subprocess
from contextlib import contextmanager

import pytest

from support.fixtures import CRENEL, eventually
from support.host_git import one_backend
from support.private_git import COMMIT, shell, state_of, subjects
from support.repositories import git, serve_git

AUTHOR = 'A "B" C <a@b.test>\n'


@pytest.fixture
def succeeds(sandboxed):
    """Runs a script that must succeed without a warning, and returns its output."""

    def run(script, *flags, **options):
        result = sandboxed(f"set -e; {COMMIT}{script}", *flags, **options)
        assert result.returncode == 0, result.stderr
        assert not any(word in result.stderr for word in ("error", "quarantined", "not come back"))
        return result.stdout

    return run


@pytest.fixture
def during_run(backend, repository):
    """Runs a script while the test goes on. The run ends when the script has read its input."""

    @contextmanager
    def run(script):
        command = [*CRENEL, "run", *backend, "--", "sh", "-ec", f"{COMMIT}echo up; {script}; cat"]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        with subprocess.Popen(command, cwd=repository, text=True, **pipes) as process:
            assert process.stdout.readline() == "up\n"
            yield process
            errors = process.communicate()[1]
            assert process.returncode == 0, errors

    return run


@pytest.fixture
def url(site, upstream):
    serve_git(site, upstream)
    return site.url("/repo.git")


@pytest.mark.not_on_cluster("an isolated run leaves the user's branch and settings alone")
@pytest.mark.parametrize("where", ["repository", "linked", "submodule"])
def test_commit_and_push_with_an_upstream(succeeds, request, site, upstream, url, where):
    folder = request.getfixturevalue(where)
    git("remote", "set-url", "origin", url, cwd=folder)
    script = "git checkout -qb topic; commit new; git push -qu origin topic"
    succeeds(script, *site.allowed, cwd=folder)
    assert git("log", "-1", "--format=%an <%ae>", "topic", cwd=upstream) == AUTHOR
    assert git("rev-parse", "--abbrev-ref", "@{upstream}", cwd=folder) == "origin/topic\n"
    assert git("status", "--porcelain", "--ignored", cwd=folder) == ""


@pytest.mark.not_on_cluster("the user edits the folder that the run works in")
def test_commits_pass_both_ways_and_the_users_settings_stay(during_run, repository):
    wait = "until git rev-parse -q --verify mine && git config alias.hi; do sleep 0.05; done"
    with during_run(f"commit inner; {wait} >/dev/null; git remote get-url origin") as process:
        eventually(lambda: subjects(repository, "HEAD") == ["inner", "first"])
        shell(
            """git remote set-url origin https://a.test/new.git; git config filter.a.clean cat
            git config commit.gpgsign true; git config alias.hi '!echo hi'""",
            repository,
        )
        config = (repository / ".git/config").read_bytes()
        git("tag", "mine", cwd=repository)
        assert process.stdout.readline() == "https://a.test/new.git\n"
    assert (repository / ".git/config").read_bytes() == config
    assert subjects(repository, "mine") == ["inner", "first"]


@one_backend
def test_a_burst_of_commits_while_the_host_polls(during_run, repository):
    with during_run("for n in $(seq 60); do commit $n; done; git rebase -qf @~30; git tag end"):
        eventually(lambda: git("status", cwd=repository) and git("tag", cwd=repository))
    assert subjects(repository, "--all") == [*map(str, range(60, 0, -1)), "first"]
    assert git("status", "--porcelain", cwd=repository) == ""


def test_history_survives_its_removal_and_undo_brings_back_the_rest(sandboxed, crenel, repository):
    shell("commit one; echo notes >notes.md; echo edited >README", repository)
    before = state_of(repository)
    result = sandboxed("git checkout -- .; rm -rf .git/objects .git/refs notes.md; rm -rf .git")
    assert subjects(repository) == ["one", "first"]
    assert crenel("undo", "-y").returncode == 0
    assert state_of(repository) == before, result.stderr
    assert (repository / "README").read_text() == "edited\n"


@one_backend
def test_new_repositories_come_through(succeeds, repository, site, url):
    script = f"""git clone -q {url} clone; git clone -q --mirror {url} mirror.git
        git clone -q . local; git worktree add -q trees/one; git submodule -q add {url} vendor/sub
        git submodule -q add {url} vendor/gone; git rm -qf vendor/gone; git commit -qm sub"""
    succeeds(script, *site.allowed)
    for name in ("clone", "mirror.git", "local", "trees/one", "vendor/sub"):
        assert subjects(repository / name) == ["first"]
    assert git("status", "-suno", cwd=repository) == ""
    assert git("config", "submodule.vendor/sub.url", cwd=repository) == f"{url}\n"
    assert succeeds("git -C local log --format=%s; git -C trees/one branch --show-current") == (
        "first\none\n"
    )


@one_backend
def test_init_in_a_plain_folder(succeeds, workspace):
    succeeds("git init -q; commit new; git remote add origin git@a.test:a.git")
    assert git("log", "--format=%an <%ae>", cwd=workspace) == AUTHOR


def test_work_in_a_submodule_from_above(succeeds, repository, submodule):
    succeeds(
        """git submodule update --init; (cd lib/sub; git checkout -qb t; commit new)
        git commit -qam bump; git checkout -q --recurse-submodules @~"""
    )
    assert not (submodule / "new").exists()
    assert subjects(submodule, "t") == ["new", "first"]
    assert git("status", "--porcelain", cwd=repository) == ""


def test_a_submodule_is_initialised(succeeds, crenel, repository, submodule, site, url):
    shell(
        f"""git config -f .gitmodules submodule.lib/sub.url {url}; git commit -qam moved
        git submodule -q deinit --all; rm -r .git/modules""",
        repository,
    )
    succeeds("git submodule -q update --init", *site.allowed)
    assert git("submodule", "status", cwd=repository).startswith(" ")
    assert git("status", "--porcelain", cwd=repository) == ""
    assert "lib/sub/README" in crenel("diff", "--stat").stdout


@one_backend
def test_other_worktrees_survive_prune_and_gc(succeeds, linked):
    shell("touch staged; git add staged", linked)
    succeeds("git worktree prune; git gc -q --prune=now")
    assert git("status", "--porcelain", cwd=linked) == "A  staged\n"


@pytest.mark.not_on_cluster("a mount from outside the workspace cannot be writable")
def test_a_separate_git_directory_works_once_it_is_mounted(succeeds, workspace, tmp_path):
    git("init", "-q", f"--separate-git-dir={tmp_path}/apart", workspace)
    succeeds("commit one; git config core.pager evil", f"--mount={tmp_path}/apart:{tmp_path}/apart")
    assert subjects(workspace) == ["one"]
    assert "evil" not in (tmp_path / "apart/config").read_text()


@one_backend
@pytest.mark.parametrize("top", ["repo.git", "repo.git/tree"])
def test_a_bare_repository_with_a_worktree_in_it(succeeds, workspace, upstream, top):
    shell(f"git clone -q --bare {upstream}; git -C repo.git worktree add -q tree", workspace)
    succeeds(f"cd {workspace}/repo.git/tree; commit one", cwd=workspace / top)
    assert subjects(workspace / "repo.git", "tree") == ["one", "first"]
    assert git("status", "--porcelain", cwd=workspace / "repo.git/tree") == ""


@one_backend
def test_a_run_in_a_subfolder_says_why_git_does_not_work(sandboxed, repository):
    (folder := repository / "sub").mkdir()
    result = sandboxed("git status", cwd=folder)
    assert result.returncode == 128
    assert f"its repository, {repository}, holds other folders too" in result.stderr


def test_packed_refs_suit_gitpython_and_tags_still_peel(succeeds, repository):
    git("-c", "user.name=A", "-c", "user.email=a@b.test", "tag", "-am", "v", "v1", cwd=repository)
    header, *tags = succeeds("head -1 .git/packed-refs; git show-ref --tags -d").splitlines()
    assert "peeled" in header  # GitPython, and so aider, raises an error otherwise.
    assert tags == git("show-ref", "--tags", "-d", cwd=repository).splitlines() and len(tags) == 2
