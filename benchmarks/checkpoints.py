"""Checkpoints through the command line, beside nono-py's snapshots of the same folder."""

import json
import os
import random
import shutil
import statistics
import sys
import time
from pathlib import Path

from support.backends import PYTHON_MOUNTS
from support.fixtures import CRENEL
from support.model_server import ModelServer

from . import peers, report
from .timing import in_turns, output

ROUNDS, STEPS = 3, 21
FILES_PER_FOLDER = 10
# Sizes are log-normal, like those of a source tree: half are under 6 kB, and the mean is 25 kB.
SIZES = 8.7, 1.7

_NONO = """
import json, sys, tempfile, time
import nono_py
def timed(work):
    began, cpu = time.perf_counter(), time.process_time()
    work()
    return (time.perf_counter() - began) * 1000, (time.process_time() - cpu) * 1000
with tempfile.TemporaryDirectory(dir=sys.argv[2]) as session:
    everything = nono_py.ExclusionConfig(use_gitignore=False)
    manager = nono_py.SnapshotManager(session, [sys.argv[1]], everything, max_bytes=1 << 40)
    taken = dict(zip(("first", "first CPU"), timed(manager.create_baseline)))
    print("edit", file=open(sys.argv[1] + "/0/0/0.txt", "a"), flush=True)
    taken |= zip(("step", "step CPU"), timed(manager.create_incremental))
print(json.dumps(taken))
"""
# Edits a file as its tool call, and times the model request that then waits for the step.
_AGENT = """
import http.client, json, sys, time
connection, messages = http.client.HTTPSConnection(sys.argv[1]), []
for turn in range(int(sys.argv[2]) + 1):
    began = time.perf_counter()
    connection.request("POST", "/v1/messages", json.dumps({"model": "m", "messages": messages}))
    call = json.load(connection.getresponse())["content"][-1]
    if turn:
        print((time.perf_counter() - began) * 1000)
    with open("0/0/0.txt", "a") as file:
        print(turn, file=file)
    result = {"type": "tool_result", "tool_use_id": call["id"], "content": "done"}
    messages = [{"role": "user", "content": [result]}]
    time.sleep(0.05)
"""


def checkpoints(scene):
    """ms that checkpoints add to a run in a folder of 15,000 files"""
    taken = _measure(scene, 15_000)
    if "nono-py" in taken["first"]:
        for name, at_most in (("first", 0.5), ("later", 0.1)):
            ratio = taken[name]["crenel"] / taken["first"]["nono-py"]
            report.target(f"{name} / nono-py's baseline", ratio, "x", at_most=at_most)
    report.ratio(taken["step"], "nono-py", what="step", at_most=0.1)


def many_files(scene):
    """ms that checkpoints add to a run in a folder of 100,000 files"""
    _measure(scene, 100_000)


def _measure(scene, files):
    size = make_tree(top := Path("tree").absolute(), files)
    print(f"  {files:,} files, {size / 1e6:,.0f} MB")
    (empty := Path("empty")).mkdir()
    flags = scene.allowing(1)[:1]

    def crenel():
        for stored in ("checkpoints", "projects"):
            shutil.rmtree(scene.home / stored, ignore_errors=True)
        first, later = _run(scene, top), _run(scene, top)
        least = _run(scene, empty)
        taken = {"first": first[0] - least[0], "first CPU": first[1] - least[1]}
        taken |= {"later": later[0] - least[0], "later CPU": later[1] - least[1]}
        return taken | _steps(scene, top, flags)

    def nono():
        _rest()
        return json.loads(output([python, "-c", _NONO, top, scene.folder]))

    python = peers.python_with("nono_py")
    taken = in_turns({"crenel": crenel} | ({"nono-py": nono} if python else {}), ROUNDS)
    for name, by_subject in taken.items():
        report.figures("ms", {f"{name}, {subject}": ms for subject, ms in by_subject.items()})
    return taken


def _run(scene, folder):
    """The ms of a whole `run -- true`, and of CPU time on the whole machine meanwhile."""
    _rest()
    began, cpu = time.perf_counter(), _machine_cpu()
    output(scene.run("true"), cwd=folder)
    return (time.perf_counter() - began) * 1000, _machine_cpu() - cpu


def _steps(scene, top, flags):
    """The whole round trip of a model request counts, though most of it is not the step's."""
    with ModelServer(scene.authority, lambda _: [("Edit", {})]) as model:
        command = [sys.executable, "-c", _AGENT, model.destination, str(STEPS)]
        times = output(scene.run(*command, flags=[*flags, *model.flags, *PYTHON_MOUNTS]), cwd=top)
    listed = output([*CRENEL, "diff", "--steps", "--output=json"], cwd=top)
    assert len(listed.splitlines()) == STEPS + 1, listed
    return {"step": statistics.median(map(float, times.split()))}


def _machine_cpu():
    user, nice, system = map(int, Path("/proc/stat").read_text().split()[1:4])
    return (user + nice + system) * 1000 / os.sysconf("SC_CLK_TCK")


def _rest():
    """Lets the disk finish with what the last measurement wrote."""
    time.sleep(0.3)
    os.sync()


def make_tree(top, files, sizes=SIZES):
    chance, total = random.Random(0), 0
    for number in range(files // FILES_PER_FOLDER):
        (folder := top / f"{number // 100}/{number}").mkdir(parents=True)
        for name in range(FILES_PER_FOLDER):
            text = chance.randbytes(int(chance.lognormvariate(*sizes)) // 2).hex("\n", 40)
            total += (folder / f"{name}.txt").write_text(text)
    return total
