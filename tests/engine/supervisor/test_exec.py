"""`crenel exec` and `crenel publish`, in real sandboxes."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from urllib.request import urlopen

import pytest

from crenel.engine.control import client
from crenel.engine.workspace.apply.unapplied import has_unapplied_work
from crenel.engine.workspace.checkpoints.history import History
from support.backends import PYTHON_MOUNTS, SYSTEM_PYTHON
from support.checkpoints import changed, one_backend, only_run, scripted_agent
from support.fixtures import CRENEL, eventually
from support.old_kernel import OLD_KERNEL
from support.terminal import Terminal

CONFINEMENT = (
    "id; pwd; umask; ulimit -n; env | sort; ls /proc/self/fd; "
    "grep -E '^(Cap|Sig(Blk|Ign)|Seccomp|NoNewPrivs)' /proc/self/status"
)
WAIT = "touch ready; exec sleep 600"


def started(run, script, **options):
    """Starts a command that prints a line when it is ready, and waits for that."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    process = subprocess.Popen([*CRENEL, "exec", run, "--", "sh", "-c", script], **pipes, **options)
    assert process.stdout.readline()
    return process


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def test_a_command_runs_as_the_runs_own_does_and_is_recorded_as_the_users(
    running, crenel, site, events, spans, run_folder
):
    flags = [*site.allowed, "--env=GIVEN=1", "--rule=exec deny tac"]
    run = running(f'sh -c "{CONFINEMENT}" > own; {WAIT}', *flags)
    script = (
        f"({CONFINEMENT}) | cat; curl -s {site.url()} >&2; curl -s http://b.test >&2; tac; exit 7"
    )
    result = crenel("exec", run, "--", "sh", "-c", script, "--")
    assert (result.returncode, result.stdout) == (7, (run_folder() / "own").read_text())
    assert "tac: Permission denied" in result.stderr

    data = os.urandom(3_000_000)
    assert crenel("exec", "--", "cat", input=data, text=False).stdout == data

    # A signal overtakes input that the command does not read.
    with started(run, "trap 'exit 9' TERM; echo; while :; do sleep 0.05; done") as trapping:
        os.set_blocking(trapping.stdin.fileno(), False)
        eventually(lambda: not trapping.stdin.raw.write(data))
        trapping.terminate()
        assert trapping.wait() == 9

    with started(run, "echo; exec sleep 600") as outliving:
        crenel("stop", run)
        assert outliving.wait() == 128 + signal.SIGKILL
        assert b"has ended" in outliving.stderr.read()
    assert "no run is live in this folder" in crenel("exec", "--", "pwd").stderr

    assert events("exec.user_started")[0]["argv"] == ["sh", "-c", script, "--"]
    assert [each["exit_code"] for each in events("exec.user_ended")] == [7, 0, 9, None]
    by_id = spans()

    def is_below_exec(span):
        parent = by_id.get(span["parent_span_id"])
        return bool(parent) and (parent["name"] == "user/exec" or is_below_exec(parent))

    below = [span for span in by_id.values() if is_below_exec(span)]
    assert all(span["end"] for span in by_id.values())
    assert {span["attributes"]["by"] for span in below} == {"user"}
    requests = [span["attributes"] for span in below if span["name"] == "network/request"]
    assert [each["decision"] for each in requests] == ["allowed", "denied"]
    others = [it for it in by_id.values() if it not in below and it["name"] == "process/exec"]
    assert others and not any("by" in span["attributes"] for span in others)


@pytest.mark.on_cluster
def test_a_shell_has_a_terminal_and_jobs_and_its_server_can_be_published(
    running, crenel, workspace, events, run_folder
):
    run = running(WAIT, "--env=SHELL=/bin/bash", "--unlisted=ask", *PYTHON_MOUNTS)
    (run_folder() / "page").write_text("served")

    def ports():
        return [(it["port"], it["listening"]) for it in client.status(run).get("ports", ())]

    with Terminal(["exec", run], workspace) as terminal:
        terminal.type("echo $TERM $(stty size)\r")
        terminal.expect("xterm-256color 40 140")
        terminal.resize(30, 100)
        terminal.type("until [ \"$(stty size)\" = '30 100' ]; do :; done; echo re''sized\r")
        terminal.expect("resized")
        terminal.type(f"{SYSTEM_PYTHON} -m http.server 3000 --bind 127.0.0.1\r")
        eventually(lambda: ports() == [(3000, True)])
        assert "-m http.server 3000" in crenel("publish", run).stdout
        terminal.type("\x1a")
        terminal.expect("Stopped")
        terminal.type("fg\r")

        published = crenel("publish", run, "--output=json", f"{(outer := free_port())}:3000")
        assert json.loads(published.stdout)["host_port"] == outer
        with urlopen(f"http://127.0.0.1:{outer}/page") as response:
            assert response.read() == b"served"

        terminal.type("\x03")
        eventually(lambda: ports() == [(3000, False)])
        terminal.type("curl -s http://b.test; exit 5\r")
        terminal.expect("b.test:80 waits for you (GET /). Press Ctrl-]")
        assert crenel("deny", run, "b.test").returncode == 0
        assert terminal.exit_code() == 5
        assert terminal.settings == terminal.first_settings
    assert events("net.published") == [{"port": 3000, "host_port": outer}]


@one_backend
def test_bad_input_and_lost_clients_leave_the_run_alone(running, crenel, workspace, events):
    run = running(WAIT)
    missing = crenel("exec", run, "--", "no-such-program")
    assert (missing.returncode, "not found in the sandbox" in missing.stderr) == (127, True)
    assert crenel("exec", run, "--", "echo", "x" * 100_000).stdout == "x" * 100_000 + "\n"

    with started(run, "trap 'touch hung-up; exit' HUP; echo; sleep 600 & wait") as killed:
        killed.kill()
    eventually((workspace / "hung-up").exists)

    # What is left in the background neither holds the client nor dies of its own output.
    script = "(until [ -e go ]; do sleep 0.02; done; head -c 500000 /dev/zero && touch went) &"
    assert crenel("exec", run, "--", "sh", "-c", script).returncode == 0
    (workspace / "go").touch()
    eventually((workspace / "went").exists)

    assert crenel("exec", run, "--", "sh", "-c", "kill -9 $PPID; cat").returncode == 137

    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert "already in use" in crenel("publish", run, f"{port}:80").stderr
        other = client.publish(run, port, None)["host_port"]
        assert other != port and client.publish(run, port, None)["host_port"] == other
    assert f"leads to port {port} already" in crenel("publish", run, f"{other}:80").stderr
    assert "loopback" in crenel("publish", run, "0.0.0.0:1:2").stderr

    crenel("stop", run)
    assert not events("diag.fault")
    ended = crenel("exec", run, "--", "true")
    assert (ended.returncode, "has ended" in ended.stderr) == (125, True)


@one_backend
@pytest.mark.parametrize("isolate", [[], ["--isolate"]], ids=["shared", "isolated"])
def test_undo_leaves_the_users_work_and_no_tool_call_is_given_it(
    sandboxed, crenel, workspace, origin_authority, spans, events, isolate
):
    def git(*words):
        return subprocess.check_output(["git", *words], cwd=workspace, text=True).strip()

    def moved_refs():
        changes = (each for step in history.steps() for each in history.load(step.digest).git)
        return [each for each in changes if each.name.startswith("refs/heads/")]

    git("init", "-q")
    git("config", "user.name", "Test")
    git("config", "user.email", "test@example.test")
    git("commit", "-qm", "first", "--allow-empty")
    (gates := workspace.parent / "gates").mkdir()
    os.mkfifo(gates / "gate")
    # The user runs the very command of a tool call that is open.
    mine = "echo mine > mine; git add mine; git commit -qm mine"
    command = f'if [ -n "$MINE" ]; then {mine}; else cat /gates/gate; fi'
    with scripted_agent(origin_authority, [command, "echo agents > agents"]) as (_, (argv, *flags)):
        run = sandboxed(argv, "-d", f"--mount={gates}:/gates", *flags, *isolate).stdout.strip()
        history = History(run)
        with (gates / "gate").open("w"):
            eventually(lambda: not client.work(run, time.time()))  # It has been idle for 1 s.
            crenel("exec", run, "--", "env", "MINE=1", "sh", "-c", command)
            eventually(lambda: "mine" in changed() and moved_refs())
            eventually(lambda: not client.work(run, time.time() + 0.8, by_user=True))
        assert crenel("wait", run).returncode == 0
    assert changed() == {"mine": "outside", "agents": "command"}
    assert [(each["path"], each["by"]) for each in events("fs.outside")] == [("mine", "user")]
    users = [it["attributes"] for it in spans().values() if it["attributes"].get("by") == "user"]
    assert users and not any("link" in each for each in users)
    assert crenel("undo", run, "-y").returncode == 0
    assert (history.workspace / "mine").exists() and not (history.workspace / "agents").exists()
    (moved,) = moved_refs()
    assert git("--git-dir", moved.git_dir, "log", "-1", "--format=%s", moved.name) == "mine"
    assert has_unapplied_work(run) == bool(isolate)


SNOOP = """
import glob, os
open("ready", "w").close()
seen = set()
while not os.path.exists("done"):
    for pid in filter(str.isdigit, os.listdir("/proc")):
        try:
            if int(pid) != os.getpid():
                os.close(os.open(f"/proc/{pid}/mem", os.O_RDWR))
                with open(f"/proc/{pid}/status") as status:
                    seen.update(line.strip() for line in status if "Seccomp_filters" in line)
                seen.update(map(os.readlink, glob.glob(f"/proc/{pid}/fd/*")))
        except OSError:
            pass
with open("/proc/self/status") as status:
    print(*(seen - {line.strip() for line in status}), sep="\\n")
"""


@one_backend
def test_the_runs_command_finds_no_unconfined_process_and_no_descriptor_of_crenels(
    backend, crenel, workspace
):
    """Without Landlock, the command may look into each dumpable process of the sandbox."""
    command = [*OLD_KERNEL, *CRENEL, "run", *backend, *PYTHON_MOUNTS, "--", sys.executable]
    options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([*command, "-c", SNOOP], cwd=workspace, **options) as run:
        try:
            eventually((workspace / "ready").exists)
            for _ in range(2):
                assert crenel("exec", only_run(), "--", "sleep", "0.1").returncode == 0
        finally:
            (workspace / "done").touch()
        seen = run.stdout.read().splitlines()
    assert any(each.startswith("pipe:") for each in seen)
    assert not [each for each in seen if each.startswith(("Seccomp", "socket:", "anon_inode:"))]


@one_backend
def test_both_work_where_the_kernel_reports_no_calls(backend, crenel, workspace):
    command = [*OLD_KERNEL, "--no-reports", *CRENEL, "run", *backend, *PYTHON_MOUNTS, "--"]
    server = "import socket; s = socket.create_server(('', 0)); print(s.getsockname()[1]); input()"
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        [*command, sys.executable, "-uc", server], cwd=workspace, **options
    ) as it:
        port, run = int(it.stdout.readline()), only_run()
        assert "127.0.0.1" in crenel("exec", run, "--", "sh", "-c", "echo $HTTPS_PROXY").stdout
        assert [each["port"] for each in eventually(lambda: client.status(run).get("ports"))] == [
            port
        ]
