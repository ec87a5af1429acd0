"""HTTPS through a real run's proxy, and the same client through mitmdump and Squid."""

import json
import os
import re
import subprocess
from collections import Counter
from functools import partial
from itertools import takewhile

from crenel.engine.record import runs
from support.backends import EXPLICIT_PROXY
from support.fixtures import CRENEL

from . import peers, report, servers
from .timing import in_turns, output, peak_megabytes

ROUNDS = 3
# The small page comes first, so that each proxy has made its certificate.
DOWNLOAD = """
get() { curl -qfsS -o /dev/null -H "Authorization: Bearer $GH_TOKEN" "$@"; }
get https://$0/1 && speed=$(get -w '%{speed_download}' https://$0/512000000) &&
    echo "$speed" | awk '{print $1 / 1e6}'
"""
# The first burst warms the proxy up. The lines of /proc/stat give the whole machine's CPU time.
LOAD = """
load() { hey -c 16 -H "Authorization: Bearer $GH_TOKEN" ${HTTPS_PROXY:+-x $HTTPS_PROXY} "$@"; }
load -z 0.5s "$@" https://$0/1024 && head -1 /proc/stat &&
    load -z 2s "$@" https://$0/1024 && head -1 /proc/stat
"""
END = "the client has finished\n"


def requests(scene):
    """1 KB over HTTPS, with hey's 16 kept-alive clients"""
    _rates(scene, at_least=4, with_grant_at_least=4)


def connections(scene):
    """a new TLS connection for each request, with `hey -disable-keepalive`"""
    _rates(scene, "-disable-keepalive", at_least=3)


def download(scene):
    """512 MB over HTTPS, with curl"""
    subjects = _subjects(scene, DOWNLOAD, lambda text: {"rate": float(text), "requests": 2})
    taken = in_turns(subjects, ROUNDS, warm_up=False)
    report.figures("MB/s", taken["rate"])
    report.ratio(taken["rate"], "squid", at_least=1)
    report.ratio(taken["rate"], "squid", of="with a grant")
    report.target("the supervisor's peak memory", max(taken["MB"].values()), "MB", at_most=150)


def _rates(scene, *options, at_least, with_grant_at_least=None):
    if not peers.find("hey"):
        return
    taken = in_turns(_subjects(scene, LOAD, _read_load, *options), ROUNDS, warm_up=False)
    rates = taken["rate"]
    report.columns({"requests/s": rates, "CPU µs a request": taken["CPU"]})
    report.ratio(rates, "mitmdump", at_least=at_least)
    bound = {"at_least": with_grant_at_least} if with_grant_at_least else {}
    report.ratio(rates, "mitmdump", of="with a grant", **bound)
    report.ratio(rates, "squid")


def _read_load(text):
    """The figures in what `LOAD` printed. Every request must have had the status 200."""
    answers = re.findall(r"\[(\d+)\]\s+(\d+) responses", text)
    if "Error distribution" in text or [status for status, _ in answers] != ["200", "200"]:
        raise SystemExit(f"some requests failed:\n{text}")
    warming, measured = (int(count) for _, count in answers)
    before, after = map(_busy_seconds, re.findall(r"^cpu .*", text, re.MULTILINE))
    return {
        "rate": float(re.findall(r"Requests/sec:\s+(\S+)", text)[-1]),
        "CPU": (after - before) / measured * 1e6,
        "requests": warming + measured,
    }


def _busy_seconds(line):
    user, nice, system, _idle, _waiting, hard, soft = map(int, line.split()[1:8])
    return (user + nice + system + hard + soft) / os.sysconf("SC_CLK_TCK")


def _subjects(scene, script, read, *arguments):
    """`script` gets HOST:PORT as $0, and `read` gives the figures in what it prints."""
    port = servers.sizes(scene)
    # The peers can be reached only as explicit proxies, so Crenel is too.
    flags = [*scene.allowing(port), f"--env=HTTPS_PROXY={EXPLICIT_PROXY}"]
    ours, theirs = (
        ["sh", "-c", script, f"{h}:{port}", *arguments] for h in ("a.test", "localhost")
    )
    grant = [*CRENEL, "grant", "github", f"--host=a.test:{port}", "--no-keyring"]
    output(grant, input=f"ghp_{os.urandom(18).hex()}")
    others = peers.proxies(scene) | {"no proxy": scene.trusting(scene.authority.path)}
    return {
        "crenel": partial(_inside, scene, ours, read, flags),
        "with a grant": partial(_inside, scene, ours, read, [*flags, "--grant=github"]),
    } | {name: partial(_outside, [*through, *theirs], read) for name, through in others.items()}


def _inside(scene, client, read, flags):
    """The run lasts until its input ends, so that its supervisor can be looked at."""
    command = scene.run(
        "sh", "-c", f'"$@" && echo {END.strip()} && cat', "sh", *client, flags=flags
    )
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, text=True, **pipes) as run:
        lines = list(takewhile(END.__ne__, run.stdout))
        megabytes = peak_megabytes(runs.find(None).metadata["pid"]) if run.poll() is None else 0
        errors = run.communicate()[1]
    if run.returncode:
        raise SystemExit(errors)
    taken = read("".join(lines))
    _check_record(taken["requests"], granted="--grant=github" in flags)
    return taken | {"MB": megabytes}


def _check_record(requests, granted):
    """The run must verify, and hold each request whole, with the secret if it had one."""
    output([*CRENEL, "audit"])
    lines = (runs.find(None).folder / "network.jsonl").read_bytes().splitlines()
    seen = Counter(
        (entry["status"], entry["error"], "grant" in entry["decision_trace"])
        for entry in map(json.loads, lines)
    )
    if seen != {(200, None, granted): requests}:
        raise SystemExit(
            f"of {requests} requests, by status, error and grant, the record has {seen}"
        )


def _outside(command, read):
    return read(output(command))
