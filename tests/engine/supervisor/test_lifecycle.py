"""A run from its banner to its seal, and the ways in which it can end early."""

import json
import os
import signal
import subprocess

import pytest

from support.fixtures import CRENEL, eventually
from support.processes import processes_with

FILES = [
    "activity.json",
    "conversation.jsonl",
    "events.jsonl",
    "logs.db",
    "logs.jsonl",
    "metadata.json",
    "network.jsonl",
    "traces.jsonl",
]


def test_a_run_leaves_private_files_that_verify(sandboxed, crenel, crenel_home, recorded):
    result = sandboxed("echo hello; echo oops >&2")
    (folder,) = crenel_home.glob("runs/*")
    assert sorted(path.name for path in folder.iterdir()) == FILES
    assert folder.stat().st_mode & 0o077 == 0
    assert {(line["stream"], line["line"]) for line in recorded("logs")} == {
        ("stdout", "hello"),
        ("stderr", "oops"),
    }
    events = [event["event"] for event in recorded("events")]
    assert events == ["run.started", "run.environment", "exec.launch", "run.exited"]
    assert str(folder) in result.stderr
    assert crenel("audit", folder.name).returncode == 0
    assert not list((crenel_home / "live").iterdir())


def test_the_summary_gives_the_line_that_allows_each_blocked_host(sandboxed, site):
    script = f"for i in 1 2; do curl -s -w '%{{http_code}}' {site.url()}; done"
    blocked = sandboxed(script, *site.known)
    rule = f'net allow_http "{site.destination}"'
    assert rule in blocked.stdout and blocked.stdout.endswith("403")
    assert f"  {site.destination}   ×2   allow with: {rule}\n" in blocked.stderr
    assert site.connections == 0
    allowed = sandboxed(script, *site.known, "--rule", rule)
    assert allowed.stdout == "hello200" * 2
    assert "blocked" not in allowed.stderr


def test_a_detached_run_is_waited_for_by_name(sandboxed, crenel, run_folder):
    started = sandboxed("until test -e go; do sleep 0.05; done; exit 3", "-d", "--name=job")
    assert started.returncode == 0 and len(started.stdout.strip()) == 32
    assert json.loads(crenel("list", "--output=json").stdout)["state"] == "running"
    (run_folder() / "go").touch()
    assert crenel("wait", "job").returncode == 3


@pytest.mark.not_on_cluster("nothing is quarantined in an isolated run's copy")
def test_wait_says_what_was_blocked_and_disarmed(sandboxed, crenel, site):
    script = f"curl -s {site.url()}; git init -q inner; git -C inner config core.pager less; exit 3"
    sandboxed(script, "-d", *site.known)
    result = crenel("wait")
    assert (result.returncode, result.stdout) == (3, "")
    assert "exited 3" in result.stderr and f'allow_http "{site.destination}"' in result.stderr
    assert "inner/.git/config" in result.stderr


def test_stop_ends_a_run_that_ignores_sigterm(sandboxed, crenel, recorded):
    run = sandboxed("trap '' TERM; echo ready; sleep 600", "-d").stdout.strip()
    eventually(lambda: recorded("logs"))
    assert crenel("stop", "--all").returncode == 0
    assert crenel("wait", run).returncode == 137
    assert crenel("audit", run).returncode == 0


def test_a_killed_supervisor_leaves_nothing_running(sandboxed, crenel, recorded):
    marker = f"600.{os.getpid()}"
    run = sandboxed(f"echo before; sleep {marker}", "-d").stdout.strip()
    eventually(lambda: recorded("logs"))
    os.kill(recorded("events")[0]["data"]["pid"], signal.SIGKILL)
    eventually(lambda: not processes_with(marker))
    assert "crashed" in crenel("list").stdout
    assert crenel("logs", run).stdout.endswith("before\n")
    assert crenel("audit", run).returncode == 3
    assert crenel("wait", run).returncode == 125


def test_a_proxy_that_cannot_start_ends_the_run(sandboxed, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", "ftp://company.test")
    result = sandboxed("sleep 600")
    assert result.returncode == 125
    assert "proxy" in result.stderr and "Traceback" not in result.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--nonsense", "--", "true"], "--nonsense"),
        (["--backend=vm", "--", "true"], "bubblewrap"),
        (["--backend=bubblewrap"], "no command"),
        (["-m", "/no/such/folder:/x", "--", "true"], "/no/such/folder"),
        (["--backend=bubblewrap", "-m", ".:/crenel/run/x", "--", "true"], "another target"),
    ],
)
def test_bad_usage_gets_one_message(crenel, bubblewrap, crenel_home, arguments, message):
    result = crenel("run", *arguments)
    assert (result.returncode, result.stderr.count("crenel: ")) == (125, 1)
    assert message in result.stderr
    assert not [*crenel_home.glob("runs/*"), *crenel_home.glob("live/*")]


def test_with_no_back_end_nothing_runs(crenel, workspace, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path / "empty"))
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/absent.sock")
    result = crenel("run", "--", "/bin/touch", "ran")
    assert result.returncode == 125
    assert "bubblewrap is not installed" in result.stderr and "no Docker engine" in result.stderr
    assert not (workspace / "ran").exists()


def test_forbidden_user_namespaces_are_explained(workspace, bubblewrap):
    forbid = ["bwrap", "--unshare-user", "--disable-userns", "--dev-bind", "/", "/"]
    result = subprocess.run(
        [*forbid, *CRENEL, "run", *bubblewrap, "--", "true"],
        cwd=workspace,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 125
    assert "user namespaces" in result.stderr and "--backend docker" in result.stderr
