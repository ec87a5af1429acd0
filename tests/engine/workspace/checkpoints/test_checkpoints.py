"""What checkpoints cover, in real sandboxes."""

import hashlib
import os
import shlex
import sys

import pytest

from crenel.engine.workspace.checkpoints.history import History
from crenel.engine.workspace.checkpoints.store import FILE_LIMIT
from support.backends import PYTHON_MOUNTS
from support.checkpoints import changed, one_backend, only_run, put, steps
from support.fixtures import eventually

MAPPED_WRITE = """
import mmap
with open("mapped", "r+b") as file:
    view = mmap.mmap(file.fileno(), 0)
view[:1] = b"M"
"""


def undo(crenel):
    result = crenel("undo", "-y")
    assert result.returncode == 0, result.stderr


def test_a_short_commands_changes_are_recorded_and_undone(sandboxed, crenel, workspace, recorded):
    put(workspace, "edited", "replaced", "gone", "same", "node_modules/x")
    script = """echo >> edited; sed -i s/r/R/ replaced; rm gone; cat same; touch same
        mkdir -p a/b __pycache__; touch a/b/new node_modules/y __pycache__/z brief; rm brief"""
    result = sandboxed(script)
    assert "files: 1 created, 2 changed, 1 deleted (+2 -2 lines)" in result.stderr
    assert "node_modules/" in result.stderr and "__pycache__" not in result.stderr
    messages = {each["msg"] for each in recorded("events") if each["category"] == "fs"}
    assert messages >= {"created a/b/new", "changed edited", "changed replaced", "deleted gone"}
    assert "files: 1 created, 2 changed, 1 deleted" in messages
    assert changed() == dict.fromkeys(["a/b/new", "edited", "gone", "replaced"], "command")
    undo(crenel)
    for name in ("edited", "replaced", "gone"):
        assert (workspace / name).read_text() == f"{name}\n"
    assert not (workspace / "a").exists()


@one_backend
def test_the_signed_record_binds_each_step_at_any_log_level(
    sandboxed, crenel, crenel_home, recorded
):
    crenel_home.mkdir()
    (crenel_home / "config.yaml").write_text("logs: {file_min_level: error}")
    sandboxed("echo one >a")
    (event,) = (each["data"] for each in recorded("events") if each["event"] == "fs.step")
    stored = (History(only_run()).folder / "changes" / event["digest"]).read_bytes()
    assert hashlib.sha256(stored).hexdigest() == event["digest"]
    assert hashlib.sha256(b"one\n").hexdigest().encode() in stored
    assert "step 1: 1 file, +1 -0" in crenel("audit", "--list", "--type=file").stdout
    assert crenel("audit").returncode == 0


def test_a_step_ends_when_writes_settle(running, crenel, run_folder):
    run = running("touch ready; until test -e go; do sleep 0.05; done; echo >second")
    assert eventually(steps) == [([], ["ready"])]
    put(run_folder(), "go")
    crenel("wait", run)
    assert "second" in steps()[-1][1] and len(steps()) > 1


@one_backend
def test_a_write_through_a_mapping_or_another_name_is_undone(sandboxed, crenel, workspace):
    put(workspace, "mapped", "linked", "sub/briefly")
    script = f"""{sys.executable} -c {shlex.quote(MAPPED_WRITE)}
        ln linked other; echo more >>other; ln sub/briefly x; echo more >>x; rm x"""
    assert sandboxed(script, *PYTHON_MOUNTS).returncode == 0
    assert (workspace / "mapped").read_text() == "Mapped\n"
    undo(crenel)
    for name in ("mapped", "linked", "sub/briefly"):
        assert (workspace / name).read_text() == f"{name}\n"


@one_backend
@pytest.mark.parametrize(
    ("folder", "marks"),
    [("src", "CACHEDIR.TAG"), ("target", "CACHEDIR.TAG"), ("src", "pyvenv.cfg bin/python")],
)
def test_a_mark_that_an_earlier_run_left_hides_nothing(sandboxed, crenel, workspace, folder, marks):
    put(workspace, f"{folder}/file")
    sandboxed(f"cd {folder}; mkdir bin; touch {marks}")
    assert "files: 1 changed" in sandboxed(f"echo lost >{folder}/file").stderr
    undo(crenel)
    assert (workspace / folder / "file").read_text() == f"{folder}/file\n"


@one_backend
def test_what_is_left_out_and_then_changed_is_named(sandboxed, workspace):
    put(workspace, "env/pyvenv.cfg", "env/bin/python", "data/raw/a", "web/node_modules/p/i.js")
    put(workspace, "target/CACHEDIR.TAG", ".venv/untouched")
    script = "rm -r env; echo >>data/raw/a; echo >>web/node_modules/p/i.js; touch target/x"
    result = sandboxed(script, "--leave-out=data/raw")
    assert "cannot be undone: data/raw/, env/, target/, web/node_modules/" in result.stderr
    assert changed() == {}


@one_backend
def test_no_link_leads_a_checkpoint_out_of_the_workspace(
    sandboxed, workspace, tmp_path, crenel_home
):
    put(workspace, "a/file")
    (tmp_path / "outside").mkdir()
    (tmp_path / "outside/file").write_text("not for the store")
    sandboxed(f"rm -r a; ln -s {tmp_path}/outside a; ln -s {tmp_path}/outside/file b; mkfifo pipe")
    assert changed().keys() == {"a", "a/file", "b"}
    packs = crenel_home.glob("checkpoints/packs/*")
    assert b"".join(pack.read_bytes() for pack in packs) == b"a/file\n"


@one_backend
def test_a_large_file_that_is_deleted_or_moved_comes_back(
    sandboxed, crenel, workspace, crenel_home
):
    for name in ("deleted", "moved", "packed", "in-place"):
        with (workspace / name).open("wb") as file:
            file.write(name.encode())
            file.truncate(FILE_LIMIT + 1)
    result = sandboxed("set -e; rm deleted; mv moved there; gzip -1 packed; echo >>in-place")
    assert result.returncode == 0 and "cannot be undone: in-place\n" in result.stderr
    assert len(os.listdir(crenel_home / "checkpoints/large")) == 2
    crenel("undo", "-y")
    assert sorted(os.listdir(workspace)) == ["deleted", "in-place", "moved", "packed"]
    for name in ("deleted", "moved", "packed"):
        assert (workspace / name).read_bytes() == name.encode().ljust(FILE_LIMIT + 1, b"\0")


@one_backend
def test_without_checkpoints_nothing_is_stored(sandboxed, crenel, workspace, crenel_home):
    put(workspace, "a")
    assert sandboxed("rm a", "--no-checkpoints").returncode == 0
    assert not (crenel_home / "checkpoints").exists()
    result = crenel("undo", "-y")
    assert result.returncode == 2 and "checkpoints" in result.stderr


@one_backend
def test_crenels_own_folder_in_the_workspace_is_not_stored(sandboxed, workspace, monkeypatch):
    monkeypatch.setenv("CRENEL_HOME", str(workspace / "home"))
    sandboxed("touch a")
    assert changed() == {"a": "command"}


@pytest.mark.parametrize("path", ["/etc", "../x", ".", "*.bin"])
def test_only_a_path_in_the_workspace_can_be_left_out(crenel, path):
    result = crenel("run", f"--leave-out={path}", "--", "true")
    assert result.returncode == 125 and "does not name a file or folder" in result.stderr
