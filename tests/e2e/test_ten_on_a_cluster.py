"""Ten runs on Kubernetes are answered from one dashboard, across a restart of the API server."""

import subprocess
import time
from contextlib import ExitStack, suppress

import pytest

from crenel.engine.control import client
from crenel.engine.record import runs
from crenel.engine.util.errors import CrenelError
from crenel.engine.view.approval_selection import SETTLE_SECONDS
from support.fixtures import CRENEL, eventually
from support.repositories import git
from support.terminal import Terminal

NAMES = [f"run-{number}" for number in range(10)]
# It counts aloud while its request waits, so that a line that is lost or repeated would show.
SCRIPT = """
curl -sS --data "$0" -o "/tmp/answer" "$1" && mv /tmp/answer "$0.txt" &
until [ -e "$0.txt" ]; do echo $((n += 1)); sleep 1; done
echo "counted to $n"
"""


def waiting():
    """Counts the requests that wait for an answer, in all runs."""
    questions = []
    for run in runs.live_runs():
        with suppress(CrenelError):  # It has just ended.
            questions += client.status(run.id)["questions"]
    return sum(each["state"] == "waiting" for each in questions)


def allow_one(dashboard):
    """Presses `a` until it is taken: the dashboard ignores it just after its list has changed."""
    before = waiting()

    def taken():
        dashboard.type("a")
        time.sleep(SETTLE_SECONDS)
        return dashboard.text() and waiting() < before

    eventually(taken)


@pytest.mark.timeout(600)
def test_all_apply_and_verify_and_no_pod_is_left(
    kubernetes, api_server, namespace, site, workspace, in_process, recorded
):
    (workspace / "NOTES").write_text("mine\n")
    git("init", "-q", cwd=workspace)
    git("add", ".", cwd=workspace)
    git(
        "-c", "user.name=Test", "-c", "user.email=t@a.test", "commit", "-qm", "Begin", cwd=workspace
    )
    flags = [*kubernetes, *site.known, "--unlisted=ask", "--ask-timeout=600", "--detach"]

    with ExitStack() as stack:
        stack.callback(in_process, "stop", "--all")
        dashboard = stack.enter_context(Terminal([], workspace))
        script = ("sh", "-c", SCRIPT)
        starts = [
            subprocess.Popen(
                [*CRENEL, "run", *flags, f"--name={name}", "--", *script, name, site.url("/echo")],
                cwd=workspace,
                stdin=subprocess.DEVNULL,
            )
            for name in NAMES
        ]
        assert [start.wait() for start in starts] == [0] * len(NAMES)
        eventually(lambda: dashboard.text() and waiting() == len(NAMES), 180)
        dashboard.expect(site.destination)
        assert len(namespace.pods()) == len(NAMES) and not site.requests

        # Some runs end as the server goes, some are answered while it is down, and some after.
        while waiting() > 7:
            allow_one(dashboard)
        api_server.stop()
        while waiting() > 4:
            allow_one(dashboard)
        api_server.start()
        while waiting():
            allow_one(dashboard)
        dashboard.type("q")
        assert dashboard.exit_code() == 0
        assert [in_process("wait", name).returncode for name in NAMES] == [0] * len(NAMES)

    assert sorted(request.body.decode() for request in site.requests) == NAMES
    assert not [*workspace.glob("*.txt")]
    for name in NAMES:
        *counted, last = (line["line"] for line in recorded("logs", name))
        assert counted == [str(n + 1) for n in range(int(last.removeprefix("counted to ")))]
        assert [entry["decision"] for entry in recorded("network", name)] == ["approved"]
        applied = in_process("apply", name, "--yes")
        assert applied.returncode == 0, applied.stderr
        assert (workspace / f"{name}.txt").read_text() == name
        audited = in_process("audit", name)
        assert audited.returncode == 0 and "INTACT" in audited.stdout
    eventually(lambda: not namespace.pods())
