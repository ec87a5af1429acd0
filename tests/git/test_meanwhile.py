"""The host changes things while a run lasts, or the supervisor dies."""

import json
import os
import signal
import subprocess
from contextlib import contextmanager

import pytest

from support.fixtures import CRENEL, eventually
from support.host_git import one_backend
from support.repositories import git


@pytest.fixture
def running(backend, repository, trap):
    """Runs `first`, waits for the host's part, runs `then`, and waits to be told to end."""

    @contextmanager
    def run(first="", then=""):
        script = f"{trap.functions}{first}\necho one; read x\n{then}\necho two; read x"
        command = [*CRENEL, "run", *backend, "--", "sh", "-c", script]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        with subprocess.Popen(command, cwd=repository, text=True, **pipes) as process:
            assert process.stdout.readline() == "one\n"
            yield process

    return run


def go_on(process):
    process.stdin.write("\n")
    process.stdin.flush()
    assert process.stdout.readline() == "two\n"


def test_a_config_whose_mount_fell_is_repaired_during_the_run(running, repository, trap):
    with running(then="monitor .git/config") as process:
        git("config", "branch.main.description", "by the user", cwd=repository)
        go_on(process)
        (kept,) = eventually(lambda: list(repository.glob(".git/config.disarmed-*")))
        summary = process.communicate("\n")[1]
    assert "fsmonitor" in kept.read_text()
    assert "core.fsmonitor" in summary
    assert git("config", "branch.main.description", cwd=repository) == "by the user\n"
    assert git("config", "remote.origin.url", cwd=repository)
    assert not trap.springs(repository)


@one_backend
def test_a_commondir_is_set_aside_during_the_run(running, repository):
    with running("echo ../elsewhere >.git/commondir"):
        assert eventually(lambda: list(repository.glob(".git/commondir.disarmed-*")))


@one_backend
def test_what_the_user_changes_under_a_mount_stays(running, repository, trap):
    with running() as process:
        trap.plant("hook .git/hooks; monitor .git/config", repository)
        assert "disarmed" not in process.communicate("\n\n")[1]
    assert not list(repository.rglob("*.disarmed-*"))
    assert trap.springs(repository)


@one_backend
def test_the_next_run_catches_up_after_a_crash(running, sandboxed, repository, trap, crenel_home):
    with running("git init -q n; monitor n/.git/config") as process:
        (metadata,) = crenel_home.glob("runs/*/metadata.json")
        os.kill(json.loads(metadata.read_text())["pid"], signal.SIGKILL)
        process.wait()
    assert "fsmonitor" in (repository / "n/.git/config").read_text()
    assert "n/.git/config: changes to core.fsmonitor" in sandboxed("true").stderr
    assert not trap.springs(repository / "n")
    assert not list(crenel_home.glob("unswept/*"))


@one_backend
def test_a_second_run_does_not_take_the_firsts_plant_for_the_users(running, repository, trap):
    plant = "git init -q n; git -C n config --unset core.fsmonitor; monitor n/.git/config"
    with running(plant) as first, running(then=plant) as second:
        first.communicate("\n\n")
        second.communicate("\n\n")
    assert not trap.springs(repository / "n")


@one_backend
def test_a_worktree_that_the_user_makes_keeps_its_submodule(
    running, submodule, repository, tmp_path
):
    with running() as process:
        git("worktree", "add", "-q", tmp_path / "second", cwd=repository)
        git("submodule", "-q", "update", "--init", cwd=tmp_path / "second")
        assert "disarmed" not in process.communicate("\n\n")[1]
    assert git("config", "core.worktree", cwd=tmp_path / "second/lib/sub")
