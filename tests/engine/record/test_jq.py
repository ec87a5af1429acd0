"""The files answer the `jq` queries that people already use."""

import json
import os
import shlex
import shutil
import subprocess

import pytest

from support.fixtures import CRENEL
from support.records import sample_run

pytestmark = pytest.mark.skipif(not shutil.which("jq"), reason="jq is not installed")

SHOW = f"{shlex.join(CRENEL)} logs show $ID --output json"


@pytest.fixture
def shell():
    recorder = sample_run()

    def run(script):
        environment = os.environ | {"ID": recorder.run_id[:8]}
        command = ["bash", "-o", "pipefail", "-c", script]
        return subprocess.check_output(command, cwd=recorder.folder, env=environment, text=True)

    return run


def test_stderr_lines(shell):
    entry = json.loads(shell("""jq 'select(.stream == "stderr")' logs.jsonl"""))
    assert list(entry) == ["timestamp", "stream", "line"]
    assert entry["line"] == "warning: the cache is cold"


def test_requests_by_status(shell):
    counts = shell("jq -r '.status' network.jsonl | sort | uniq -c").split()
    assert counts == ["2", "200", "1", "401", "1", "403"]


def test_slow_requests(shell):
    query = "jq -c 'select(.duration_ms > 1000) | {method, url, duration_ms}' network.jsonl"
    slow = json.loads(shell(query).splitlines()[0])
    assert (slow["method"], slow["url"]) == ("GET", "https://a.test/user")


def test_hosts(shell):
    query = r"jq -r '.url' network.jsonl | sed 's|https\?://||' | cut -d/ -f1 | sort -u"
    assert shell(query).split() == ["a.test", "b.test", "c.test"]


def test_a_status_across_runs(shell):
    sample_run()
    found = shell("jq -c 'select(.status == 401)' ../run_*/network.jsonl").splitlines()
    assert [json.loads(line)["url"] for line in found] == ["https://a.test/admin"] * 2


def test_blocked_hosts(shell):
    assert shell(f"""{SHOW} | jq -r 'select(.event=="net.denied") | .data.host'""") == "b.test\n"


def test_the_environment(shell):
    variables = shell(f"""{SHOW} | jq 'select(.event=="run.environment") | .data.vars'""")
    assert json.loads(variables) == {"PATH": "/usr/bin:/bin", "HOME": "/home/agent"}
