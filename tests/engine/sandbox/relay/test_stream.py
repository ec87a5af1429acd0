"""What the one stream must keep apart, and what its end means."""

import json
import os
import queue
import socket
import struct
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from support.backends import PYTHON_MOUNTS, containers
from support.fixtures import eventually
from support.origins import BLOCK, Origin, RawOrigin

KNOWN = ["--add-host=a.test:127.0.0.1", "--add-host=b.test:127.0.0.1"]


def test_a_stalled_download_holds_up_nothing_else(at_terminal, crenel, workspace):
    size, stalled = 200 * len(BLOCK), []

    def flood(handler):
        handler.begin(200, {"Content-Length": size})
        handler.connection.settimeout(1)
        left = size
        while left:
            try:
                left -= handler.connection.send(BLOCK[:left])
            except TimeoutError:
                stalled.append(size - left)

    with Origin() as site:
        site.routes["/flood"] = flood
        (workspace / "client.py").write_text(f"""
from urllib.request import urlopen
download = urlopen("{site.url("/flood")}")
print("typed", input())
print("other", urlopen("{site.url()}").read())
print("approved", urlopen("http://b.test:{site.port}/").read())
print("rest", len(download.read()))""")
        flags = [*PYTHON_MOUNTS, *KNOWN, f"--allow={site.destination}"]
        with at_terminal(f"{sys.executable} client.py", *flags) as terminal:
            eventually(lambda: stalled)
            assert stalled[0] < size // 4
            terminal.type("this\r")
            terminal.expect("typed this")
            terminal.expect("other b'hello'")
            terminal.expect(f"b.test:{site.port} waits for you")
            run = json.loads(crenel("pending", "--output=json").stdout)["run"]
            crenel("approve", run, f"b.test:{site.port}")
            terminal.expect("approved b'hello'")
            terminal.expect(f"rest {size}")


def test_nothing_is_drawn_over_a_program_that_reads_single_keys(at_terminal, site):
    with at_terminal(f"stty raw; curl -s {site.url()}", *site.known, "--ask-timeout=0.2") as shown:
        shown.exit_code()
    assert b"\a" in shown.output and b"waits for you (" not in shown.output


@pytest.mark.parametrize("ending", ["clean", "reset"])
def test_a_reset_is_not_taken_for_a_clean_end(sandboxed, ending):
    def serve(peer):
        peer.sendall(peer.recv(100))
        peer.recv(100)
        if ending == "reset":
            peer.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))

    with RawOrigin(serve) as server:
        code = f"""import socket
peer = socket.create_connection(("a.test", {server.port}))
for _ in range(2): peer.send(b"\\0ping"); print(len(peer.recv(100)))"""
        rule = f'--rule=net allow_tcp "a.test:{server.port}"'
        result = sandboxed([sys.executable, "-c", code], *PYTHON_MOUNTS, *KNOWN, rule)
    assert result.stdout == {"clean": "5\n0\n", "reset": "5\n"}[ending]
    assert ("ConnectionResetError" in result.stderr) == (ending == "reset")


def rest_of(peer):
    """What is left to read, and how it ends."""
    size = 0
    try:
        while data := peer.recv(1 << 16):
            size += len(data)
    except ConnectionResetError:
        return "reset"
    return size


@pytest.mark.parametrize("ending", ["clean", "reset"])
def test_a_cut_upload_does_not_pass_as_whole(sandboxed, workspace, ending):
    outcomes = queue.Queue()

    def serve(peer):
        peer.sendall(peer.recv(100))
        outcomes.put(rest_of(peer))
        (workspace / "seen").touch()

    with RawOrigin(serve) as server:
        code = f"""import os, socket, struct, time
peer = socket.create_connection(("a.test", {server.port}))
peer.send(b"\\0ping"); peer.recv(100); peer.sendall(bytes(1000000))
peer.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", {ending == "reset"}, 0))
peer.close()
while not os.path.exists("seen"): time.sleep(0.05)"""
        rule = f'--rule=net allow_tcp "a.test:{server.port}"'
        sandboxed([sys.executable, "-c", code], *PYTHON_MOUNTS, *KNOWN, rule)
    assert outcomes.get(timeout=60) == {"clean": 1_000_000, "reset": "reset"}[ending]


@pytest.mark.parametrize("ending", ["clean", "reset"])
def test_a_cut_answer_to_a_finished_request_does_not_pass_as_whole(sandboxed, ending):
    def serve(peer):
        peer.sendall(bytes(rest_of(peer)))
        if ending == "reset":
            peer.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))

    with RawOrigin(serve) as server:
        code = f"""import socket
peer = socket.create_connection(("a.test", {server.port}))
peer.send(b"\\0ping"); peer.shutdown(socket.SHUT_WR); print(len(peer.makefile("rb").read()))"""
        rule = f'--rule=net allow_tcp "a.test:{server.port}"'
        result = sandboxed([sys.executable, "-c", code], *PYTHON_MOUNTS, *KNOWN, rule)
    assert result.stdout == {"clean": "5\n", "reset": ""}[ending]
    assert ("ConnectionResetError" in result.stderr) == (ending == "reset")


def test_a_run_on_a_paused_engine_can_be_stopped(sandboxed, crenel, distant, engine, recorded):
    run = sandboxed("echo ready; exec sleep 600", "-d").stdout.strip()
    eventually(lambda: recorded("logs"))
    containers(engine, run)[0].pause()
    assert crenel("stop", run).returncode == 0
    assert crenel("wait", run).returncode == 125
    assert "the engine does not answer" in crenel("logs", "show", run).stdout
    eventually(lambda: not containers(engine, run))


def test_when_the_stream_closes_the_sandbox_ends(sandboxed, crenel, distant, engine, recorded):
    run = sandboxed("echo ready; exec sleep 600", "-d").stdout.strip()
    eventually(lambda: recorded("logs"))
    distant.requests["DELETE /"] = "DELETX /"  # So the container must end by itself.
    distant.attachments[-1].shutdown(socket.SHUT_RDWR)
    assert crenel("wait", run).returncode == 125
    assert "connection to its engine was lost" in crenel("logs", "show", run).stdout
    eventually(lambda: not containers(engine, run))
    assert crenel("audit", run).returncode == 0


def test_the_command_can_reach_neither_the_stream_nor_the_relay(sandboxed):
    script = """for task in /proc/1/task/*; do
        for fd in 0 1; do (: <$task/fd/$fd) 2>/dev/null && echo opened; done
        kill -STOP ${task##*/}; kill -9 ${task##*/}; grep CapPrm $task/status
    done; echo alive"""
    only_ptrace, nothing = f"CapPrm:\t{1 << 19:016x}", f"CapPrm:\t{0:016x}"
    assert sorted(sandboxed(script).stdout.splitlines()) == [nothing, only_ptrace, "alive"]


def test_nothing_listens_on_the_hosts_network(sandboxed, crenel, site, recorded):
    sandboxed(f"curl -s {site.url()}; echo; sleep 600", "-d", *site.allowed)
    try:
        eventually(lambda: recorded("network"))
        supervisor = recorded("events")[0]["data"]["pid"]
        children = Path(f"/proc/{supervisor}/task/{supervisor}/children").read_text().split()
        held = {name for pid in (supervisor, *children) for name in descriptors(pid)}
    finally:
        crenel("stop", "--all")
    tables = (Path("/proc/net", name) for name in ("tcp", "tcp6", "udp", "udp6"))
    rows = [line.split() for table in tables for line in table.read_text().splitlines()[1:]]
    listening = {f"socket:[{row[9]}]" for row in rows if row[3] in ("0A", "07")}
    assert children and listening and held.isdisjoint(listening)


def descriptors(pid):
    with suppress(FileNotFoundError):
        for fd in Path(f"/proc/{pid}/fd").iterdir():
            with suppress(FileNotFoundError):
                yield os.readlink(fd)


def test_nothing_leaves_once_a_guard_is_lost(sandboxed, crenel, workspace, recorded):
    (workspace / ".env").write_text("old")
    script = "echo ready; until [ -s .env ]; do sleep 0.05; done; echo uncovered; sleep 600"
    run = sandboxed(script, "-d", "--rule=fs deny .env").stdout.strip()
    try:
        eventually(lambda: recorded("logs"))
        (workspace / "new").write_text("new")
        (workspace / "new").replace(workspace / ".env")
        assert crenel("wait", run).returncode == 125
    finally:
        crenel("stop", run)
    assert f"dropped the mount that protects {workspace}/.env" in crenel("logs", "show", run).stdout
    assert [entry["line"] for entry in recorded("logs")] == ["ready"]
