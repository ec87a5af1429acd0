"""The dashboard in a real pseudo-terminal of 160x48."""

import fcntl
import os
import re
import select
import shutil
import statistics
import subprocess
import termios
import time
from contextlib import contextmanager
from functools import partial

from crenel.engine.control import client
from support import tool_agent
from support.fixtures import CRENEL, eventually
from support.model_server import HOST, ModelServer, Reply
from support.origins import Origin

from . import peers, report
from .commands import LONG_LOG, SIZES
from .records import LAST_LINE, lines, write_run, write_session
from .timing import cpu_seconds, in_turns, output, peak_megabytes

ROUNDS = 3
ANSWERS = 40
PATIENCE = 60
# Seconds for a viewer to finish its index, which counts towards its memory.
INDEXING = 4
# The dashboard takes no answer to a request that has only just appeared.
READING_TIME = 0.7
# The key that opens each view, and what shows once it has its content.
VIEWS = {"spans": (b"3", b"container/"), "network": (b"4", b".test"), "audit": (b"5", b"INTACT")}
FLEET, TURNS = 50, 20
# Seconds: of idling, and between two keys.
IDLING, KEY_PAUSE = 30, 0.3
FLOOD = "timeout 300 sh -c 'while seq 10000; do sleep 0.05; done'"
TRICKLE = FLOOD.replace("seq 10000", "seq 100")
MILLION = 1_000_000
CLEAR_LINE = b"\x15"
# For each case: the key of its view, the filter, and how many rows match.
ALL_LINES = "2", "worker", MILLION
HALF = "2", " ".join(f'!"{digit} info"' for digit in "02468") + " worker", MILLION // 2
FEW = "2", "slow", 1000
FILTERS = {
    "all lines": ALL_LINES,
    "half, by six terms": HALF,
    "few": FEW,
    "all, by a field": ("2", "stream:stdout", MILLION + 3),
}
IN_COLOUR = {"in colour: all": ALL_LINES, "in colour: half": HALF, "in colour: few": FEW}
BESIDE_REQUESTS = {
    "all, among 100,000 requests": ALL_LINES,
    "those requests": ("4", "item/", 100_000),
    "their spans": ("3", "item/", 100_000),
    "their audit entries": ("5", "type:network item/", 100_000),
}


def tail(scene):
    """the end of a log of 2 million lines and 300 MB, on screen"""
    log = write_run(LONG_LOG).folder / "logs.jsonl"
    viewers = {"crenel": CRENEL} | peers.command("tl", log, name="toolong")
    viewers |= peers.command("lnav", log)
    subjects = {name: partial(_open_tail, scene, command) for name, command in viewers.items()}
    taken = in_turns(subjects, ROUNDS)
    report.figures("ms", taken["ms"])
    report.ratio(taken["ms"], "toolong", what="in time", at_most=0.33)
    report.figures("MB", taken["MB"])
    report.ratio(taken["MB"], "lnav", what="in memory", at_most=1)


def filters(scene):
    """ms from a filter on a million lines to its first rows, a key's effect, and all its rows"""
    rows = time_filters(scene, write_run(MILLION).run_id, FILTERS)
    rows |= time_filters(scene, write_run(MILLION, coloured=True).run_id, IN_COLOUR)
    rows |= time_filters(scene, write_run(MILLION, 100_000).run_id, BESIDE_REQUESTS)
    (scene.folder / "workspace/log").write_bytes(lines(range(MILLION)))
    flags = ["--backend=bubblewrap", "-d", "--no-checkpoints"]
    run_id = output(scene.run("sh", "-c", f"cat log; {TRICKLE}", flags=flags)).strip()
    scene.stack.callback(output, [*CRENEL, "stop", run_id])
    eventually(lambda: client.status(run_id)["counts"]["lines"] > MILLION)
    rows |= time_filters(scene, run_id, {"all, in a live run": ALL_LINES})
    report.table(rows)
    report.target("all lines: the first rows", rows["all lines"]["first rows"], "ms", at_most=100)
    report.target("all lines: all rows", rows["all lines"]["all rows"], "ms", at_most=1000)


def key(scene):
    """from pressing `a` to the held request at its server, during a flood of output"""
    origin = scene.stack.enter_context(Origin())
    script = f"{FLOOD} & for i in $(seq {ANSWERS + 1}); do curl -s {origin.url()}; done"
    flags = ["--backend=bubblewrap", "-d", "--unlisted=ask", "--add-host=a.test:127.0.0.1"]
    run_id = output(scene.run("sh", "-c", script, flags=flags)).strip()
    scene.stack.callback(output, [*CRENEL, "stop", run_id])
    with _viewing(scene, CRENEL) as viewer:
        viewer.wait_for(b"waiting")
        times = [_answer(viewer, run_id, origin) for _ in range(ANSWERS)]
    report.figures("lines", {"the flood": client.status(run_id)["counts"]["lines"]})
    report.figures("ms", {"median": statistics.median(times)})
    report.target("95th percentile", statistics.quantiles(times, n=20)[-1], "ms", at_most=50)


def conversation(scene):
    """from choosing a run of 1,000 turns to the end of its conversation, with all its tokens"""
    run_id = write_session(1000).run_id
    write_run(10)
    taken = in_turns({"crenel": partial(_open_conversation, scene, run_id)}, ROUNDS)
    report.figures("ms", {"from the start of the program": taken["start"]["crenel"]})
    report.target("from the key", taken["key"]["crenel"], "ms", at_most=500)


def views(scene):
    """ms until each view has its content as a run grows, with ten console lines to a request"""
    runs = {heading: write_run(*size).run_id for heading, size in SIZES.items()}
    subjects = {heading: partial(_open_views, scene, run_id) for heading, run_id in runs.items()}
    report.table(in_turns(subjects, ROUNDS, warm_up=False))


def fleet(scene):
    """keys and idling with 50 live agents, each 20 turns into its task and in a long command"""
    scene.configure(f"upstream_ca: {scene.authority.path}\n")
    scene.stack.callback(output, [*CRENEL, "stop", "--all"])
    for number in range(FLEET):
        _start_agent(scene, number)
    with _viewing(scene, CRENEL) as viewer:
        viewer.wait_for(_last_words(FLEET - 1))
        viewer.watch(INDEXING)
        before = cpu_seconds(viewer.pid)
        idled = viewer.watch(IDLING) / 1000
        idle = (cpu_seconds(viewer.pid) - before) / idled * 100
        moves = [_next_run(viewer, number) for number in reversed(range(FLEET - 1))]
    keys, views = zip(*moves, strict=True)
    medians = {"a key, median": keys, "that run's conversation, median": views}
    report.figures("ms", {name: statistics.median(times) for name, times in medians.items()})
    report.target("a key, 95th percentile", statistics.quantiles(keys, n=20)[-1], "ms", at_most=50)
    report.target("idle", idle, "%", at_most=3)


def _start_agent(scene, number):
    steps = [Reply([("Bash", {"command": f"echo {turn} | tee -a notes"})]) for turn in range(TURNS)]
    steps.append(Reply([("Bash", {"command": "sleep 3000"})], _last_words(number).decode()))
    (folder := scene.folder / f"project-{number}").mkdir()
    with ModelServer(scene.authority, lambda _: steps.pop(0)) as model:
        flags = ["--backend=bubblewrap", "-d", f"--add-host={HOST}:127.0.0.1"]
        flags += [f"--allow={model.destination}"]
        shutil.copy(tool_agent.__file__, folder / "agent.py")
        command = scene.run("python3", "agent.py", f"{model.url}/v1/messages", flags=flags)
        run_id = output(command, cwd=folder).strip()
        eventually(lambda: "sleep" in client.status(run_id)["activity"]["action"])


def _last_words(number):
    return f"Agent{number:02}Rests".encode()


def _next_run(viewer, number):
    """Returns the time until the list counts the next run as selected, and until its view shows."""
    viewer.watch(KEY_PAUSE)
    os.write(viewer.terminal, b"j")
    moved = viewer.wait_for(f"{FLEET - number} of {FLEET}".encode())
    return moved, moved + viewer.watch(PATIENCE, lambda: _last_words(number) in viewer.output)


class _Viewer:
    def __init__(self, pid, terminal):
        self.pid, self.terminal, self.output = pid, terminal, bytearray()

    def watch(self, seconds, until=lambda: False):
        """Reads the screen's output, and returns for how many milliseconds."""
        began = time.monotonic()
        while time.monotonic() - began < seconds and not until():
            if select.select([self.terminal], [], [], 0.001)[0]:
                self.output += os.read(self.terminal, 1 << 16)
        return (time.monotonic() - began) * 1000

    def wait_for(self, text):
        self.output.clear()
        took = self.watch(PATIENCE, lambda: text in self.output)
        if text not in self.output:
            raise SystemExit(f"{text} never came on screen")
        return took

    def wait_until_idle(self):
        """Waits for a fifth of a second in which the program takes under half a core."""
        before = -1
        while (now := cpu_seconds(self.pid)) - before >= 0.1:
            before = now
            self.watch(0.2)


@contextmanager
def _viewing(scene, command):
    ours, theirs = os.openpty()
    termios.tcsetwinsize(ours, (48, 160))
    with subprocess.Popen(
        command,
        **dict.fromkeys(("stdin", "stdout", "stderr"), theirs),
        env=os.environ | {"TERM": "xterm-256color", "HOME": str(scene.folder)},
        start_new_session=True,
        preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
    ) as process:
        try:
            yield _Viewer(process.pid, ours)
        finally:
            process.kill()
            os.close(ours)
            os.close(theirs)


def _open_tail(scene, command):
    with _viewing(scene, command) as viewer:
        took = viewer.wait_for(LAST_LINE)
        viewer.watch(INDEXING)
        return {"ms": took, "MB": peak_megabytes(viewer.pid)}


def time_filters(scene, run_id, cases):
    """Returns each case's figures. A view has read the run, or verified it, before its filter."""
    rows = {}
    with _viewing(scene, [*CRENEL, run_id]) as viewer:
        viewer.wait_for(b"timeline")
        for name, (view, text, count) in cases.items():
            os.write(viewer.terminal, view.encode())
            viewer.wait_until_idle()
            taken = in_turns({name: partial(_filter, viewer, text, count)}, ROUNDS, warm_up=False)
            rows[name] = {figure: values[name] for figure, values in taken.items()}
    return rows


def _filter(viewer, text, count):
    os.write(viewer.terminal, b"/")
    viewer.wait_for(b"Filter")
    os.write(viewer.terminal, CLEAR_LINE)
    viewer.watch(0.1)
    viewer.output.clear()
    cpu = cpu_seconds(viewer.pid)
    os.write(viewer.terminal, f"\x1b[200~{text}\x1b[201~".encode())
    counting = re.compile(re.escape(f"filter: {text} · ").encode() + b"[1-9]")
    first = viewer.watch(PATIENCE, lambda: counting.search(viewer.output))
    os.write(viewer.terminal, b"\r")
    key = viewer.wait_for(b"quit")
    whole = re.compile(f"(·|of) {count:,} ".encode())
    rest = viewer.watch(PATIENCE, lambda: whole.search(viewer.output))
    if not whole.search(viewer.output):
        raise SystemExit(f"the filter {text} never counted {count:,} rows")
    taken = {"first rows": first, "a key meanwhile": key, "all rows": first + key + rest}
    return taken | {"CPU ms": (cpu_seconds(viewer.pid) - cpu) * 1000}


def open_overview(scene):
    """Returns the `ms` and `CPU ms` from the dashboard's start until it lists a run."""
    with _viewing(scene, CRENEL) as viewer:
        return {"ms": viewer.wait_for(b"1 of "), "CPU ms": cpu_seconds(viewer.pid) * 1000}


def open_pane(scene, run_id, key, content):
    """Returns the `ms` and `CPU ms` from a pane's key until it shows that content."""
    with _viewing(scene, [*CRENEL, run_id]) as viewer:
        viewer.wait_for(b"quit")
        os.write(viewer.terminal, b"2")
        viewer.wait_until_idle()
        cpu = cpu_seconds(viewer.pid)
        os.write(viewer.terminal, key)
        return {"ms": viewer.wait_for(content), "CPU ms": (cpu_seconds(viewer.pid) - cpu) * 1000}


def _open_views(scene, run_id):
    with _viewing(scene, [*CRENEL, run_id]) as viewer:
        taken = {"start, to the log's tail": viewer.wait_for(LAST_LINE)}
        for name, (key, content) in VIEWS.items():
            viewer.watch(1)
            os.write(viewer.terminal, key)
            taken[name] = viewer.wait_for(content)
        return taken | {"peak MB": peak_megabytes(viewer.pid)}


def _open_conversation(scene, run_id):
    whole = b"8,004,000 in"
    with _viewing(scene, [*CRENEL, run_id]) as viewer:
        start = viewer.wait_for(whole)
    with _viewing(scene, CRENEL) as viewer:
        viewer.wait_for(LAST_LINE)
        os.write(viewer.terminal, b"7")
        viewer.wait_for(b"no model call")
        os.write(viewer.terminal, b"]")
        return {"start": start, "key": viewer.wait_for(whole)}


def _answer(viewer, run_id, origin):
    viewer.watch(PATIENCE, lambda: client.status(run_id)["questions"])
    viewer.watch(READING_TIME)
    served = len(origin.requests)
    os.write(viewer.terminal, b"a")
    return viewer.watch(3, lambda: len(origin.requests) > served)
