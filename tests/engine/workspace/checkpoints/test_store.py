"""The checkpoint store: shared between runs, capped, and pruned with them."""

import json
import os
import shlex
import subprocess

import pytest

from crenel.engine.util.errors import CrenelError
from crenel.engine.workspace.checkpoints.history import History
from crenel.engine.workspace.checkpoints.store import Store
from support.checkpoints import changed, one_backend, put
from support.fixtures import CRENEL, eventually

pytestmark = one_backend


@pytest.fixture
def stored(crenel_home):
    return lambda: b"".join(pack.read_bytes() for pack in crenel_home.glob("checkpoints/packs/*"))


@pytest.fixture
def cap_of_1_mb(crenel_home):
    crenel_home.mkdir(exist_ok=True)
    (crenel_home / "config.yaml").write_text("checkpoints: {max_store_mb: 1}")


def test_each_content_is_kept_once_and_privately(sandboxed, crenel, workspace, stored, crenel_home):
    put(workspace, "original")
    sandboxed("cp original copy")
    sandboxed("mv copy moved")
    assert stored() == b"original\n"
    assert (crenel_home / "checkpoints").stat().st_mode & 0o077 == 0
    assert json.loads(crenel("status", "--output=json").stdout)["bytes"]["checkpoints"] > 0
    assert "(the cap is 10 GB)" in crenel("status").stdout


def test_contents_go_with_the_last_run_that_needs_them(sandboxed, crenel, workspace, stored):
    put(workspace, "first", "second", "kept")
    sandboxed("rm first", "--name=one")
    sandboxed("rm second", "--name=two")
    assert crenel("destroy", "one").returncode == 0
    assert sorted(stored().split()) == [b"kept", b"second"]
    assert crenel("undo", "two", "-y").returncode == 0
    assert (workspace / "second").read_text() == "second\n"
    assert crenel("clean", "-y").returncode == 0
    assert stored() == b""


def test_a_live_run_keeps_its_first_checkpoint(running, sandboxed, crenel, workspace):
    put(workspace, "file")
    run = running("touch ready; until test -e go; do sleep 0.05; done; rm file")
    sandboxed("true", "--name=other")
    assert crenel("clean", "-y").returncode == 0
    put(workspace, "go")
    crenel("wait", run)
    assert crenel("undo", run, "-y", "--", "file").returncode == 0
    assert (workspace / "file").read_text() == "file\n"


def test_a_workspace_past_the_cap_is_refused_with_the_way_round(
    sandboxed, workspace, cap_of_1_mb, crenel_home
):
    (workspace / "data").mkdir()
    (workspace / "data/big").write_bytes(os.urandom(2_000_000))
    result = sandboxed("touch ran")
    assert result.returncode == 125 and not (workspace / "ran").exists()
    assert all(
        part in result.stderr for part in ("data (2.0 MB)", "--leave-out", "--no-checkpoints")
    )
    assert not [*crenel_home.glob("runs/*"), *crenel_home.glob("checkpoints/runs/*")]
    assert sandboxed("true", "--leave-out=data").returncode == 0


def test_the_oldest_runs_make_room_unless_they_are_kept(
    sandboxed, crenel, cli, cap_of_1_mb, stored
):
    for name in ("kept", "old", "newer", "newest"):
        assert sandboxed("head -c 240000 /dev/urandom >data", f"--name={name}").returncode == 0
        if name == "kept":
            assert crenel("keep", name).returncode == 0
    for _ in range(2):
        assert sandboxed("head -c 240000 /dev/urandom >data").returncode == 0
    assert len(stored()) <= 1_000_000
    assert "cap" in cli("diff", "old").stderr
    assert cli("diff", "kept", "--stat").returncode == cli("diff", "--stat").returncode == 0


def test_a_run_that_passes_the_cap_can_still_be_undone(
    sandboxed, crenel, workspace, cap_of_1_mb, stored
):
    put(workspace, "file", "small")
    result = sandboxed("head -c 3000000 /dev/urandom >file; echo more >>small")
    assert result.returncode == 0 and "reached its cap" in result.stderr
    assert len(stored()) < 1_000_000 and b"small\nmore\n" in stored()
    assert crenel("undo", "-y").returncode == 0
    assert (workspace / "file").read_text() == "file\n"


def test_a_damaged_content_is_never_restored(sandboxed, crenel, workspace, crenel_home):
    put(workspace, "file")
    sandboxed("rm file")
    (pack,) = crenel_home.glob("checkpoints/packs/*")
    pack.write_bytes(b"FILE\n")
    result = crenel("undo", "-y")
    assert result.returncode and "damaged" in result.stderr and not (workspace / "file").exists()


def test_a_collection_does_not_disturb_an_open_store(running, crenel, workspace):
    put(workspace, "kept", "gone")
    crenel("run", "--name=first", "--", "rm", "gone")
    run = running("echo 1 >ready; until test -e go; do sleep 0.05; done; echo 2 >ready")
    eventually(lambda: changed(run))
    store = Store()
    with store.writing():
        unnamed = store.add(b"no run names this")
    assert crenel("destroy", "first").returncode == 0
    put(workspace, "go")
    crenel("wait", run)
    assert {store.read(each) for each in History(run).contents()} == {b"1\n", b"2\n", b"go\n"}
    with pytest.raises(CrenelError):
        store.read(unnamed)
    store.close()


def test_a_first_checkpoint_that_fills_the_disk_gives_the_room_back(
    backend, workspace, crenel_home
):
    """The store is a file system of 3 MB, in a mount namespace of the test's own."""
    (store := crenel_home / "checkpoints").mkdir(parents=True)
    for name in "abcde":
        (workspace / name).write_bytes(os.urandom(1_100_000))
    command = shlex.join([*CRENEL, "run", *backend, "touch", "ran"])
    script = f"mount -t tmpfs -o size=3m none $0; {command}; echo $?; ls $0/packs"
    namespace = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, store]
    result = subprocess.run(namespace, cwd=workspace, input="", capture_output=True, text=True)
    assert result.stdout == "125\n" and not (workspace / "ran").exists()
    assert "No space left" in result.stderr and "--no-checkpoints" in result.stderr
