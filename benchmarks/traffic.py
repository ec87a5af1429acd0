"""HTTPS through a real run's proxy, and the same client through mitmdump and Squid."""

import json
import os
import shutil
import subprocess
import sys
from functools import partial

from crenel.engine.record import runs
from support.backends import EXPLICIT_PROXY, PYTHON_MOUNTS
from support.fixtures import CRENEL

from . import load, peers, report, servers
from .timing import in_turns, output, peak_megabytes

ROUNDS = 3
# The small page comes first, so that each proxy has made its certificate.
DOWNLOAD = """
get() { curl -qfsS -o /dev/null -H "Authorization: Bearer $GH_TOKEN" "$@"; }
get https://$0/1 && speed=$(get -w '%{speed_download}' https://$0/512000000) &&
    echo "$speed" | awk '{print $1 / 1e6}'
"""


def requests(scene):
    """1 KB over HTTPS, to 16 kept-alive clients"""
    _rates(scene, per_connection=sys.maxsize)


def connections(scene):
    """a new TLS connection for each request, from 16 clients"""
    _rates(scene, per_connection=1)


def download(scene):
    """512 MB over HTTPS, with curl"""
    subjects = _subjects(scene, lambda target: ["sh", "-c", DOWNLOAD, target])
    taken = in_turns(subjects, ROUNDS, warm_up=False)
    report.figures("MB/s", taken["rate"])
    report.ratio(taken["rate"], "squid", at_least=1)
    report.ratio(taken["rate"], "squid", of="with a grant")
    report.target("the supervisor's peak memory", max(taken["MB"].values()), "MB", at_most=150)


def _rates(scene, per_connection):
    program = [sys.executable, "-I", shutil.copy(load.__file__, ".")]
    subjects = _subjects(scene, lambda target: [*program, target, str(per_connection)])
    taken = in_turns(subjects, ROUNDS, warm_up=False)["rate"]
    report.figures("requests/s", taken)
    report.ratio(taken, "mitmdump", at_least=2)
    report.ratio(taken, "squid")


def _subjects(scene, client):
    """`client` gives the command that prints a rate for HOST:PORT."""
    port = servers.sizes(scene)
    # The peers can be reached only as explicit proxies, so Crenel is too.
    flags = [*scene.allowing(port), *PYTHON_MOUNTS, f"--env=HTTPS_PROXY={EXPLICIT_PROXY}"]
    ours = client(f"a.test:{port}")
    grant = [*CRENEL, "grant", "github", f"--host=a.test:{port}", "--no-keyring"]
    output(grant, input=f"ghp_{os.urandom(18).hex()}")
    return {
        "crenel": partial(_inside, scene, ours, flags),
        "with a grant": partial(_inside, scene, ours, [*flags, "--grant=github"]),
    } | {
        name: partial(_outside, [*through, *client(f"localhost:{port}")])
        for name, through in peers.proxies(scene).items()
    }


def _inside(scene, client, flags):
    """The run lasts until its input ends, so that its supervisor can be looked at."""
    command = scene.run("sh", "-c", '"$@" && cat', "sh", *client, flags=flags)
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, text=True, **pipes) as run:
        if not (rate := run.stdout.readline()):
            raise SystemExit(run.communicate()[1])
        megabytes = peak_megabytes(runs.find(None).metadata["pid"])
        run.communicate()
    _check_record(granted="--grant=github" in flags)
    return {"rate": float(rate), "MB": megabytes}


def _check_record(granted):
    """The run must verify, and hold only whole answers, each with the secret if it had one."""
    output([*CRENEL, "audit"])
    lines = (runs.find(None).folder / "network.jsonl").read_bytes().splitlines()
    seen = {
        (entry["status"], entry["error"], "grant" in entry["decision_trace"])
        for entry in map(json.loads, lines)
    }
    if seen != {(200, None, granted)}:
        raise SystemExit(f"the record has these statuses, errors and uses of a grant: {seen}")


def _outside(command):
    return {"rate": float(output(command))}
