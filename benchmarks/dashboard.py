"""Times the dashboard in a real pseudo-terminal of 160x48.

    python benchmarks/dashboard.py [PATH_OF_TOOLONG]

First the tail of a two-million-line log, taking turns with toolong if that is given. Then the time
from pressing `a` to the request reaching its server, while the run floods the log.
"""

import fcntl
import os
import select
import statistics
import subprocess
import sys
import tempfile
import termios
import time
from contextlib import contextmanager
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from crenel.engine.control import client
from support.fixtures import CRENEL
from support.origins import Origin
from support.records import start_run

ROUNDS = 5
ANSWERS = 40
PATIENCE = 60
LINE = b"%07d INFO worker handled request for /api/v1/items/42 in 12ms status=200 user=abc\n"


class Viewer:
    def __init__(self, process, master):
        self.process, self.master, self.output = process, master, bytearray()

    def watch(self, seconds, until=lambda: False):
        """Reads the screen's output, and returns how long that took."""
        began = time.monotonic()
        while time.monotonic() - began < seconds and not until():
            if select.select([self.master], [], [], 0.001)[0]:
                self.output += os.read(self.master, 1 << 16)
        return time.monotonic() - began

    def cpu_seconds(self):
        fields = Path(f"/proc/{self.process.pid}/stat").read_text().split()
        return (int(fields[13]) + int(fields[14])) / os.sysconf("SC_CLK_TCK")

    def peak_megabytes(self):
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) / 1024


@contextmanager
def viewing(command):
    master, slave = os.openpty()
    termios.tcsetwinsize(master, (48, 160))
    with subprocess.Popen(
        command,
        stdin=slave,
        stdout=slave,
        stderr=slave,
        env=os.environ | {"TERM": "xterm-256color"},
        start_new_session=True,
        preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
    ) as process:
        try:
            yield Viewer(process, master)
        finally:
            process.kill()
            os.close(master)
            os.close(slave)


def open_tail(command):
    with viewing(command) as viewer:
        seconds = viewer.watch(PATIENCE, lambda: b"THE END" in viewer.output)
        cpu = viewer.cpu_seconds()
        viewer.watch(4)
        busy = viewer.cpu_seconds()
        idle = viewer.watch(4)
        return seconds, cpu, viewer.peak_megabytes(), (viewer.cpu_seconds() - busy) / idle


def tails(toolong):
    recorder = start_run()
    for start in range(0, 2_000_000, 1000):
        recorder.console("stdout", b"".join(LINE % n for n in range(start, start + 1000)))
    recorder.console("stdout", b"THE END\n")
    recorder.close(0, "command")
    commands = {"crenel": CRENEL}
    if toolong:
        commands["toolong"] = [toolong, recorder.folder / "logs.jsonl"]
    rounds = [list(map(open_tail, commands.values())) for _ in range(ROUNDS)]
    for name, results in zip(commands, zip(*rounds, strict=True), strict=True):
        seconds, cpu, megabytes, idle = map(statistics.median, zip(*results, strict=True))
        print(f"{name}: tail in {seconds:.2f} s ({cpu:.2f} s of CPU), {megabytes:.0f} MB", end="")
        print(f", then {idle:.1%} of a core")


def answer(viewer, run_id, origin):
    viewer.watch(PATIENCE, lambda: client.status(run_id)["questions"])
    viewer.watch(1)
    served = len(origin.requests)
    os.write(viewer.master, b"a")
    return viewer.watch(3, lambda: len(origin.requests) > served) * 1000


def answers(workspace):
    with Origin() as origin:
        flood = "timeout 300 sh -c 'while seq 10000; do sleep 0.05; done'"
        script = f"{flood} & for i in $(seq {ANSWERS + 1}); do curl -s {origin.url()}; done"
        options = ["-d", "--unlisted=ask", "--add-host=a.test:127.0.0.1"]
        command = [*CRENEL, "run", *options, "--", "sh", "-c", script]
        run_id = subprocess.check_output(
            command, cwd=workspace, stdin=subprocess.DEVNULL, text=True
        ).strip()
        with viewing(CRENEL) as viewer:
            viewer.watch(PATIENCE, lambda: b"waiting" in viewer.output)
            times = [answer(viewer, run_id, origin) for _ in range(ANSWERS)]
        lines = client.status(run_id)["counts"]["lines"]
        subprocess.run([*CRENEL, "stop", run_id], check=True)
    median, p95 = statistics.median(times), statistics.quantiles(times, n=20)[-1]
    print(f"key to server, under {lines:,} lines: median {median:.0f} ms, p95 {p95:.0f} ms")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home, tempfile.TemporaryDirectory() as workspace:
        os.environ["CRENEL_HOME"] = home
        tails(sys.argv[1] if sys.argv[1:] else None)
        answers(workspace)
