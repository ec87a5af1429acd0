"""A sandbox that shares no disk with the host gets its files sent, and only changes come back."""

import os
import signal
from pathlib import Path

import pytest

from crenel.engine.model.project import Project
from crenel.engine.util import paths
from crenel.engine.workspace.isolated.copies import copy_of
from support.checkpoints import changed, monitor_of, only_run, put, scripted_agent, steps
from support.fixtures import eventually
from support.grants import files_holding
from support.repositories import git
from support.steps import tree
from tests.e2e.test_known_secrets import (
    test_any_new_file_of_secrets_is_known_before_its_first_use,  # noqa: F401
)

TOKEN = "kq83Jd0aPz71LmXw52Bv"
on_docker = pytest.mark.parametrize("backend", ["unshared"], indirect=True)


def repository(folder, *names):
    put(folder, *names)
    git("init", "-q", "-b", "main", folder)
    for key, value in {"user.name": "Test", "user.email": "test@a.test"}.items():
        git("config", key, value, cwd=folder)
    git("add", ".", cwd=folder)
    git("commit", "-qm", "start", cwd=folder)


def containers(engine, run):
    return engine.api.containers(all=True, filters={"label": f"dev.crenel.run={run}"})


def helper_of(engine, run):
    (helper,) = (each for each in containers(engine, run) if each["Names"][0].endswith("-files"))
    return helper


def detached(sandboxed, script, *flags):
    """Starts a script, and returns the run's id and its copy once the file `ready` is back."""
    result = sandboxed(f"{script}; touch ready; sleep 600", "-d", *flags)
    assert result.returncode == 0, result.stderr
    files = copy_of(run := result.stdout.strip()).files
    eventually(lambda: "ready" in changed(run))
    return run, files


@pytest.mark.on_cluster
def test_work_and_commits_come_back_and_can_be_resumed_and_applied(
    sandboxed, crenel, workspace, tmp_path
):
    repository(library := tmp_path / "library", "code")
    repository(workspace, "src/app", "notes")
    git("-c", "protocol.file.allow=always", "submodule", "add", "-q", library, "lib", cwd=workspace)
    git("commit", "-qm", "library", cwd=workspace)
    put(workspace, "node_modules/p/index.js")
    (workspace / ".git/info/exclude").write_text("node_modules\n")
    home = Project.at(workspace).home
    put(home, ".agent/login", ".agent/old", ".cache/large")
    before = tree(workspace), tree(workspace / ".git")
    script = """set -e; pwd; cat node_modules/p/index.js /data/code ~/.agent/login; ls ~/.cache
        git status --short; git -C lib log --format=%s
        if touch /data/new; then exit 1; fi
        grep -q enableAutoUpdate ~/.gemini/settings.json
        echo patched > node_modules/p/index.js; rm notes ~/.agent/old; git commit -qam work
        echo session > ~/.agent/session; echo new > ~/.cache/new; echo later >> src/app"""
    result = sandboxed(script, f"-m{library}:/data:ro", "--isolate", "--agent-setup=gemini")
    assert result.returncode == 0, result.stderr
    shown = [str(workspace), "node_modules/p/index.js", "code", ".agent/login", "start"]
    assert result.stdout.splitlines() == shown
    assert (tree(workspace), tree(workspace / ".git")) == before
    run = only_run()
    assert changed(run) == {"notes": "command", "src/app": "command"}
    assert sorted(os.listdir(home / ".agent")) == ["login", "session"]
    assert os.listdir(home / ".cache") == ["large"]
    assert "+later" in crenel("diff", run).stdout

    script = "cat node_modules/p/index.js ~/.agent/session; git commit -qam more"
    resumed = crenel("resume", run, "--", "sh", "-c", script)
    assert (resumed.returncode, resumed.stdout) == (0, "patched\nsession\n"), resumed.stderr
    applied = crenel("apply", copy_of(run).info().runs[-1], "-y")
    assert applied.returncode == 0, applied.stderr
    assert git("log", "--format=%s", cwd=workspace).split() == ["more", "work", "library", "start"]
    assert not (workspace / "notes").exists()


@pytest.mark.on_cluster
def test_each_tool_call_is_a_step_and_a_new_secret_never_reaches_the_model(
    sandboxed, origin_authority
):
    made = f"echo API_TOKEN={TOKEN[:9]}'{TOKEN[9:]}' > .env; /bin/true $(cat .env); cat .env 2>&1"
    with scripted_agent(origin_authority, ["echo 1 > one", made, "rm one"]) as (model, arguments):
        result = sandboxed(["python3", *arguments[0][1:]], *model.flags)
    assert result.returncode == 0, result.stderr
    assert [files for _, files in steps()] == [["one"], [".env"], ["one"]]
    assert all(len(calls) == 1 for calls, _ in steps())
    told = repr(model.requests)
    assert "API_TOKEN=" in told and TOKEN not in told
    stored = (file.read_bytes() for file in paths.run_dir(only_run()).glob("*.jsonl"))
    assert not any(TOKEN.encode() in content for content in stored)


@on_docker
def test_a_new_secret_whose_file_never_comes_back_stays_out_of_the_record(
    sandboxed, crenel, engine, crenel_home
):
    script = f"""touch ready; until test -e /tmp/go; do sleep 0.05; done; mkdir new
        echo token: {TOKEN[:9]}'{TOKEN[9:]}' > new/secrets.yaml; read _ token < new/secrets.yaml
        /bin/true $token; echo got $token; touch /tmp/done"""
    run, files = detached(sandboxed, script)
    engine.api.pause(helper := helper_of(engine, run)["Id"])
    try:
        wait = "touch /tmp/go; until test -e /tmp/done; do sleep 0.05; done"
        assert crenel("exec", run, "--", "sh", "-c", wait).returncode == 0
    finally:
        engine.api.kill(helper)
    assert "got [REDACTED]" in crenel("logs", run, "--follow").stdout
    eventually(lambda: not containers(engine, run))
    assert not (files / "new").exists() and files_holding(crenel_home / "runs", TOKEN) == []


@on_docker
def test_nothing_that_is_denied_reaches_the_volume(sandboxed, crenel, workspace, tmp_path, engine):
    (workspace / "gone.pem").write_text(f"gone {TOKEN}\n")
    (workspace / "key.pem").write_text(f"old {TOKEN}\n")
    repository(workspace, "app")
    git("rm", "-q", "gone.pem", cwd=workspace)
    for version in ("committed", "only staged once", "staged"):
        (workspace / "key.pem").write_text(f"{version} {TOKEN}\n")
        git("add", "key.pem", cwd=workspace)
        if version == "committed":
            git("commit", "-qm", "second", cwd=workspace)
            git("gc", "-q", cwd=workspace)
    git("config", "remote.origin.url", f"https://user:{TOKEN}@a.test/r", cwd=workspace)
    os.link(workspace / "key.pem", workspace / "alias")
    repository(other := tmp_path / "other", "table")
    git("config", "remote.origin.url", f"https://user:{TOKEN}@a.test/r", cwd=other)
    os.link(workspace / "key.pem", other / "alias")
    git("clone", "-q", "--bare", "--no-local", workspace, workspace / "backup.git")
    git("clone", "-q", "--bare", workspace, tmp_path / "origin.git")
    mounts = f"-m{other}:/other:ro", f"-m{workspace}:/again:ro", f"-m{tmp_path}:/above:ro"
    script = """set -e; echo more >> app; git commit -qm third app; git log -p main~1 > history
        git cat-file --batch-all-objects --batch > objects; cat /other/table > table
        git -C backup.git cat-file --batch-all-objects --batch >> objects
        cat /above/origin.git/HEAD; test ! -e /above/origin.git/objects/pack
        if git worktree add /tmp/second; then exit 1; fi"""
    run, files = detached(sandboxed, script, "--rule=fs deny *.pem", *mounts)

    search = f"""import pathlib
found = [at for at in pathlib.Path("/files").rglob("*") if at.is_file() and at.stat().st_size]
print(len(found), [str(at) for at in found if b"{TOKEN}" in at.read_bytes()])"""
    helper = engine.containers.get(helper_of(engine, run)["Id"])
    count, holders = helper.exec_run(["python3", "-c", search], user=str(os.getuid())).output.split(
        None, 1
    )
    assert int(count) > 20 and holders == b"[]\n"
    crenel("stop", run)
    assert TOKEN.encode() not in (files / "objects").read_bytes()
    assert "+This file is denied" in (files / "history").read_text()
    assert (files / "key.pem").read_text() == (files / "alias").read_text() == f"staged {TOKEN}\n"
    assert changed(run).keys() == {"app", "history", "objects", "table", "ready"}
    assert crenel("apply", run, "-y").returncode == 0
    assert git("show", "HEAD:key.pem", cwd=workspace).strip() == f"committed {TOKEN}"
    git("fsck", "--strict", cwd=workspace)


def test_an_undo_reaches_a_live_sandbox_and_what_exec_writes_is_the_users(
    sandboxed, crenel, workspace
):
    repository(workspace, "app")
    run, _ = detached(sandboxed, "echo changed > app; git commit -qam work")
    eventually(lambda: "work" in crenel("diff", run, "--steps").stdout or changed(run).get("app"))
    os.kill(monitor := monitor_of(run), signal.SIGSTOP)
    try:  # Both ends now write git's index, and neither knows of the other's.
        crenel("exec", run, "--", "sh", "-c", "git update-index --index-version 4")
        undone = crenel("undo", run, "-y")
    finally:
        os.kill(monitor, signal.SIGCONT)
    assert undone.returncode == 0, undone.stderr
    script = "cat app; git log --format=%s; git status --short"
    eventually(lambda: crenel("exec", run, "--", "sh", "-c", script).stdout == "app\nstart\n")
    crenel("exec", run, "--", "sh", "-c", "echo mine > mine")
    assert eventually(lambda: changed(run).get("mine")) == "outside"
    crenel("stop", run)


@on_docker
def test_a_lost_volume_fails_the_run_and_keeps_its_steps(
    sandboxed, crenel, workspace, engine, origin_authority
):
    def after_the_loss():
        eventually(lambda: "work" in changed())
        engine.api.kill(helper_of(engine, only_run())["Id"])
        return "echo lost > later"

    with scripted_agent(origin_authority, ["echo kept > work", after_the_loss]) as (model, words):
        result = sandboxed(["python3", *words[0][1:]], *model.flags)
    assert result.returncode == 125 and "is lost. All its earlier work is kept" in result.stderr
    run = only_run()
    assert "intact" in crenel("audit", run).stdout.lower()
    assert crenel("apply", run, "-y").returncode == 0
    assert os.listdir(workspace) == ["work"]
    eventually(lambda: not containers(engine, run))


@on_docker
def test_a_killed_supervisor_leaves_no_container_or_volume_and_loses_nothing(sandboxed, engine):
    run, files = detached(sandboxed, "mkdir node_modules; touch node_modules/late")
    (volume,) = (each["Name"] for each in helper_of(engine, run)["Mounts"])
    assert not (files / "node_modules/late").exists()
    os.kill(
        int(Path(f"/proc/{monitor_of(run)}/stat").read_text().rpartition(")")[2].split()[1]),
        signal.SIGKILL,
    )
    eventually(lambda: not paths.private_dir(run).exists() and not containers(engine, run))
    assert (files / "node_modules/late").exists()
    eventually(lambda: volume not in [each.name for each in engine.volumes.list()])


@on_docker
def test_a_writable_mount_from_outside_is_refused(sandboxed, tmp_path, crenel_home):
    (data := tmp_path / "data").mkdir()
    result = sandboxed("touch /data/new", f"-m{data}:/data")
    assert result.returncode == 125 and f"Mount it as {data}:/data:ro" in result.stderr
    assert not os.listdir(data) and not [*crenel_home.glob("runs/*")]


@on_docker
def test_an_undo_sends_no_denied_file_back(sandboxed, crenel, workspace, configure):
    configure("tracing: {file_calls: never}")  # So the command can make a file with such a name.
    put(workspace, "keys/old.pem", "keys/notes")
    assert sandboxed("rm -r keys", "--name=first").returncode == 0
    script = "echo 1 > new.pem; touch ready; sleep 600"
    resumed = crenel(
        "resume",
        "first",
        "--name=second",
        "-d",
        "--rule=fs deny **/*.pem",
        "--",
        "sh",
        "-c",
        script,
    )
    eventually(lambda: "ready" in changed(resumed.stdout.strip()))
    undone = crenel("undo", "first", "-y")
    assert undone.returncode == 0, undone.stderr
    script = "test -e keys/notes && ls keys && echo 2 > new.pem"
    assert (
        eventually(lambda: crenel("exec", "second", "--", "sh", "-c", script).stdout) == "notes\n"
    )
    crenel("stop", "second")
    files = copy_of(resumed.stdout.strip()).files
    assert (files / "keys/old.pem").exists() and (files / "new.pem").read_text() == "2\n"
