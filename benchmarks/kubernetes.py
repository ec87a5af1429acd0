"""Runs on the tests' cluster, beside kubectl. Both reach it through the tests' TCP forwarder."""

import json
import os
import shlex
import shutil
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import count
from pathlib import Path

from support.backends import make_python
from support.cluster.access import TOOLS, Cluster
from support.cluster.images import load_system
from support.cluster.namespace import Namespace
from support.cluster.node import running
from support.fixtures import CRENEL, eventually

from . import report, servers
from .checkpoints import make_tree
from .timing import cpu_seconds, in_turns, output

START_ROUNDS, TRANSFER_ROUNDS = 11, 3
RANDOM_FILES, RANDOM_SIZE, TEXT_FILES = 64, 4_000_000, 5_000
DOWNLOAD = 256_000_000
AT_ONCE, IDLING = 30, 20
# Prints the seconds from the birth of a folder's first file to the last change of any of them.
_ARRIVAL = """find {} -type f -exec stat -c '%.6W %.6Z' {{}} + |
    awk 'NR == 1 || $1 < first {{first = $1}} $2 > last {{last = $2}} END {{print last - first}}'"""


class _Bench:
    def __init__(self, scene, engine):
        self.scene = scene
        if kept := os.environ.get("CRENEL_TEST_CLUSTER"):
            cluster = Cluster(kept)
        else:
            folder = Path(tempfile.mkdtemp(prefix="crenel-cluster-"))
            cluster = scene.stack.enter_context(running(folder, engine))
        self.namespace = Namespace(cluster, scene.folder / "kubeconfig")
        self.namespace.connect("admin")  # kubectl needs more than Crenel's Role.
        scene.stack.callback(self.namespace.remove_pods)
        os.environ["KUBECONFIG"] = str(self.namespace.kubeconfig)
        self.kubectl = [f"{TOOLS}/bin/kubectl", f"--cache-dir={scene.folder}/kubectl"]
        self.image = f"--image={load_system(cluster, engine)}"
        port = servers.sizes(scene)
        self.url = f"https://a.test:{port}"
        self.flags = [*scene.allowing(port), "--backend=kubernetes", self.image]
        relay_image = cluster.load(engine, make_python(engine))
        scene.configure(f"upstream_ca: {scene.authority.path}\nrelay_image: {relay_image}\n")

    def run(self, script, *flags):
        return self.scene.run("sh", "-c", script, flags=[*self.flags, *flags])

    def exec(self, script):
        """Returns a shell command that runs the script in the peer's pod."""
        return shlex.join([*self.kubectl, "exec", "-i", "peer", "--", "sh", "-c", script])

    def settle(self):
        eventually(lambda: {pod["metadata"]["name"] for pod in self.namespace.pods()} <= {"peer"})


def kubernetes(scene):
    """starts, transfers and 30 runs at once on the tests' cluster. CPU is the whole machine's"""
    if os.getuid() or not (TOOLS / "bin/kubelet").exists():
        report.missing("The tests' cluster", "./dev cluster-tools, and run this as root")
    elif engine := scene.engine():
        bench = _Bench(scene, engine)
        for part in (_starts, _transfers, _many):
            part(bench)


def _starts(bench):
    names = count()

    def measure(command):
        bench.settle()
        return _cost(command)[1]

    def kubectl():
        flags = ("--rm", "--attach", "--quiet", "--restart=Never", bench.image)
        return measure([*bench.kubectl, "run", f"pod-{next(names)}", *flags, "--", "true"])

    ours = bench.scene.run("true", flags=bench.flags)
    taken = in_turns({"crenel": partial(measure, ours), "kubectl run": kubectl}, START_ROUNDS)
    report.columns(taken)
    report.ratio(taken["wall s"], "kubectl run", at_most=1.5)


def _transfers(bench):
    bench.namespace.kubectl("run", "peer", bench.image, "--", "sleep", "9999")
    bench.namespace.kubectl("wait", "--for=condition=Ready", "pod/peer")
    for kind, make in {"random": _make_random, "text": _make_text}.items():
        megabytes = make(Path("data")) / 1e6
        for way, (ours, theirs) in {"up": (_up, _tar_up), "down": (_down, _tar_down)}.items():
            _compare(bench, f"{megabytes:.0f} MB of {kind} files, {way}", megabytes, ours, theirs)
        shutil.rmtree("data")
    _compare(bench, "a download through the proxy", DOWNLOAD / 1e6, _download, _stream)
    bench.namespace.remove_pods()


def _compare(bench, title, megabytes, ours, theirs):
    """Each subject returns the seconds of the transfer alone, and its whole command's cost."""

    def measure(subject):
        bench.settle()
        seconds, cost = subject(bench)
        return {"MB/s": megabytes / float(seconds)} | cost

    print(f"\n  {title}")
    subjects = {"crenel": partial(measure, ours), "kubectl exec": partial(measure, theirs)}
    report.columns(taken := in_turns(subjects, TRANSFER_ROUNDS, warm_up=False))
    report.ratio(taken["MB/s"], "kubectl exec", at_least=0.8)


def _make_random(folder):
    folder.mkdir()
    files = (folder / str(number) for number in range(RANDOM_FILES))
    return sum(file.write_bytes(os.urandom(RANDOM_SIZE)) for file in files)


def _make_text(folder):
    return make_tree(folder, TEXT_FILES)


def _up(bench):
    return _cost(bench.run(_ARRIVAL.format("data")))


def _tar_up(bench):
    output(bench.exec("rm -rf /tmp/data"), shell=True)
    unpack = bench.exec(f"cd /tmp && tar x && {_ARRIVAL.format('data')}")
    return _cost(["sh", "-c", f"tar c data | {unpack}"])


def _down(bench):
    """Folders of dependencies come back at the run's end, so these files travel in one batch."""
    _, cost = _cost(bench.run("mkdir node_modules && cp -r data node_modules/back", "--name=down"))
    (back,) = bench.scene.home.glob("copies/**/node_modules/back")
    output(["diff", "-r", "data", back])
    seconds = output(_ARRIVAL.format(back), shell=True)
    output([*CRENEL, "destroy", "down", "--force"])
    return seconds, cost


def _tar_down(bench):
    (back := bench.scene.folder / "back").mkdir()
    _, cost = _cost(["sh", "-c", f"{bench.exec('tar c -C /tmp data')} | tar x -C {back}"])
    seconds = output(_ARRIVAL.format(back), shell=True)
    shutil.rmtree(back)
    return seconds, cost


def _download(bench):
    get = f"curl -qfsS -o /dev/null {bench.url}"
    return _cost(bench.run(f"{get}/1 && {get}/{DOWNLOAD} -w '%{{time_total}}'"))


def _stream(bench):
    clock = "$(date +%s.%N)"
    read = f"head -c1 >/dev/null; began={clock}; cat >/dev/null; echo $began {clock}"
    timed = bench.exec(f"({read}) | awk '{{print $2 - $1}}'")
    return _cost(["sh", "-c", f"head -c {DOWNLOAD} /dev/zero | {timed}"])


def _many(bench):
    """Each run makes a request, so that its proxy is loaded, and then idles."""
    print(f"\n  {AT_ONCE} runs at once")
    home = bench.scene.home
    bench.scene.stack.callback(output, [*CRENEL, "stop", "--all"])
    command = bench.run(f"curl -qfsS -o /dev/null {bench.url}/1 && echo up && sleep 3000", "-d")
    began, busy = time.monotonic(), _machine_cpu()
    with ThreadPoolExecutor(AT_ONCE) as pool:
        started = [run.strip() for run in pool.map(output, [command] * AT_ONCE)]
    logs = [home / f"runs/run_{run}/logs.jsonl" for run in started]
    eventually(lambda: all(log.read_text() for log in logs), 600)
    if said := {json.loads(log.read_text().splitlines()[0])["line"] for log in logs} - {"up"}:
        raise SystemExit(f"runs failed: {said}")
    until_all = {"until all have begun": time.monotonic() - began, "CPU": _machine_cpu() - busy}
    report.figures("s", until_all)
    time.sleep(IDLING / 2)
    processes = [*_processes_with(f"CRENEL_HOME={home}")]
    before = sum(map(cpu_seconds, processes))
    time.sleep(IDLING)
    idle = (sum(map(cpu_seconds, processes)) - before) / IDLING * 100
    report.figures("", {"host processes of each": len(processes) / AT_ONCE})
    report.figures("MB", {"their memory (PSS)": sum(map(_pss_megabytes, processes)) / AT_ONCE})
    report.figures("% of a core", {"their CPU when idle": idle / AT_ONCE})


def _cost(command):
    """Returns what the command prints, and the time that it takes."""
    began, busy = time.perf_counter(), _machine_cpu()
    printed = output(command, stdin=subprocess.DEVNULL, input=None)
    return printed, {"wall s": time.perf_counter() - began, "CPU s": _machine_cpu() - busy}


def _machine_cpu():
    user, nice, system, _, _, irq, softirq = map(int, Path("/proc/stat").read_text().split()[1:8])
    return (user + nice + system + irq + softirq) / os.sysconf("SC_CLK_TCK")


def _processes_with(variable):
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if variable.encode() in (process / "environ").read_bytes().split(b"\0"):
                yield process.name


def _pss_megabytes(pid):
    summary = Path(f"/proc/{pid}/smaps_rollup").read_text()
    return int(summary.partition("Pss:")[2].split()[0]) / 1024
