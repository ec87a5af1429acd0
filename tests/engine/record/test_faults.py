"""A record that can take no more, and a line that has no end yet, in real runs."""

import json
import os
import shlex
import signal
import subprocess

from crenel.engine.record.chain.signing_key import signing_key
from support.fixtures import CRENEL, eventually

# Prints a line once the runs' folder, which is $0, holds a request.
AWAIT_REQUEST = (
    "for try in $(seq 1200); do"
    ' grep -qs . "$0"/run_*/network.jsonl && echo && break; sleep 0.05; done'
)


def flood_between_requests(site):
    """The flood waits for a line of input, so that it cannot overtake the first request's entry."""
    request = f"curl -s {site.url()}; echo"
    flood = "head -c 6000000 /dev/zero | tr '\\0' x | fold >&2"
    return f"{request}; read recorded || exit 9; {flood}; {request}"


def check_stopped_record(result, site, crenel, recorded, reason):
    first, denial = result.stdout.split("\n", 1)
    assert (result.returncode, first, len(site.requests)) == (0, "hello", 1)
    assert reason in denial
    summary = result.stderr.rpartition("xxx")[2]
    assert "the record stops early" in summary and reason in summary
    assert [entry["status"] for entry in recorded("network")] == [200]
    report = json.loads(crenel("audit", "--output=json").stdout)
    assert (report["verdict"], report["uncovered_bytes"]) == ("unsealed", 0)
    run = json.loads(crenel("list", "--output=json").stdout)
    assert (run["state"], run["exit_code"]) == ("exited", 0) and reason in run["record_failure"]


def test_a_run_past_its_size_limit(sandboxed, site, crenel, crenel_home, recorded):
    with (crenel_home / "config.yaml").open("a") as config:
        config.write("logs: {max_run_mb: 2}\n")
    watch = ["sh", "-c", AWAIT_REQUEST, crenel_home / "runs"]
    with subprocess.Popen(watch, stdout=subprocess.PIPE) as watcher:
        result = sandboxed(flood_between_requests(site), *site.allowed, stdin=watcher.stdout)
    check_stopped_record(result, site, crenel, recorded, "limit of 2 MB")
    assert sum(file.stat().st_size for file in crenel_home.glob("runs/*/*")) < 2_100_000


def test_a_disk_that_fills(bubblewrap, site, crenel, crenel_home, workspace, tmp_path, recorded):
    """The runs' folder is a file system of 3 MB, in a mount namespace of the test's own."""
    signing_key()
    (runs := crenel_home / "runs").mkdir()
    command = [*CRENEL, "run", *bubblewrap, *site.allowed, "sh", "-c", flood_between_requests(site)]
    run = f"{AWAIT_REQUEST} | {shlex.join(command)}"
    script = f"mount -t tmpfs -o size=3m none $0 && {run} && cp -a $0 $1"
    result = subprocess.run(
        ["unshare", "--map-root-user", "--mount", "sh", "-c", script, runs, tmp_path / "copy"],
        cwd=workspace,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    (tmp_path / "copy").rename(runs)
    reason = "No space left" if "No space left" in result.stdout else "disk is full"
    check_stopped_record(result, site, crenel, recorded, reason)


def test_a_line_with_no_end_survives_a_crash(crenel, bubblewrap, recorded):
    script = "printf 'Continue? '; sleep 600"
    run = crenel("run", "-d", *bubblewrap, "--", "sh", "-c", script).stdout.strip()
    try:
        eventually(lambda: recorded("logs"))
    finally:
        os.kill(recorded("events")[0]["data"]["pid"], signal.SIGKILL)
    assert crenel("logs", run).stdout.endswith("] Continue? \n")


def test_a_crash_loses_no_request_that_a_server_saw(sandboxed, site, crenel, recorded):
    """The server kills the supervisor as the last request arrives, with the others just ended."""
    site.routes["/last"] = lambda _: os.kill(recorded("events")[0]["data"]["pid"], signal.SIGKILL)
    sandboxed(f"curl -s '{site.url('/[1-20]')}' {site.url('/last')}", *site.allowed)
    eventually(lambda: "crashed" in crenel("list").stdout)
    lines = crenel("trace", "--network").stdout.splitlines()
    assert [line.split()[2] for line in lines] == [site.url(each.path) for each in site.requests]
    assert len(lines) == 21 and lines[-1].endswith("/last - (unfinished)")
    assert "/last (unfinished)" in crenel("trace").stdout
    assert json.loads(crenel("audit", "--output=json").stdout)["verdict"] == "unsealed"
