"""The link to a pod outlasts outages, and ends when it must. The pod here is a mock."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest

from crenel.engine.guest.protocol import Interrupted
from crenel.engine.sandbox.relay import reconnection
from crenel.engine.sandbox.relay.remote import RemoteLink
from crenel.engine.util.errors import CrenelError
from support.fixtures import eventually
from support.local_pod import ENTRY, LocalPod, code_with_echo

# The other thread is that of pytest-xdist or pytest-timeout.
pytestmark = pytest.mark.filterwarnings("ignore:.*is multi-threaded:DeprecationWarning")


@pytest.fixture
def linked(tmp_path, monkeypatch):
    monkeypatch.setattr(reconnection, "zipped_code", code_with_echo)
    monkeypatch.setattr(reconnection, "_STOP_PATIENCE", 0.1)
    made = []

    def start(patience=24, pod_class=LocalPod):
        link, pod = RemoteLink(ENTRY, patience), pod_class(tmp_path)
        helper = subprocess.Popen([sys.executable, *link.command[1:]])
        made.append(run := SimpleNamespace(link=link, pod=pod, helper=helper))
        link.start(pod)
        return run

    yield start
    for run in made:
        run.link.close()
        run.link.files.close()
        run.link.channel.socket.close()
        run.link.notices.socket.close()
        run.helper.kill()
        run.helper.wait()


def cut(run):
    """Takes the API server away, and waits until the exec in the pod has ended."""
    assert run.link.wait_until_connected(60)
    run.pod.down.touch()
    status = Path("/proc", run.pod.execs.read_text().split()[-1], "stat")
    eventually(lambda: " Z " in status.read_text())


def test_a_transfer_goes_on_after_an_outage_and_an_abandoned_pod_is_deleted(linked):
    run, data = linked(), os.urandom(48 << 20)
    with ThreadPoolExecutor(1) as pool, run.link.files.makefile("rb") as echo:
        sending = pool.submit(run.link.files.sendall, data)
        received = echo.read(1 << 20)
        cut(run)
        assert not sending.done()
        run.pod.down.unlink()
        assert received + echo.read(len(data) - len(received)) == data
        sending.result()
        run.link.stop()
        run.link.files.sendall(b"the last step")
        assert echo.read(13) == b"the last step" and not run.pod.deleted.exists()
    run.link.channel.socket.close()
    run.link.files.close()
    eventually(run.pod.deleted.exists)


def test_a_pod_that_is_gone_ends_the_link_with_the_reason(linked):
    (run := linked()).pod.gone.write_text("the pod was evicted")
    cut(run)
    assert run.link.channel.receive().error == "the pod was evicted"
    assert run.link.files.recv(1) == b""


def test_a_caller_that_blocks_has_an_outage_announced_and_then_the_reason_of_the_end(linked):
    run, said = linked(), []
    assert run.link.wait_until_connected(60)
    with pytest.raises(CrenelError, match="since it was evicted"), run.link.announcing(said.append):
        cut(run)
        eventually(lambda: said)
        (reason := run.pod.gone.with_name("new")).write_text("it was evicted")
        reason.rename(run.pod.gone)
        assert run.link.files.recv(1) == b""
        raise CrenelError("the connection has ended")
    assert len(said) == 1 and "Reconnecting" in said[0]


def test_a_stop_during_an_outage_ends_the_link(linked):
    cut(run := linked())
    run.link.channel.send(Interrupted())
    assert "stopped while its pod could not be reached" in run.link.channel.receive().error
    assert run.link.files.recv(1) == b""


def test_both_ends_give_up_after_their_patience(linked):
    run = linked(patience=10)
    assert run.link.wait_until_connected(60)
    run.pod.down.touch()
    assert "could not be reached for 10 s" in run.link.channel.receive().error
    run.helper.wait(60)


def test_the_helpers_failure_reaches_the_user(linked):
    run = linked()
    assert run.link.wait_until_connected(60)
    run.link.files.sendall(b"fail")
    assert "as it was told to" in run.link.channel.receive().error


def test_a_refused_exec_ends_the_start(linked, monkeypatch):
    class Forbidden(LocalPod):
        def exec(self, command):
            raise reconnection.ExecForbidden("you may not exec")

    monkeypatch.setattr(reconnection, "_REFUSAL_PATIENCE", 0.1)
    with pytest.raises(CrenelError, match="cannot connect to the pod: you may not exec"):
        linked(pod_class=Forbidden).link.wait_until_connected(60)


def test_a_start_that_is_abandoned_ends_the_helpers_work(linked):
    run = linked()
    eventually(run.link.notices.ready)
    children = Path(f"/proc/{run.helper.pid}/task/{run.helper.pid}/children")
    status = Path("/proc", eventually(children.read_text).strip(), "stat")
    run.link.close()
    eventually(lambda: " Z " in status.read_text())
