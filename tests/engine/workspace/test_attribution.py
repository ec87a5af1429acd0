"""Who changed a file: in real sandboxes, and from the evidence alone."""

import asyncio
import math
import os
import sys
import time
from types import SimpleNamespace

import pytest

from crenel.engine.guest.counters import DIRTIED, RAN, WROTE
from crenel.engine.guest.protocol import Work
from crenel.engine.supervisor import work_log
from crenel.engine.workspace.attribution.attributor import Attributor
from crenel.engine.workspace.attribution.rules import (
    STEADY,
    Activity,
    Evidence,
    FileSystem,
    attribute,
)
from crenel.engine.workspace.checkpoints.changes import LAG
from crenel.engine.workspace.checkpoints.checkpointer import Checkpointer
from crenel.engine.workspace.checkpoints.history import History
from crenel.engine.workspace.checkpoints.large_files import LargeFiles
from crenel.engine.workspace.checkpoints.snapshot import ChangedPaths, Snapshot
from crenel.engine.workspace.checkpoints.store import FILE_LIMIT, Store
from support.backends import PYTHON_MOUNTS
from support.checkpoints import changed, one_backend, only_run, put
from support.fixtures import eventually

EXT4 = FileSystem(counts_pages=True, may_clone=False, is_local=True)


def at_rest(run):
    """Waits until the run's start lies so far back that no window reaches it."""
    eventually(lambda: "ready" in changed(run))
    time.sleep(1.2)


@pytest.mark.not_on_cluster("the user edits the folder that the run works in")
def test_what_the_user_does_while_the_run_is_idle_is_not_the_runs(
    running,
    crenel,
    workspace,
    recorded,
):
    put(workspace, "edited", "deleted", "moved")
    run = running("touch ready; exec sleep 60")
    at_rest(run)
    put(workspace, "new/file")
    (workspace / "edited").write_text("the user's")
    (workspace / "deleted").unlink()
    (workspace / "moved").rename(workspace / "there")
    eventually(lambda: len(changed()) == 6)
    time.sleep(1.2)
    crenel("stop", run)
    users = ["new/file", "edited", "deleted", "moved", "there"]
    assert changed() == {"ready": "command"} | dict.fromkeys(users, "outside")
    about_files = [each for each in recorded("events") if "path" in each["data"]]
    assert {each["event"] for each in about_files if each["data"]["path"] in users} == {
        "fs.outside"
    }
    assert crenel("undo", "-y").returncode == 0
    assert sorted(path.name for path in workspace.iterdir()) == ["edited", "new", "there"]


@one_backend
def test_an_edit_while_the_command_computes_is_the_users(running, workspace):
    put(workspace, "edited")
    at_rest(running("touch ready; while :; do sleep 0.01 & wait; done"))

    def is_seen_as_the_users():
        """A child that is caught as it exits hides its counters, which leaves a doubt."""
        (workspace / (name := f"saved-{time.time()}")).write_text(name)
        return eventually(lambda: changed().get(name)) == "outside"

    assert sum(is_seen_as_the_users() for _ in range(5)) >= 3


@one_backend
def test_saves_beside_a_spinner_are_the_users(running, workspace):
    if not FileSystem.of(workspace).counts_pages:
        pytest.skip("needs ext4, XFS or Btrfs, where a write to a file shows as a dirtied page")
    spinner = "while True: print(end='.', flush=True); time.sleep(0.01)"
    program = f"import time; open('ready', 'w').close()\n{spinner}"
    put(workspace, "notes")  # Its page is still dirty when the run begins.
    at_rest(run := running([sys.executable, "-c", program], *PYTHON_MOUNTS))
    for saves in range(1, 4):
        with (workspace / "notes").open("a") as file:
            file.write("more\n")
        eventually(lambda: len(History(run).steps()) > saves)  # noqa: B023
        assert changed()["notes"] == "outside"


@one_backend
def test_a_deletion_beside_an_agent_at_its_prompt_is_the_users(running, workspace, tmp_path):
    """Before its first tool call, and with timers that keep it from ever being quite idle."""
    put(workspace, "deleted")
    (agent := tmp_path / "claude").write_text(
        f"#!{sys.executable}\nimport time\nopen('ready', 'w').close()\nwhile True: time.sleep(0.01)"
    )
    agent.chmod(0o755)
    at_rest(running(["/agent/claude"], f"--mount={agent}:/agent/claude:ro", *PYTHON_MOUNTS))
    (workspace / "deleted").unlink()
    assert eventually(lambda: changed().get("deleted")) == "outside"


@one_backend
def test_a_slow_log_is_the_commands(sandboxed):
    sandboxed("for n in 1 2 3 4; do sleep 0.2; echo $n; done >log; sleep 0.2")
    history = History(only_run())
    assert {it.by for step in history.steps() for it in history.load(step.digest).files} == {
        "command"
    }


@one_backend
def test_another_runs_write_is_not_an_idle_runs(running, sandboxed):
    at_rest(idle := running("touch ready; exec sleep 60"))
    assert "files: 1 created" in (result := sandboxed("echo >theirs")).stderr
    assert "outside" not in result.stderr
    assert eventually(lambda: changed(idle).get("theirs")) == "outside"


@one_backend
def test_changes_that_need_no_write_are_still_the_commands(sandboxed, workspace):
    put(workspace, "cut", "grown", "emptied", "moved", "mode", "deleted", "linked")
    script = """truncate -s 1 cut; truncate -s 99 grown; : >emptied; mv moved there; touch there
        chmod +x mode; rm deleted; ln linked again; ln -s x link; touch empty"""
    sandboxed(f"sleep 0.2; {script}; sleep 0.2")
    assert len(changed()) == 10 and set(changed().values()) == {"command"}


@one_backend
def test_writes_that_dirty_no_new_page_are_still_the_commands(sandboxed, workspace):
    put(workspace, "mapped", "moved")
    program = """import mmap, os, time
time.sleep(0.7)
with open("mapped", "r+b") as file, mmap.mmap(file.fileno(), 0) as pages: pages[0] = 0
time.sleep(0.7)
os.rename("moved", "there"); time.sleep(0.1)
with open("there", "a") as file: file.write("more")
time.sleep(0.7)"""
    sandboxed([sys.executable, "-c", program], *PYTHON_MOUNTS)
    assert len(changed()) == 3 and "outside" not in changed().values()


@one_backend
def test_a_child_that_nobody_waits_for_is_still_the_command(sandboxed):
    program = """import os, signal, time
signal.signal(signal.SIGCHLD, signal.SIG_IGN)
for name in "abc":
    time.sleep(0.3)
    if not os.fork(): open(name, "wb", 0).write(b"x"); os._exit(0)
time.sleep(0.3)"""
    sandboxed([sys.executable, "-c", program], *PYTHON_MOUNTS)
    assert changed() == dict.fromkeys("abc", "command")


@one_backend
def test_the_users_work_beside_a_command_that_polls(running, crenel, workspace):
    if FileSystem.of(workspace) != EXT4:
        pytest.skip("needs ext4, which counts pages and clones no file")
    put(workspace, "shortened", "deleted")
    program = "import time; open('ready', 'w').close()\nwhile True: time.sleep(0.02)"
    at_rest(run := running([sys.executable, "-c", program], *PYTHON_MOUNTS))
    time.sleep(STEADY - 1)
    (workspace / "deleted").unlink()
    assert eventually(lambda: changed().get("deleted")) == "unknown"
    (workspace / "shortened").unlink()  # As git does, so that the inode may be used again.
    (workspace / "shortened").write_text("short")
    with open(workspace / "download", "wb") as file:
        os.pwrite(file.fileno(), b"end", FILE_LIMIT)
    eventually(lambda: len(changed()) == 4)
    crenel("stop", run)
    assert changed()["shortened"] == changed()["download"] == "outside"
    assert "--keep-unknown" in crenel("undo", "--dry-run").stderr
    assert crenel("undo", "-y", "--keep-unknown").returncode == 0
    assert sorted(os.listdir(workspace)) == ["download", "shortened"]


@pytest.mark.parametrize("meanwhile", ["nothing", "it moves on"])
def test_an_edited_file_from_a_left_out_folder_is_the_commands_and_not_new(
    workspace, tmp_path, meanwhile
):
    if not FileSystem.of(workspace).counts_pages:
        pytest.skip("needs a file system with birth times")
    put(workspace, "data/file")
    time.sleep(3 * LAG)
    (history := History("run")).create(workspace)
    store, snapshot = Store(), Snapshot(workspace, tmp_path / "none", ["data"])
    pending = ChangedPaths(workspace, snapshot, time.time())
    moves = [("first", "second")] * (meanwhile == "it moves on")

    def others(_):
        """Is asked after a checkpoint has found a file, and before it knows the file's age."""
        while moves:
            os.rename(*(workspace / name for name in moves.pop()))
        return []

    # The file's page is still dirty, so the edit dirties none.
    own = Activity([(0, math.inf, WROTE)])
    sandboxes = SimpleNamespace(own=lambda _: own, users=lambda _: Activity(()), others=others)
    attributor = Attributor(history, pending, store, sandboxes, ())
    parts = LargeFiles(workspace, store, ()), 1 << 30, attributor, lambda _: None
    checkpointer = Checkpointer(history, pending, store, *parts)
    (workspace / "data/file").rename(workspace / "first")
    with (workspace / "first").open("a") as file:
        file.write("more\n")
    steps = [checkpointer.take([], (), everything=True, expected=True) for _ in range(2)]
    (change,) = (each for step in steps for each in step.files if not each.is_of_folder)
    assert (workspace / change.path).exists()
    assert (change.verb, change.by == "outside") == ("changed", False)


def author(level, evidence, *, others=(), file_system=EXT4, expected=True):
    own = Activity(None if level is None else [(99, 101, level)] * bool(level))
    rivals = [Activity([(99, 101, each)]) for each in others]
    return attribute([evidence], own, lambda: rivals, file_system, expected=expected)[0]


WRITTEN, DELETED = Evidence((100, 100), None, lambda: True), Evidence((100, 100))


@pytest.mark.parametrize(
    ("level", "evidence", "options", "by"),
    [
        (0, DELETED, {}, "outside"),
        (RAN, DELETED, {}, "command"),
        (RAN, WRITTEN, {}, "outside"),
        (WROTE, WRITTEN, {}, "outside"),
        (WROTE, WRITTEN, {"file_system": FileSystem()}, "command"),
        (WROTE, WRITTEN._replace(maybe_dirty=True), {}, "command"),
        (DIRTIED, WRITTEN, {}, "command"),
        (DIRTIED, WRITTEN, {"expected": False}, "unknown"),
        (DIRTIED, WRITTEN, {"others": [DIRTIED]}, "unknown"),
        (DIRTIED, WRITTEN, {"others": [RAN]}, "command"),
        (DIRTIED, WRITTEN._replace(first=(50, 50)), {}, "unknown"),
        (DIRTIED, Evidence((200, 200), (100, 100)), {}, "unknown"),
        (None, WRITTEN, {}, "unknown"),
    ],
)
def test_the_evidence_gives_the_author(level, evidence, options, by):
    assert author(level, evidence, **options) == by


@pytest.mark.parametrize("level", [RAN, WROTE])
def test_a_deletion_beside_the_users_write_is_in_doubt(level):
    own = Activity([(99, 101, level)])
    assert attribute([WRITTEN, DELETED], own, list, EXT4, expected=True) == ["outside", "unknown"]


def test_a_late_report_from_a_vm_with_another_clock_still_covers_the_change(monkeypatch):
    clock = [1000.0]
    monkeypatch.setattr(work_log, "time", SimpleNamespace(time=lambda: clock[0]))
    log = work_log.WorkLog(lambda: False, relayed=True)
    log.begin()
    clock[0] = 1010  # The command worked from 1001 to 1002, and the report took 8 s to come.
    log.add(Work(periods=[[51, 52, RAN]], user_periods=[], began=51, now=52, final=True))
    assert Activity(asyncio.run(log.since(0))).level((1001.5, 1001.5)) == DIRTIED
