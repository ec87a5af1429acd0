"""A run on the real cluster outlasts its API server, and ends when that cannot be waited for."""

import hashlib
import json
import os
import signal
import subprocess
from itertools import repeat

import pytest

from crenel.engine.control.messages import Running, StartCommand
from crenel.engine.process.spawn import expect
from crenel.engine.supervisor.run_handle import start_run
from crenel.engine.util.errors import CrenelError
from support.backends import SYSTEM_PYTHON
from support.fixtures import eventually
from support.origins import RawOrigin
from support.policies import run_settings
from support.terminal import Terminal

LOST, BACK = "the connection to the pod is lost", "the connection to the pod is back"

# It sends without a pause, and reads the echo of that, until it is told to finish.
CLIENT = """
import hashlib, os, socket, sys, threading
server = socket.create_connection(("a.test", int(sys.argv[1])))
sent, received, finish = hashlib.sha256(), hashlib.sha256(), threading.Event()
def send():
    while not finish.is_set():
        sent.update(data := bytes(1) + os.urandom(50_000))
        server.sendall(data)
    server.shutdown(socket.SHUT_WR)
threading.Thread(target=send).start()
threading.Thread(target=lambda: (print("typed", input()), finish.set())).start()
while data := server.recv(1 << 16):
    received.update(data)
open("digests", "w").write(sent.hexdigest() + " " + received.hexdigest())
"""


@pytest.fixture
def run_at_terminal(kubernetes, api_server, workspace):
    return lambda script, *flags: Terminal(
        ["run", *kubernetes, "--name=job", *flags, "--", "sh", "-c", script], workspace
    )


def test_a_transfer_both_ways_outlasts_a_restart_of_the_api_server(
    run_at_terminal, api_server, crenel, workspace, events
):
    digest, sizes = hashlib.sha256(), []

    def echo(client):
        while data := client.recv(1 << 16):
            digest.update(data)
            client.sendall(data)
            sizes.append(len(data))

    (workspace / "client.py").write_text(CLIENT)
    with RawOrigin(echo) as origin:
        flags = "--add-host=a.test:127.0.0.1", f"--rule=net allow_tcp a.test:{origin.port}"
        with run_at_terminal(f"{SYSTEM_PYTHON} client.py {origin.port}", *flags) as terminal:
            eventually(lambda: sum(sizes) > 1 << 20, 120)
            api_server.stop()
            terminal.expect(LOST)
            assert "reconnecting" in crenel("list").stdout
            assert LOST in crenel("exec", "job", "--", "true").stderr
            terminal.type("in the outage\r")
            api_server.start()
            terminal.expect(BACK)
            terminal.expect("typed in the outage")
            terminal.expect("[a]pply")
            terminal.type("a\r")
            assert terminal.exit_code() == 0
    assert (workspace / "digests").read_text().split() == [digest.hexdigest()] * 2
    assert len(events("run.connection_lost")) == len(events("run.connection_back")) > 0


@pytest.mark.all_cluster
def test_ctrl_c_in_an_outage_seals_the_record_and_the_pod_is_deleted_later(
    run_at_terminal, api_server, crenel, namespace, workspace
):
    with run_at_terminal("echo begun; sleep 600") as terminal:
        terminal.expect("begun")
        with Terminal(["exec", "job", "--", "sh", "-c", "echo in; sleep 600"], workspace) as shell:
            shell.expect("in")
            api_server.stop()
            shell.expect(LOST)
            shell.type("\x03")
            assert shell.exit_code() == 125
        terminal.expect(LOST)
        terminal.type("\x03")
        terminal.expect("stopped while its pod could not be reached")
        assert terminal.exit_code() == 125
    assert crenel("audit", "job").returncode == 0
    api_server.start()
    eventually(lambda: not namespace.pods())


@pytest.mark.all_cluster
@pytest.mark.filterwarnings("ignore:.*is multi-threaded:DeprecationWarning")
def test_a_run_whose_launch_meets_an_outage_can_be_stopped(
    kubernetes, api_server, crenel, workspace, events
):
    run = start_run(run_settings(*kubernetes, "--name=job", "--", "true"), None, print)
    with run.channel.socket:
        api_server.stop()
        run.channel.send(StartCommand(detached=True))
        eventually(lambda: events("run.connection_lost"))
        assert crenel("stop", "job").returncode == 0
        with pytest.raises(CrenelError, match="given up before its command began"):
            expect(run.channel, Running, "", run.meanwhile)
    assert crenel("audit", "job").returncode == 0
    api_server.start()


@pytest.mark.all_cluster
def test_a_start_that_is_abandoned_in_the_transfer_leaves_no_container(
    run_at_terminal, api_server, cluster, namespace, workspace
):
    with (workspace / "large").open("wb") as large:
        large.writelines(repeat(os.urandom(1 << 20), 1000))

    def containers():
        listing = ("ctr", "--namespace=k8s.io", "containers", "list", "--quiet")
        chosen = f'labels."io.kubernetes.pod.namespace"=={namespace.name}'
        made = subprocess.check_output(cluster.on_node(*listing, chosen), text=True).split()
        running = subprocess.check_output(cluster.on_node(*listing[:2], "tasks", "list"), text=True)
        return [each for each in made if each in running]

    with run_at_terminal("true") as terminal:
        terminal.expect("sending the sandbox's files")
        api_server.drop_connections()
        terminal.expect(BACK)
        assert LOST in terminal.text() and "its pod is" not in terminal.text() and containers()
        terminal.type("\x03")
        terminal.exit_code()
    eventually(lambda: not containers())


@pytest.mark.all_cluster
def test_a_pod_that_nobody_reaches_ends_by_itself(
    run_at_terminal, api_server, namespace, configure
):
    configure("kubernetes: {orphan_timeout: 30}")
    with run_at_terminal("echo begun; sleep 600") as terminal:
        terminal.expect("begun")
        api_server.stop()
        terminal.expect("could not be reached for 30 s")
        assert terminal.exit_code() == 125
    (pod,) = eventually(lambda: [pod for pod in namespace.pods() if has_ended(pod)])
    assert all("terminated" in each["state"] for each in pod["status"]["containerStatuses"])
    api_server.start()
    eventually(lambda: not namespace.pods())


def has_ended(pod):
    return pod["status"]["phase"] in ("Succeeded", "Failed")


def test_a_killed_supervisor_takes_its_pod_along_and_keeps_the_last_step(
    kubernetes, crenel, namespace, crenel_home
):
    crenel(
        "run", *kubernetes, "-d", "--name=job", "--", "sh", "-c", "echo 1 >new; echo ok; sleep 600"
    )
    eventually(lambda: "ok" in crenel("logs", "job").stdout)
    (metadata,) = crenel_home.glob("runs/run_*/metadata.json")
    os.kill(json.loads(metadata.read_bytes())["pid"], signal.SIGKILL)
    eventually(lambda: not namespace.pods())
    eventually(lambda: "new" in crenel("diff", "job", "--stat").stdout)


@pytest.mark.all_cluster
def test_the_list_shows_an_outage_while_a_question_waits(run_at_terminal, api_server, crenel):
    with run_at_terminal("curl -si http://a.test/", "--add-host=a.test:127.0.0.1") as terminal:
        eventually(lambda: "waiting for approval" in crenel("list").stdout)
        api_server.stop()
        eventually(lambda: "reconnecting, needs approval" in crenel("list").stdout)
        api_server.start()
        eventually(lambda: "waiting for approval" in crenel("list").stdout)
        denied = crenel("deny", "job", "a.test")
        assert denied.returncode == 0, denied.stderr
        terminal.expect("403")
        assert terminal.exit_code() == 0
