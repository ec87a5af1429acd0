"""The commands and `jq` filters of everyday use, typed into a shell, on one real run."""

import json
import os
import re
import shlex
import subprocess
import time
from subprocess import DEVNULL, PIPE

import pytest

from support.backends import need
from support.fixtures import CRENEL, eventually

STAMP = r"\[\d{4}-\d\d-\d\dT[\d:.]{12}Z\]"
SHOW = "crenel logs show $SHORT"

# A command, and a pattern that its output must hold.
READING = {
    "crenel list": r"^RUN ID +STATUS +STARTED +DURATION +BACKEND +NAME .*COMMAND\n\w{8} +exited",
    "crenel logs": rf"^{STAMP} Starting server$",
    "crenel logs $RUN": rf"^{STAMP} the cache is cold$",
    "crenel logs -n 50": r"Starting server",
    "crenel logs -n 1": rf"\A{STAMP} done\n\Z",
    "crenel logs --follow $RUN": r"done\n\Z",
    "crenel trace --network": r"^\[[\d:.]{12}\] GET https://a\.test:\d+/user 200 \(\S+s\)$",
    "crenel trace --network $RUN": r"/status/401 401",
    "crenel trace --network -v": r"(?s)Request Headers:.*Bearer \[REDACTED\].*Response Body",
    "crenel trace": r"(?s)\ATRACE \w+.*├─ run/start.*container/wait.*network/request GET a\.test",
    "crenel trace $RUN": r"└─ container/stop",
    "crenel audit $RUN": r"(?s)Auditing run: run_.*Hash chain.*VERDICT: \[ok\] INTACT",
    "crenel audit $RUN --list": r"\ASEQ +TIME +TYPE +SUMMARY",
    "crenel audit $RUN --list --type=credential": r"\ASEQ +TIME +TYPE +SUMMARY\n\Z",
    "crenel audit $RUN --list --type=network": r"Network +GET a\.test:\d+/user 200",
    "crenel audit $RUN --export proof.json": r"INTACT",
    "crenel status": r"^Disk Usage:\n  Runs: [\d.]+ kB\n  Images: ",
    "crenel doctor": r"Runs: /.*/runs$",
    "crenel logs list": r"exited .* bubblewrap +\w+-\w+ .* sh -c",
    "crenel logs list --all --status exited --output text": r"exited",
    "crenel logs list --status running --output pretty": r"\A\Z",
    "crenel logs list --status crashed --output json": r"\A\Z",
    "crenel logs list --output json | jq -r .state": r"\Aexited\n\Z",
    SHOW: r"(?s)run started: sh.*BLOCK.*net allow_http \"b\.test\".*run exited 0",
    f"{SHOW} -f --category net": r"(?s)\A(?!.*run started).*BLOCK",
    f"{SHOW} --follow --level warn --since 10m --output pretty": r"\A.*BLOCK",
    f"{SHOW} --source mitm": r"/user",
    f"{SHOW} --category zone": r"\A\Z",
    f"{SHOW} -n 1": r"\A.*run exited 0.*\n\Z",
    f"{SHOW} --output json | cmp - $RUNS/$RUN/events.jsonl": r"\A\Z",
    f"""{SHOW} --output json | jq -r 'select(.event=="net.denied") | .data.host'""": r"\Ab\.test$",
    f"""{SHOW} --output json | jq 'select(.event=="run.environment") | .data.vars'""": r'"PATH":',
    """jq 'select(.stream == "stderr")' $RUNS/$RUN/logs.jsonl""": r'"line": "the cache is cold"',
    "jq -r '.status' $RUNS/$RUN/network.jsonl | sort | uniq -c": r"2 200\n +1 401\n +1 403",
    "jq 'select(.duration_ms > 1000) | {method, url, duration_ms}' $RUNS/$RUN/network.jsonl": (
        r'"url": "https://a\.test:\d+/slow"'
    ),
    r"jq -r '.url' $RUNS/$RUN/network.jsonl | sed 's|https\?://||' | cut -d/ -f1 | sort -u": (
        r"\Aa\.test:\d+\nb\.test\n\Z"
    ),
    "jq 'select(.status == 401)' $RUNS/run_*/network.jsonl": r'"url": ".*/status/401"',
}
REMOVING = {
    "crenel logs prune": r"\ARemoved 0 run",
    "crenel clean --dry-run && test -d $RUNS/$RUN": r"^\w{8} .* kB +sh -c",
    "crenel destroy $RUN && ls -A $RUNS": r"\A\Z",
    "crenel audit verify proof.json": r"(?s)\AVerifying bundle: proof\.json.*\[ok\] INTACT",
    "crenel run -- true && crenel clean -y >&2 && ls -A $RUNS": r"\A\Z",
}


@pytest.mark.timeout(600)
def test_each_command_and_filter(crenel, crenel_home, workspace, bubblewrap, site, recorded):
    need("jq")
    site.routes["/slow"] = lambda request: (time.sleep(1.1), request.reply(b"late"))
    (workspace / "agent.yaml").write_text("tracing:\n  disable_exec: true\n")
    urls = [*map(site.url, ("/user", "/slow", "/status/401")), "https://b.test/"]
    script = (
        "echo Starting server; echo the cache is cold >&2;"
        f"curl -s -H 'Authorization: Bearer fake' {shlex.join(urls)} >/dev/null;"
        "until test -e go; do sleep 0.1; done; echo done"
    )
    flags = ["-d", "-vv", "--trust", *bubblewrap, *site.allowed]
    started = crenel("run", *flags, "--", "sh", "-c", script)
    assert started.returncode == 0, started.stderr
    run = started.stdout.strip()
    variables = {"RUN": f"run_{run}", "SHORT": run[:8], "RUNS": str(crenel_home / "runs")}

    def shell(line):
        command = f'set -o pipefail; crenel() {{ {shlex.join(CRENEL)} "$@"; }}; {line}'
        options = {"cwd": workspace, "env": os.environ | variables, "text": True}
        return subprocess.Popen(["bash", "-c", command], stdin=DEVNULL, stdout=PIPE, **options)

    try:
        eventually(lambda: len(recorded("network")) == len(urls))
        only_running = crenel("logs", "show", "--output=json").stdout
        assert json.loads(only_running.splitlines()[0])["run"] == run
        attached = shell("crenel attach $RUN")
        assert attached.stdout.readline() == "Starting server\n"
    finally:
        (workspace / "go").touch()
    assert attached.communicate()[0] == "done\n"
    assert "crenel logs list" in crenel("logs", "show").stderr
    wrong = {}
    for line, pattern in (READING | REMOVING).items():
        output = (process := shell(line)).communicate()[0]
        if process.returncode or not re.search(pattern, output, re.MULTILINE):
            wrong[line] = (process.returncode, output)
    assert wrong == {}
