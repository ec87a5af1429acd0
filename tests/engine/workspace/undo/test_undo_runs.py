"""Diff, undo and redo of what real sandboxes did."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from crenel.engine.workspace.attribution.rules import FileSystem
from crenel.engine.workspace.checkpoints.store import FILE_LIMIT
from support import mutations
from support.backends import PYTHON_MOUNTS, need
from support.checkpoints import one_backend, put
from support.fixtures import eventually
from support.repositories import git
from support.steps import as_git_sees, build, crenel_as_user, tree

COMMIT = "git -c user.name=A -c user.email=a@a.test commit -q"


@pytest.fixture
def repository(workspace):
    need("git")
    git("init", "-q", "-b", "main", cwd=workspace)
    (workspace / "code").write_text("committed\n")
    git("add", ".", cwd=workspace)
    git("commit", "-qm", "first", cwd=workspace)
    (workspace / "code").write_text("committed\nuncommitted\n")
    (workspace / "notes.md").write_text("untracked\n")
    return workspace


def state(repository):
    """The files, the refs and what is staged."""
    questions = ("for-each-ref", "symbolic-ref HEAD", "ls-files --stage", "stash list")
    return tree(repository), [git(*each.split(), cwd=repository) for each in questions]


def succeeded(done):
    assert done.returncode == 0, done.stderr
    return done


@pytest.mark.parametrize(
    ("backend", "seed"),
    [("docker", 0), *(("bubblewrap", seed) for seed in range(1, 7))],
    indirect=["backend"],
)
def test_random_changes_are_undone_redone_and_reproduced(sandboxed, cli, workspace, tmp_path, seed):
    need("git")
    mutations.mutate(workspace, f"tree {seed}", 150)
    # What the user cannot read is in no checkpoint.
    subprocess.run(["chmod", "-R", "u+rX", workspace], check=True)
    before, source = tree(workspace), Path(mutations.__file__).read_text()
    succeeded(sandboxed([sys.executable, "-c", source, str(seed), "100"], *PYTHON_MOUNTS))
    after = tree(workspace)
    assert after != before
    for command, expected in (("undo", before), ("redo", after), ("undo", before)):
        crenel_as_user(workspace, command, "-y")
        assert tree(workspace) == expected
    copy = build(tmp_path / "copy", before)
    subprocess.run(["git", "apply"], input=crenel_as_user(workspace, "diff"), cwd=copy, check=True)
    files = map(json.loads, succeeded(cli("diff", "--output=json")).stdout.splitlines())
    differing = as_git_sees(tree(copy)).items() ^ as_git_sees(after).items()
    assert len({path for path, _ in differing}) <= sum(file["unread"] for file in files)


@pytest.mark.not_on_cluster("an isolated run destroys nothing of the user's")
@pytest.mark.parametrize("script", ["rm -rf .git/objects .git/refs notes.md", "git checkout -- ."])
def test_g3_destroyed_work_comes_back(sandboxed, crenel, repository, script):
    before = state(repository)
    assert "crenel undo" in sandboxed(script).stderr
    assert tree(repository) != before[0]
    succeeded(crenel("undo", "-y"))
    assert state(repository) == before
    git("fsck", cwd=repository)


@pytest.mark.not_on_cluster("an isolated run leaves the user's branch and settings alone")
def test_commits_branches_and_the_index_move_back(sandboxed, crenel, repository):
    before = state(repository)
    script = f"{COMMIT} -am one; git checkout -qb topic; echo x > new; git add new; {COMMIT} -m two"
    assert "topic" in succeeded(sandboxed(f"{script}; git add notes.md; git tag v1")).stderr
    after = state(repository)
    for command, expected in (("undo", before), ("redo", after)):
        succeeded(crenel(command, "-y"))
        assert state(repository) == expected


@one_backend
def test_some_paths_are_unstaged_and_no_ref_moves(sandboxed, cli, repository):
    succeeded(sandboxed("git branch topic; touch a b; git add a b"))
    succeeded(cli("undo", "-y", "--", "a"))
    assert git("status", "-s", cwd=repository) == "A  b\n M code\n?? notes.md\n"
    assert "topic" in git("branch", cwd=repository)


@one_backend
def test_the_users_commit_on_top_is_never_dropped(sandboxed, cli, repository):
    succeeded(sandboxed(f"echo x > new; git add new; {COMMIT} -m agent"))
    git("commit", "-qam", "user", cwd=repository)
    before = state(repository)
    done = cli("undo", "-y")
    assert (done.returncode, state(repository)) == (1, before)
    assert "main" in done.stderr
    succeeded(cli("undo", "-y", "--on-conflict=skip"))
    assert state(repository)[1] == before[1]
    assert git("status", "-s", cwd=repository) == " D new\n?? notes.md\n"


@one_backend
def test_the_users_commit_between_two_of_the_runs(sandboxed, crenel, repository):
    wait = "until git log --format=%s | grep -q user; do sleep 0.05; done"
    sandboxed(f"{COMMIT} --allow-empty -m one; {wait}; {COMMIT} --allow-empty -m two", "-d")
    eventually(lambda: "one" in git("log", "--format=%s", cwd=repository))
    git("commit", "-q", "--allow-empty", "-m", "user", cwd=repository)
    succeeded(crenel("wait"))
    assert "main was moved from outside" in crenel("undo", "-y").stderr
    assert git("log", "--format=%s", cwd=repository).split() == ["two", "user", "one", "first"]


@one_backend
def test_an_undo_while_the_run_is_live(sandboxed, crenel, workspace, recorded):
    (notes := workspace / "notes").write_text("mine\n")
    wait = "until grep -q mine notes; do sleep 0.05; done"
    succeeded(sandboxed(f"echo first > notes; touch made; {wait}; echo second >> notes", "-d"))
    eventually(lambda: "made" in crenel("diff", "--stat").stdout)
    assert "still live" in succeeded(crenel("undo", "-y")).stderr
    succeeded(crenel("wait"))
    assert tree(workspace) == {"notes": (notes.stat().st_mode, b"mine\nsecond\n")}
    events = (each["data"] for each in recorded("events") if each["event"] == "fs.outside")
    assert {data["path"]: data["by"] for data in events}["made"] == "undo"
    succeeded(crenel("undo", "-y", "--all"))
    assert tree(workspace) == {"notes": (notes.stat().st_mode, b"mine\n")}


@one_backend
def test_large_files(sandboxed, cli, workspace):
    for name in ("deleted", "moved", "edited"):
        with open(workspace / name, "wb") as file:
            file.write(name.encode())
            file.truncate(FILE_LIMIT + 1)
    done = sandboxed("rm deleted; mv moved there; echo x >> edited")
    assert "cannot be undone: edited\n" in done.stderr
    assert "no copy was saved: edited\n" in succeeded(cli("undo", "-y")).stderr
    assert sorted(file.name for file in workspace.iterdir()) == ["deleted", "edited", "moved"]
    for file in workspace.iterdir():
        assert file.read_bytes().startswith(file.name.encode() + b"\0")


@one_backend
def test_what_comes_out_of_a_folder_that_is_left_out_is_never_removed(sandboxed, cli, workspace):
    if not FileSystem.of(workspace).counts_pages:
        pytest.skip("needs a file system with birth times")
    put(workspace, "data/a", "data/b", "data/c", "source")
    # The edit comes before the move, or a checkpoint between the two would save the old content.
    script = "mv data/b b; echo more >>data/c; mv data moved; touch moved/new; mv source renamed"
    assert "cannot be undone: data/, moved/c" in sandboxed(script, "--leave-out=data").stderr
    succeeded(cli("undo", "-y"))
    assert sorted(tree(workspace)) == ["b", "moved", "moved/a", "moved/c", "source"]


@one_backend
@pytest.mark.parametrize("script", ["chmod -R 777 .", "chmod 700 .", "rm file; chmod 0 ."])
def test_the_workspaces_own_mode_comes_back(sandboxed, cli, workspace, script):
    put(workspace, "file", "pyvenv.cfg", "bin/python")  # These must not leave it out.
    workspace.chmod(0o750)
    before = workspace.stat().st_mode, tree(workspace)
    sandboxed(script)
    succeeded(cli("undo", "-y"))
    assert (workspace.stat().st_mode, tree(workspace)) == before
