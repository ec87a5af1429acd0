"""Undo loses nothing: with links, closed folders, large files, other writers and kills."""

import fcntl
import os
import shutil
import signal
import subprocess
import sys

import pytest

from crenel.engine.util.errors import CrenelError
from crenel.engine.workspace.undo import execute
from crenel.engine.workspace.undo.plan import plan_undo
from support.steps import Steps, crenel_as_user, tree, unprivileged
from support.undoing import redo, shell, undo, undone, words

# The real command, which gets SIGKILL just before its Nth change to the workspace.
KILLED = """
import os, signal, sys
from crenel.app.cli import dispatch
left = int(sys.argv[1])
def count(event, arguments):
    global left
    is_change = event in ("os.rename", "os.remove", "os.rmdir", "os.mkdir", "os.chmod")
    if is_change and "crenel-home" not in str(arguments[0]) and is_logged():
        if not (left := left - 1):
            os.kill(os.getpid(), signal.SIGKILL)
def is_logged():
    return os.path.exists(sys.argv[2])
sys.addaudithook(count)
sys.exit(dispatch(sys.argv[3:]))
"""


def test_a_folder_with_something_unsaved_stays(run, cli, workspace):
    run.run("mkdir -p new/deep; touch new/deep/file")
    shell(run, "mkdir new/.git; mkfifo new/pipe")
    done = cli("undo", "-y")
    assert (done.returncode, sorted(os.listdir(workspace / "new"))) == (0, [".git", "pipe"])
    assert "not removed, since they hold something else: new" in done.stderr


@pytest.mark.parametrize("when", ["in the run", "after the run", "after the plan"])
def test_no_link_leads_it_out_of_the_workspace(run, tmp_path, workspace, when):
    (elsewhere := tmp_path / "elsewhere").mkdir()
    run.run("rm src/a.txt")
    plan, link = plan_undo(run.history, run.store), f"rmdir src; ln -s {elsewhere} src"
    (run.run if when == "in the run" else lambda script: shell(run, script))(link)
    if when == "in the run":
        undo(run)
        assert not (workspace / "src").is_symlink()
    elif when == "after the run":
        conflicts = plan_undo(run.history, run.store).files.conflicts
        assert conflicts == [("src/a.txt", "needs src to be a folder")]
    else:
        assert execute.carry_out(plan) == ["src/a.txt: Not a directory"]
    assert os.listdir(elsewhere) == []


def test_another_link_to_a_file_is_not_written(run, tmp_path):
    run.run("echo agent > notes; chmod 600 src/a.txt")
    shell(run, f"ln notes src/a.txt {tmp_path}")
    undo(run)
    assert (words(run, "notes"), (tmp_path / "notes").read_text()) == ("mine", "agent\n")
    assert (tmp_path / "a.txt").stat().st_mode & 0o777 == 0o600


def test_only_the_users_own_setuid_file_comes_back_as_one(run, workspace):
    run.run("chmod 4755 notes", by="outside")
    run = Steps(workspace)
    run.run("rm notes; echo x > made; chmod 6755 made")
    undo(run)
    assert (workspace / "notes").stat().st_mode & 0o7777 == 0o4755
    redo(run)
    assert (workspace / "made").stat().st_mode & 0o7777 == 0o755


def test_an_edit_while_the_question_stands_is_not_lost(run, workspace):
    run.run("echo agent > notes; rm src/a.txt")
    plan = plan_undo(run.history, run.store)
    shell(run, "echo user > notes")
    before = tree(workspace)
    with pytest.raises(CrenelError, match="notes changed in the meantime"):
        execute.carry_out(plan)
    assert tree(workspace) == before


def test_a_file_that_appears_at_the_last_moment_is_left_and_named(run):
    run.run("rm notes src/a.txt")
    plan = plan_undo(run.history, run.store)
    shell(run, "echo user > notes")
    assert execute.carry_out(plan) == ["notes: it changed in the meantime"]
    assert (words(run, "notes"), undone(run)) == ("user", ["partly"])


def test_two_undos_do_not_mix(run, cli):
    run.run("rm notes")
    plan = plan_undo(run.history, run.store)
    with open(run.history.folder / "undo.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert "is at work" in cli("undo", "-y").stderr
    undo(run)
    with pytest.raises(CrenelError, match="another undo ran"):
        execute.carry_out(plan)


def test_a_workspace_that_has_gone(run, cli, tmp_path, workspace):
    run.run("rm notes")
    shutil.rmtree(workspace)
    done = cli("undo", run.id, "-y", cwd=tmp_path)
    assert (done.returncode, f"{workspace} has gone" in done.stderr) == (2, True)


def test_closed_and_read_only_folders_without_privileges(run, workspace):
    run.run("mkdir -p kept/deep; echo x > kept/deep/f; chmod 500 kept/deep kept", by="outside")
    start = tree(workspace)
    run.run(
        "echo y >> kept/deep/f; rm src/a.txt; touch src/b; chmod 0 src/b src notes; chmod a-w ."
    )
    end = tree(workspace)
    assert b"kept/deep/f" in crenel_as_user(workspace, "undo", "--dry-run")
    assert tree(workspace) == end
    for command, state in (("undo", start), ("redo", end)):
        crenel_as_user(workspace, command, "-y")
        assert (tree(workspace), workspace.stat().st_mode & 0o777) == (state, 0o555)


@pytest.mark.parametrize("has_links", [True, False])
def test_unread_files(workspace, monkeypatch, has_links):
    for name in ("deleted", "moved", "edited", "over", "under", "closed", "taken"):
        (workspace / f"{name}.big").write_text(f"{name:8}")
        os.utime(workspace / f"{name}.big", (1, 1))
    start, run = tree(workspace), Steps(workspace)
    run.keep_large("deleted.big")
    run.keep_large("under.big")
    run.run("echo new > new.big; echo x >> edited.big; chmod 600 closed.big; rm deleted.big")
    run.run("mv moved.big there.big; mv over.big under.big; mv taken.big t.big; echo x >> t.big")
    end = tree(workspace)
    del start["taken.big"]
    start |= {name: end[name] for name in ("edited.big", "t.big")}
    if not has_links:  # As where the store is on another disk.
        monkeypatch.setattr(os, "link", lambda *_, **__: os.stat("/no/such/file"))
    for _ in range(2):
        assert undo(run).files.lost == ["edited.big", "taken.big"]
        assert tree(workspace) == start
        assert {file.stat().st_nlink for file in workspace.iterdir()} == {1}
        redo(run)
        assert tree(workspace) == end


def test_a_moved_unread_file_can_be_restored_beside_itself(run, workspace):
    run.run("echo data > a.big", by="outside")
    run.run("mv a.big b.big")
    undo(run, paths=("a.big",))
    assert [(words(run, n), (workspace / n).stat().st_nlink) for n in ("a.big", "b.big")] == [
        ("data", 1)
    ] * 2


def test_a_live_run_does_not_take_an_undo_for_a_change(run):
    run.run("echo first > notes; touch made")
    undo(run)
    assert {path for path, _ in run.history.recent_undo_writes()} == {"made", "notes"}
    run.run("echo second >> notes")
    run.checkpoint()
    assert run.history.recent_undo_writes() == set()
    undo(run, outside=True)
    assert (words(run, "notes"), (run.workspace / "made").exists()) == ("mine", False)


@pytest.mark.parametrize(
    ("killed", "after"), [("undo", "undo"), ("undo", "redo"), ("redo", "redo")]
)
def test_the_next_command_finishes_one_that_was_killed(run, workspace, killed, after):
    run.run("mkdir kept; echo x > kept/f; chmod 500 kept", by="outside")
    states = {"undo": tree(workspace)}
    run.run(
        "echo y > kept/f; rm -r src notes; ln -s a src; mkdir notes; touch notes/x; chmod 0 notes"
    )
    states["redo"] = tree(workspace)
    for moment in range(1, 99, 2):
        if killed == "redo":
            undo(run)
        entry = run.history.folder / f"undo/{len(run.history.operations())}.json"
        command = [*unprivileged(), sys.executable, "-c", KILLED, str(moment), entry, killed, "-y"]
        if not (code := subprocess.run(command, cwd=workspace, capture_output=True).returncode):
            break
        assert code == -signal.SIGKILL
        assert execute.unfinished(run.history).kind == killed
        crenel_as_user(workspace, after, "-y")
        assert tree(workspace) == states[after]
        if after == "undo":
            redo(run)
    assert moment > 5
