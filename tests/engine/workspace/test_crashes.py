"""A run's changes can be undone whichever of Crenel's processes is killed."""

import json
import os
import signal
import subprocess
import time

import pytest

from crenel.engine.control import client
from crenel.engine.guest.counters import DIRTIED
from crenel.engine.util import paths
from crenel.engine.workspace.attribution.sandbox_activity import SandboxActivity
from support.checkpoints import changed, monitor_of, one_backend, put
from support.fixtures import CRENEL, eventually
from support.repositories import git

WORK = """touch ready; until test -e /signals/go; do sleep 0.02; done
    rm notes; git commit -qm work --allow-empty; touch /signals/done; exec sleep 60"""


def supervisor_of(run):
    return json.loads((paths.run_dir(run) / "metadata.json").read_text())["pid"]


def work_unseen(start, workspace, signals):
    """Returns a run that has deleted a file and committed while its monitor was stopped."""
    git("init", "-q", workspace)
    for key, value in {"user.name": "Test", "user.email": "test@a.test"}.items():
        git("config", key, value, cwd=workspace)
    git("commit", "-qm", "start", "--allow-empty", cwd=workspace)
    put(workspace, "notes")
    signals.mkdir()
    run = start(WORK, f"--mount={signals}:/signals")
    eventually(lambda: changed(run))
    os.kill(monitor := monitor_of(run), signal.SIGSTOP)
    (signals / "go").touch()
    eventually((signals / "done").exists)
    return run, monitor


def check_recovered(crenel, workspace, run):
    assert git("log", "--format=%s", cwd=workspace).split() == ["work", "start"]
    assert changed(run)["notes"] != "outside" and not paths.private_dir(run).exists()
    assert crenel("undo", run, "-y").returncode == 0
    assert git("log", "--format=%s", cwd=workspace).split() == ["start"]
    assert (workspace / "notes").read_text() == "notes\n"


@pytest.mark.not_on_cluster("a mount from outside the workspace cannot be writable")
def test_the_monitor_finishes_after_a_killed_supervisor(running, crenel, workspace, tmp_path):
    run, monitor = work_unseen(running, workspace, tmp_path / "signals")
    os.kill(supervisor_of(run), signal.SIGKILL)
    os.kill(monitor, signal.SIGCONT)
    eventually(lambda: not paths.private_dir(run).exists())
    check_recovered(crenel, workspace, run)


@one_backend
def test_a_killed_monitor_ends_the_run(running, crenel, workspace, tmp_path):
    run, monitor = work_unseen(running, workspace, tmp_path / "signals")
    os.kill(monitor, signal.SIGKILL)
    result = crenel("wait", run)
    assert result.returncode == 125 and "protects the workspace has died" in result.stderr
    check_recovered(crenel, workspace, run)


def test_a_recovery_never_asks_the_supervisor_that_it_may_be_running_in(workspace, monkeypatch):
    asked = []
    monkeypatch.setattr(client, "work", lambda run_id, *_, **__: asked.append(run_id))
    sandboxes = SandboxActivity("run", workspace, 1, assumed=[(1, 9, DIRTIED)])
    assert sandboxes.own(1).level((2, 3)) == DIRTIED
    assert [each.level((2, 3)) for each in sandboxes.others(1)] == [0]
    assert not asked


@pytest.mark.not_on_cluster("a mount from outside the workspace cannot be writable")
def test_the_next_command_recovers_when_both_are_killed(running, crenel, workspace, tmp_path):
    run, monitor = work_unseen(running, workspace, tmp_path / "signals")
    for pid in (supervisor_of(run), monitor):
        os.kill(pid, signal.SIGKILL)
    eventually(lambda: not monitor_of(run))
    nearly_outlived = time.time() - 4.9
    os.utime(paths.private_dir(run), (nearly_outlived, nearly_outlived))
    time.sleep(0.2)
    put(workspace, "later")
    assert git("log", "--format=%s", cwd=workspace).split() == ["start"]
    assert "is now recovered" in crenel("list").stderr
    check_recovered(crenel, workspace, run)
    assert changed(run)["later"] == "outside" and (workspace / "later").exists()


@one_backend
def test_a_run_whose_workspace_is_moved_ends(running, crenel, workspace, tmp_path):
    run = running("touch ready; exec sleep 60")
    workspace.rename(tmp_path / "moved")
    workspace.mkdir()
    result = crenel("wait", run)
    assert result.returncode == 125 and "was moved or removed" in result.stderr
    assert "deleted" not in result.stderr


@one_backend
def test_work_that_waits_for_its_repository_takes_no_later_change_along(
    running, crenel, workspace, tmp_path
):
    run, monitor = work_unseen(running, workspace, tmp_path / "signals")
    (workspace / ".git").rename(tmp_path / "away")
    os.kill(monitor, signal.SIGCONT)
    crenel("stop", run)
    put(workspace, "later")
    assert "still waits" in crenel("list").stderr
    assert crenel("destroy", run).returncode == 2
    (tmp_path / "away").rename(workspace / ".git")
    assert "is now recovered" in crenel("list").stderr
    assert git("log", "--format=%s", cwd=workspace).split() == ["work", "start"]
    assert "later" not in changed(run)


@one_backend
def test_a_run_whose_banner_nobody_reads_leaves_nothing_to_recover(backend, crenel, workspace):
    reader, writer = os.pipe()
    os.close(reader)
    command = [*CRENEL, "run", *backend, "--", "true"]
    subprocess.run(command, cwd=workspace, stdin=subprocess.DEVNULL, stderr=writer)
    os.close(writer)
    eventually(lambda: not os.listdir(paths.private_dir("")))
    assert "abruptly" not in crenel("list").stderr
