"""Runs on an imitation of macOS: see conftest.py."""

import json
import os
import signal
import subprocess

from support.fixtures import CRENEL, eventually
from support.grants import MASKED, SECRET, keyring, no_keyring  # noqa: F401
from support.origins import Origin
from support.repositories import git


def test_a_held_request_is_approved_from_the_command_line(sandboxed, site, crenel, recorded):
    run = sandboxed(f"curl -s {site.url()}", "-d", "--unlisted=ask", *site.known).stdout.strip()
    eventually(lambda: site.destination in crenel("pending").stdout)
    assert site.connections == 0
    assert crenel("approve", run, site.destination).returncode == 0
    assert crenel("logs", run, "--follow").stdout.endswith("hello\n")
    assert [entry["decision"] for entry in recorded("network")] == ["approved"]
    assert "INTACT" in crenel("audit", run).stdout


def test_a_run_is_stopped_and_cleaned_away(sandboxed, crenel, crenel_home, recorded):
    run = sandboxed("echo ready; exec sleep 600", "-d").stdout.strip()
    eventually(lambda: recorded("logs"))
    assert crenel("stop", run).returncode == 0
    assert crenel("wait", run).returncode == 128 + signal.SIGTERM
    (finder := crenel_home / "live/.DS_Store").touch()
    os.utime(finder, (1, 1))
    result = crenel("clean", "--yes")
    assert "removed 1 run," in result.stderr and "crash" not in result.stderr
    assert not os.listdir(crenel_home / "runs")


def test_the_next_start_sweeps_a_crash_and_prunes(sandboxed, crenel, crenel_home, recorded):
    run = sandboxed("echo ready; sleep 600", "-d").stdout.strip()
    eventually(lambda: recorded("logs"))
    os.kill(recorded("events")[0]["data"]["pid"], signal.SIGKILL)
    eventually(lambda: "crashed" in crenel("list").stdout)
    with (crenel_home / "config.yaml").open("a") as config:
        config.write("logs: {keep_runs: 1}\n")
    assert sandboxed("true").returncode == 0
    eventually(lambda: not [*crenel_home.glob(f"*/*{run}")])


def test_a_signal_keeps_its_name_and_not_its_number(backend, workspace):
    script = "trap 'exit 7' USR1; echo ready; while :; do sleep 0.1; done"
    command = [*CRENEL, "run", *backend, "--", "sh", "-c", script]
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, cwd=workspace, **streams) as client:
        assert client.stdout.readline()
        client.send_signal(30)
    assert client.returncode == 7


def test_a_repository_is_worked_in_and_guarded(sandboxed, site, workspace, home):
    (home / ".gitconfig").write_text("[user]\nname = A\nemail = a@b.test\n")
    git("init", "-q", cwd=workspace)
    script = f"""set -e; curl -s {site.url()} >file; git add file; git commit -qm new
        git config core.pager less; touch .git/hooks/pre-push
        git init -q inner; git -C inner config core.pager less"""
    result = sandboxed(script, *site.allowed)
    assert result.returncode == 0, result.stderr
    assert git("log", "--format=%an %s", cwd=workspace) == "A new\n"
    assert not (workspace / ".git/hooks/pre-push").exists()
    assert "1 created" in result.stderr and "inner/.git/config" in result.stderr
    assert not any("pager" in file.read_text() for file in workspace.glob("**/.git/config"))


def test_a_grant_is_used_and_masked(crenel, sandboxed, site, keyring):  # noqa: F811
    """A mock stands in for the keychain."""
    crenel("grant", "acme", f"--host={site.destination}", "--env=ACME", input=SECRET)
    script = f'curl -sS -H "Authorization: Bearer $ACME" {site.url("/headers")}'
    result = sandboxed(script, *site.known, "--grant=acme")
    assert [request.headers["Authorization"] for request in site.requests] == [f"Bearer {SECRET}"]
    assert MASKED in result.stdout
    assert [*keyring().values()] == [SECRET]
    assert crenel("revoke", "acme").returncode == 0 and not keyring()


def test_the_users_settings_all_reach_the_supervisor(sandboxed, site, crenel_home, home, recorded):
    """They are pickled on the way."""
    (approver := home / "approver").write_text("""#!/bin/sh\necho '{"allow": true}'\n""")
    approver.chmod(0o755)
    with (crenel_home / "config.yaml").open("a") as config:
        config.write(f"approver: [{approver}]\n")
    rules = ['net allow_http "*.b.test" GET "/a/**"', 'exec deny "id"', "net deny 10.0.0.1"]
    flags = [*site.known, "--use=agents/codex", *(f"--rule={rule}" for rule in rules)]
    result = sandboxed(f"id; echo $A; curl -s {site.url()}", "--env=A=é", *flags)
    assert result.stdout == "é\nhello", result.stderr


def test_the_demo_needs_only_the_relays_image(crenel, colima, crenel_home, recorded):
    result = crenel("demo")
    assert result.returncode == 0, result.stderr
    assert "INTACT" in result.stdout and "bubblewrap" not in result.stderr
    assert {entry["status"] for entry in recorded("network", "demo")} == {200, 403}
    assert os.listdir(crenel_home.parent) == ["crenel"]


def test_doctor_tries_docker_alone(crenel, colima):
    result = crenel("doctor", "--output=json")
    status = {
        each["subject"]: each["status"] for each in map(json.loads, result.stdout.splitlines())
    }
    assert (result.returncode, status["Trial run"], status["Proxy"]) == (0, "ok", "ok"), status
    assert "bubblewrap" not in result.stdout


def test_with_no_engine_nothing_speaks_of_bubblewrap(crenel, mac_prefix, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{mac_prefix}/absent.sock")
    for arguments in (["run", "--memory=1g", "--", "true"], ["demo"], ["doctor"]):
        result = crenel(*arguments)
        said = result.stdout + result.stderr
        assert result.returncode and "`docker ps`" in said and "bubblewrap" not in said
    assert "Linux only" in crenel("run", "--backend=bubblewrap", "--", "true").stderr


def test_a_run_is_shipped_after_it_has_made_a_request(sandboxed, site, crenel_home):
    with Origin() as collector:
        for signal_name in ("traces", "logs"):
            collector.routes[f"/v1/{signal_name}"] = lambda handler: handler.reply(b"")
        with (crenel_home / "config.yaml").open("a") as config:
            config.write(f"export: {{otlp: 'http://127.0.0.1:{collector.port}'}}\n")
        assert sandboxed(f"curl -s {site.url()}", *site.allowed).stdout == "hello"
        eventually(lambda: collector.requests and not [*crenel_home.glob("outbox/*/run_*")])


def test_init_writes_a_dockerfile_since_the_macs_programs_cannot_run_inside(crenel, workspace):
    assert crenel("init", "claude").returncode == 0
    assert "dockerfile: Dockerfile.agent" in (workspace / "agent.yaml").read_text()
    assert "claude-code" in (workspace / "Dockerfile.agent").read_text()


def test_an_isolated_run_is_applied_and_leaves_a_spare(sandboxed, crenel, crenel_home, workspace):
    (workspace / "notes").write_text("old\n")
    result = sandboxed("cat notes; echo new > notes", "--isolate", "--name=one")
    assert result.stdout == (workspace / "notes").read_text() == "old\n", result.stderr
    assert crenel("apply", "one", "-y").returncode == 0
    assert (workspace / "notes").read_text() == "new\n"
    eventually(lambda: [*crenel_home.glob("spares/*/listings")])
