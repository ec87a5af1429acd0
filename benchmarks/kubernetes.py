"""Runs on the tests' cluster, beside kubectl. Both reach it through the tests' TCP forwarder."""

import json
import os
import shlex
import shutil
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from itertools import count
from pathlib import Path

from support.backends import make_python
from support.cluster.access import SMALL_REQUESTS, TOOLS, Cluster
from support.cluster.images import load_system
from support.cluster.namespace import Namespace
from support.cluster.node import running
from support.fixtures import CRENEL, eventually

from . import report, servers
from .checkpoints import make_tree
from .timing import cpu_seconds, in_turns, output

START_ROUNDS, TRANSFER_ROUNDS = 5, 3
LARGE_FILE, SMALL_FILES = 256_000_000, 10_000
# The log-normal sizes of the small files, whose mean is 3 KB.
SMALL_SIZES = 7.5, 1
AT_ONCE, SETTLING, IDLING = 30, 5, 10
# Prints the seconds from the first birth in a folder to the last change there.
_ARRIVAL = """find {} -exec stat -c '%.6W %.6Z' {{}} + |
    awk 'NR == 1 || $1 < first {{first = $1}} $2 > last {{last = $2}} END {{print last - first}}'"""


class _Bench:
    def __init__(self, scene, engine):
        self.scene = scene
        if kept := os.environ.get("CRENEL_TEST_CLUSTER"):
            cluster = Cluster(kept)
        else:
            folder = Path(tempfile.mkdtemp(prefix="crenel-cluster-"))
            cluster = scene.stack.enter_context(running(folder, engine))
        self.cluster = cluster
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
        trusted = f"upstream_ca: {scene.authority.path}"
        scene.configure(f"{trusted}\nrelay_image: {relay_image}\n{SMALL_REQUESTS}\n")

    def run(self, script, *flags):
        return self.scene.run("sh", "-c", script, flags=[*self.flags, *flags])

    def exec(self, script):
        """Returns a shell command that runs the script in the peer's pod."""
        return shlex.join([*self.kubectl, "exec", "-i", "peer", "--", "sh", "-c", script])

    def settle(self):
        """Waits until earlier pods have gone, and the node has removed their files."""
        pods = self.cluster.folder / "kubelet/pods"
        eventually(lambda: not any(pods.glob("*/volumes/*empty-dir/files")), 300)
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
        began, busy = time.perf_counter(), _machine_cpu()
        output(command, stdin=subprocess.DEVNULL, input=None)
        return {"wall s": time.perf_counter() - began, "CPU s": _machine_cpu() - busy}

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
    kinds = {"one file of random bytes": _make_large, f"{SMALL_FILES:,} text files": _make_small}
    for kind, make in kinds.items():
        megabytes = make(Path("data")) / 1e6
        print(f"\n  {megabytes:.0f} MB in {kind}")
        subjects = {"crenel": _there_and_back, "kubectl exec": _tar_there_and_back}
        rates = {name: partial(_rates, bench, each, megabytes) for name, each in subjects.items()}
        report.columns(taken := in_turns(rates, TRANSFER_ROUNDS, warm_up=False))
        for way in ("up", "down"):
            report.ratio(taken[f"{way}, MB/s"], "kubectl exec", what=way, at_least=0.8)
        shutil.rmtree("data")
    bench.namespace.remove_pods()


def _rates(bench, there_and_back, megabytes):
    """`there_and_back` returns the seconds that `data` took to go up, and where it came back."""
    bench.settle()
    with there_and_back(bench) as (up, back):
        down = output(_ARRIVAL.format(back), shell=True)
        output(["diff", "-r", "data", back])
    return {"up, MB/s": megabytes / float(up), "down, MB/s": megabytes / float(down)}


def _make_large(folder):
    folder.mkdir()
    return (folder / "large").write_bytes(os.urandom(LARGE_FILE))


def _make_small(folder):
    return make_tree(folder, SMALL_FILES, SMALL_SIZES)


@contextmanager
def _there_and_back(bench):
    """Folders of dependencies come back at the run's end, so these files travel in one batch."""
    copy = "mkdir node_modules && cp -r data node_modules/back"
    up = output(bench.run(f"{_ARRIVAL.format('data')} && {copy}", "--name=both"))
    (back,) = bench.scene.home.glob("copies/**/node_modules/back")
    yield up, back
    output([*CRENEL, "destroy", "both", "--force"])


@contextmanager
def _tar_there_and_back(bench):
    unpack = bench.exec(f"cd /tmp && tar x && {_ARRIVAL.format('data')}")
    up = output(f"tar c data | {unpack}", shell=True)
    with tempfile.TemporaryDirectory(dir=bench.scene.folder) as back:
        output(f"{bench.exec('tar c -C /tmp data')} | tar x -C {back}", shell=True)
        yield up, f"{back}/data"
    output(bench.exec("rm -r /tmp/data"), shell=True)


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
    time.sleep(SETTLING)
    processes = [*_processes_with(f"CRENEL_HOME={home}")]
    before = sum(map(cpu_seconds, processes))
    time.sleep(IDLING)
    idle = (sum(map(cpu_seconds, processes)) - before) / IDLING * 100
    report.figures("", {"host processes of each": len(processes) / AT_ONCE})
    report.figures("MB", {"their memory (PSS)": sum(map(_pss_megabytes, processes)) / AT_ONCE})
    report.figures("% of a core", {"their CPU when idle": idle / AT_ONCE})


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
