"""What a zone adds to a run's start, and to a query."""

import json
import shutil
import sys
from functools import partial
from pathlib import Path

from support.postgres import PASSWORD, PORT, Postgres
from support.service_images import postgres_image

from . import report
from .timing import in_turns, output, race

START_ROUNDS, QUERY_ROUNDS = 15, 7
_PYTHON_MOUNTS = [f"{path}:{path}:ro" for path in {sys.prefix, sys.base_prefix}]
# Prints the median microseconds of each kind of query, and of a new connection.
_CLIENT = """
import json, os, statistics, sys, time, psycopg

def median(work, times):
    taken = []
    for number in range(times):
        began = time.perf_counter()
        work(number)
        taken.append(time.perf_counter() - began)
    return statistics.median(taken) * 1e6

def machine_cpu(work, times):
    def busy():
        user, nice, system, _, _, irq, softirq = map(int, open("/proc/stat").read().split()[1:8])
        return (user + nice + system + irq + softirq) / os.sysconf("SC_CLK_TCK")
    before = busy()
    median(work, times)
    return (busy() - before) / times * 1e6

db = psycopg.connect(sys.argv[1], autocommit=True)
db.execute("CREATE TEMP TABLE t AS SELECT n, md5(n::text) FROM generate_series(0, 9999) n")
db.execute("ALTER TABLE t ADD PRIMARY KEY (n); ANALYZE t")
def rows(query):
    return lambda number: db.execute(query, [number] * query.count("%s")).fetchall()
print(json.dumps({
    "SELECT 1": median(rows("SELECT 1"), 5000),
    "SELECT 1, the machine's CPU": machine_cpu(rows("SELECT 1"), 20_000),
    "a row by its key": median(rows("SELECT * FROM t WHERE n = %s"), 5000),
    "1,000 rows": median(rows("SELECT * FROM t WHERE n >= %s LIMIT 1000"), 300),
    "a new connection": median(lambda _: psycopg.connect(sys.argv[1]).close(), 30),
}))
"""


def start(scene):
    """what a zone with a server adds to `run -- true`, in plain runs on its back end"""
    if not (busybox := shutil.which("busybox")):
        report.missing("busybox", "apt-get install busybox-static")
        return
    server = {"command": ["busybox", "httpd", "-f", "-p", "8000", "-h", "/tmp"], "listen": [8000]}
    local = server | {"command": [busybox, *server["command"][1:]]}
    commands = {
        "plain": scene.run("true"),
        "one zone": _in_project(scene, "one", {"a": local}, "true"),
        "four zones": _in_project(scene, "four", dict.fromkeys("abcd", local), "true"),
    }
    if image := scene.image():
        commands["plain, on Docker"] = scene.run("true", flags=[f"--image={image}"])
        zones = {"a": server | {"image": image}}
        commands["one zone, on Docker"] = _in_project(scene, "docker", zones, "true")
    report.figures("ms", taken := race(commands, START_ROUNDS)["ms"])
    for where in ("", ", on Docker")[: 1 + bool(image)]:
        added = taken[f"one zone{where}"] - taken["plain"]
        report.target(f"added / plain{where}", added / taken[f"plain{where}"], "x", at_most=1)


def query(scene):
    """µs for psycopg to query PostgreSQL in a zone, and over loopback with no sandbox"""
    if not (found := [*Path("/usr/lib/postgresql").glob("*/bin/initdb")]):
        report.missing("PostgreSQL's server", "apt-get install postgresql")
        return
    if not scene.engine():
        return
    outside = Postgres(found[0].parent)
    scene.stack.callback(outside.remove)
    outside.start()
    env = {"POSTGRES_USER": "owner", "POSTGRES_PASSWORD": PASSWORD}
    zones = {"db": {"image": postgres_image(), "env": env, "listen": [5432]}}
    client = [sys.executable, "-c", _CLIENT]
    login = f"user=owner password='{PASSWORD}' dbname=postgres"
    commands = {
        "loopback": [*client, f"host={outside.address} port={PORT} {login}"],
        "zone": _in_project(scene, "query", zones, *client, f"host=db {login}"),
    }
    subjects = {name: partial(_figures, command) for name, command in commands.items()}
    report.table(taken := in_turns(subjects, QUERY_ROUNDS))
    for name, row in taken.items():
        bound = {} if name.endswith(("connection", "CPU")) else {"at_most": 1.5}
        report.target(name, row["zone"] / row["loopback"], "x", **bound)


def _figures(command):
    return json.loads(output(command))


def _in_project(scene, name, zones, *command):
    """Returns the command line of a run in a new project that has these zones."""
    (folder := scene.folder / name).mkdir()
    (folder / "agent.yaml").write_text(json.dumps({"mounts": _PYTHON_MOUNTS, "zones": zones}))
    return ["env", "-C", folder, *scene.run(*command, flags=["--trust", "--backend=bubblewrap"])]
