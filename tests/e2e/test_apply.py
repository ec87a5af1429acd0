"""Applies the work of real isolated runs, with its commits: from a shell, and at a run's exit."""

import re
import subprocess
from functools import partial

import pytest

from crenel.engine.record.runs import find
from crenel.engine.workspace.apply.unapplied import has_unapplied_work
from crenel.engine.workspace.isolated.copies import copy_of
from support.repositories import git
from support.steps import tree
from support.terminal import Terminal
from support.undoing import crenel_in_process


@pytest.fixture
def repository(workspace):
    (workspace / "list").write_text("".join(f"{n}\n" for n in range(1, 10)))
    git("init", "-q", "-b", "main", workspace)
    for key, value in {"user.name": "Test", "user.email": "test@a.test"}.items():
        git("config", key, value, cwd=workspace)
    git("add", ".", cwd=workspace)
    git("commit", "-qm", "start", cwd=workspace)
    return workspace


def state(folder):
    subjects = git("log", "--format=%s", cwd=folder).split()
    return subjects, git("status", "--short", cwd=folder), (folder / "list").read_text().split()[:5]


def test_commits_come_back_and_a_conflict_has_a_way_on(crenel, bubblewrap, repository):
    cli = partial(crenel_in_process, cwd=repository)
    for name, edit in {"one": "s/1/one/", "five": "s/5/five/", "uno": "s/1/uno/"}.items():
        script = f"sed -i {edit} list; git commit -qam {name}; echo loose >{name}"
        done = crenel("run", *bubblewrap, "--isolate", "--name", name, "--", "sh", "-ec", script)
        assert done.returncode == 0, done.stderr
    assert cli("undo", "one", "-y").returncode == 0 and not has_unapplied_work(find("one").id)
    assert cli("redo", "one", "-y").returncode == 0
    assert cli("apply", "one", "-y").returncode == 0
    first = state(repository)
    assert first == (["one", "start"], "?? one\n", ["one", "2", "3", "4", "5"])
    assert "1 commit" in cli("apply", "five", "-y").stderr
    both = state(repository)
    assert both == (["five", "one", "start"], "?? five\n?? one\n", ["one", "2", "3", "4", "five"])
    assert cli("undo", "five", "-y").returncode == 0
    assert state(repository) == first and has_unapplied_work(find("five").id)
    assert cli("apply", "five", "-y").returncode == 0
    assert copy_of(find("five").id).release()
    assert cli("undo", "five", "-y").returncode == 0 and state(repository) == first
    git("commit", "-qm", "moved", "--allow-empty", cwd=repository)
    said = cli("apply", "five", "-y").stderr
    assert "git cherry-pick" in said and "--branch" not in said
    git("reset", "-q", "HEAD^", cwd=repository)
    assert cli("apply", "five", "-y").returncode == 0
    assert state(repository) == both and not has_unapplied_work(find("five").id)

    before = tree(repository)
    blocked = cli("apply", "uno", "-y")
    assert blocked.returncode == 1 and "list was changed in the same lines" in blocked.stderr
    assert (tree(repository), state(repository)) == (before, both)
    to_branch, merge = re.search("crenel (apply .*) && (git merge .*)", blocked.stderr).groups()
    assert cli(*to_branch.split(), "-y").returncode == 0
    assert tree(repository) == before and not has_unapplied_work(find("uno").id)
    assert cli("apply", "uno", "-y").returncode == 1
    resolve = f"! {merge}; git checkout --ours list; git commit -qam merged"
    subprocess.run(["sh", "-ec", resolve], cwd=repository, check=True, capture_output=True)
    assert (repository / "uno").read_text() == "loose\n"
    assert "nothing to apply" in cli("apply", "uno", "-y").stderr


def test_a_terminal_offers_the_work_at_exit(bubblewrap, repository):
    command = ["run", *bubblewrap, "--isolate", "--", "sh", "-c", "echo hook >.envrc; exit 3"]
    with Terminal(command, repository, columns=200) as terminal:
        terminal.expect("[a]pply, see the [d]iff, or [k]eep")
        terminal.type("d\n")
        terminal.expect("+hook")
        assert not (repository / ".envrc").exists()
        terminal.type("a\n")
        terminal.expect("applied: 1 created")
        assert terminal.exit_code() == 3
    assert (repository / ".envrc").read_text() == "hook\n"
