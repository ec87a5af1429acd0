"""An isolated run works at the workspace's path, and nothing that it does reaches that folder."""

import json
import os
import signal

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from crenel.engine.record.runs import find
from crenel.engine.util import paths
from crenel.engine.workspace.apply.unapplied import CopyWork
from crenel.engine.workspace.isolated import spares
from crenel.engine.workspace.isolated.copies import copy_of
from support.checkpoints import changed, monitor_of, one_backend, only_run, put
from support.fixtures import eventually
from support.layers import make_large
from support.repositories import git
from support.steps import tree

TOKEN = "kq83Jd0aPz71LmXw52Bv"


def repository(workspace):
    put(workspace, "src/app", "notes", "node_modules/p/index.js")
    (workspace / ".gitignore").write_text("node_modules\n.env\n")
    git("init", "-q", workspace)
    for key, value in {"user.name": "Test", "user.email": "test@a.test"}.items():
        git("config", key, value, cwd=workspace)
    git("add", ".", cwd=workspace)
    git("commit", "-qm", "start", cwd=workspace)


def wait_for_spare(workspace):
    eventually(lambda: any(each.info().is_clean for each in spares.spares_of(workspace)))


@pytest.mark.not_on_cluster("it compares an inode with the host's")
def test_the_copy_is_ready_to_run_and_keeps_all_that_is_done(sandboxed, crenel, workspace):
    repository(workspace)
    (workspace / "src/app").write_text("uncommitted\n")
    (workspace / ".env").write_text(f"API_TOKEN={TOKEN}\n")
    before = tree(workspace), tree(workspace / ".git")
    script = f"""set -e; pwd; cat src/app node_modules/p/index.js .env; git status --short
        echo NEW_TOKEN=x{TOKEN[::-1]} > .env.local; echo patched > node_modules/p/index.js
        rm notes; git commit -qam work; echo kept > ~/file"""
    result = sandboxed(script, "--isolate", "--no-checkpoints", "--fresh-home")
    assert result.returncode == 0, result.stderr
    shown = ["uncommitted", "node_modules/p/index.js", f"API_TOKEN={TOKEN}", " M src/app"]
    assert result.stdout.splitlines() == [str(workspace), *shown]
    assert (tree(workspace), tree(workspace / ".git")) == before

    copy, record = copy_of(run := only_run()), paths.run_dir(run)
    assert json.loads((record / "metadata.json").read_text())["copy_id"] == run
    assert TOKEN not in (record / "logs.jsonl").read_text()
    assert "NEW_TOKEN from .env.local" in (record / "events.jsonl").read_text()
    assert changed(run) == {".env.local": "command", "notes": "command"}
    assert copy.has_unapplied_work() and not copy.release()
    assert "--- a/notes" in crenel("diff", run).stdout
    assert crenel("undo", run, "-y").returncode == 0
    assert (copy.files / "notes").exists() and (tree(workspace), tree(workspace / ".git")) == before

    wait_for_spare(workspace)
    (spare,) = spares.spares_of(workspace)
    inode = spare.files.stat().st_ino
    (workspace / "notes").write_text("later\n")
    result = sandboxed("cat notes node_modules/p/index.js; ls -A; stat -c %i .", "--isolate")
    listed = [".env", ".git", ".gitignore", "node_modules", "notes", "src"]
    assert result.stdout.split() == ["later", "node_modules/p/index.js", *listed, str(inode)]
    assert "files:" not in result.stderr
    wait_for_spare(workspace)


def test_tracked_files_in_a_dependency_folder_are_work(crenel, bubblewrap, workspace):
    outer = "fixtures/node_modules/a/index.js"
    inner = "fixtures/node_modules/a/node_modules/b/index.js"
    put(workspace, outer, inner, ".venv/.gitkeep", ".venv/lib")
    make_large(workspace / "fixtures/node_modules")
    git("init", "-q", workspace)
    git("add", outer, inner, ".venv/.gitkeep", cwd=workspace)
    script = f"echo edited | tee {outer} {inner} .venv/lib"
    for name in ("first", "from-a-spare"):
        crenel("run", *bubblewrap, "--isolate", f"--name={name}", "--", "sh", "-c", script)
        assert changed(find(name).id).keys() == {outer, inner}
        wait_for_spare(workspace)
    assert crenel("apply", "from-a-spare", "-y").returncode == 0
    assert (workspace / outer).read_text() == (workspace / inner).read_text() == "edited\n"

    git("rm", "-rqf", "--cached", "fixtures", cwd=workspace)
    result = crenel("run", *bubblewrap, "--isolate", "--", "touch", "fixtures/node_modules/new")
    assert "files:" not in result.stderr and "apply: fixtures/node_modules/" in result.stderr
    wait_for_spare(workspace)


@pytest.mark.not_on_cluster("a mount from outside the workspace cannot be writable")
def test_mounts_and_denials_lead_to_the_copy(sandboxed, configure, tmp_path):
    workspace = tmp_path / "code/group/project"
    put(workspace, "data/a", "keys/deep/k.pem", "docs/d")
    put(tmp_path, "extra/e")
    key = Ed25519PrivateKey.generate().private_bytes(
        Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()
    )
    (workspace / "signing").write_bytes(key)
    (workspace / "signing").chmod(0o600)
    configure(f"signing_key: {workspace}/signing")
    before = tree(workspace)
    flags = [
        f"--mount={workspace}/data:/data",
        f"--mount={workspace}/docs:{workspace}/docs:ro",
        f"--mount={tmp_path}/extra:{workspace}/vendor/extra:ro",
        f"--mount={tmp_path}/code:/code",
        f"--mount={tmp_path}/code:{tmp_path}/code",
        f'--rule=fs deny "{workspace}/**/*.pem"',
    ]
    script = f"""echo new > /data/new; cat data/new vendor/extra/e; touch /code/beside
        try() {{ "$@" 2>/dev/null && echo "could $*"; }}
        try touch docs/x; try touch /code/group/project/x; try mv /code/group /code/moved
        try mv {tmp_path}/code/group {tmp_path}/code/moved; try mv keys moved
        grep -rs -e k.pem -e PRIVATE . /code /crenel/pinned; true"""
    result = sandboxed(script, "--isolate", *flags, cwd=workspace)
    assert result.stdout.split() == ["new", "extra/e"], result.stderr
    assert tree(workspace) == before and (tmp_path / "code/beside").exists()
    assert changed() == {"data/new": "command"}
    wait_for_spare(workspace)


@one_backend
def test_the_work_survives_a_crash(sandboxed, crenel, workspace, tmp_path):
    repository(workspace)
    (signals := tmp_path / "signals").mkdir()
    script = """until test -e /signals/go; do sleep 0.02; done
        rm notes; git commit -qam work; echo 1 >> data/results
        touch /signals/done; exec sleep 60"""
    put(workspace, "data/results", "inputs/a")
    flags = f"--mount={signals}:/signals", "--leave-out=data", "--leave-out=inputs"
    run = sandboxed(script, "--isolate", "-d", *flags).stdout.strip()
    os.kill(monitor := monitor_of(run), signal.SIGSTOP)
    put(workspace, "users")
    (signals / "go").touch()
    eventually((signals / "done").exists)
    for pid in (json.loads((paths.run_dir(run) / "metadata.json").read_text())["pid"], monitor):
        os.kill(pid, signal.SIGKILL)
    eventually(lambda: not monitor_of(run))
    copy = copy_of(run)
    assert copy.is_in_use() and not copy.release()
    assert "its last work is now recovered" in crenel("list").stderr
    assert changed(run) == {"notes": "command"} and not copy.is_in_use() and not copy.release()
    assert CopyWork(run).irreplaceable == ["data"] and CopyWork(run).has_git_work
    assert git("log", "--format=%s", cwd=workspace).split() == ["start"]
    assert (workspace / "notes").exists() and not (copy.files / "users").exists()
    wait_for_spare(workspace)


@one_backend
def test_what_the_user_writes_through_exec_is_not_the_commands(sandboxed, crenel, workspace):
    run = sandboxed("echo 1 > its; exec sleep 60", "--isolate", "-d").stdout.strip()
    try:
        eventually(lambda: changed(run))
        assert crenel("exec", run, "--", "sh", "-c", "echo 1 > mine").returncode == 0
    finally:
        crenel("stop", run)
    assert changed(run)["its"] == "command" and changed(run)["mine"] != "command"
    assert [each.path for each in CopyWork(run).files] == ["its", "mine"]
    wait_for_spare(workspace)
