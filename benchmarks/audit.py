"""Time and peak memory of the audit commands, beside `sha256sum` of the same files.

Run it with the checkout's Python: `.venv/bin/python benchmarks/audit.py`.
"""

import os
import subprocess
import sys
import tempfile
import time
from multiprocessing import get_context
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

CRENEL = [sys.executable, "-I", "-m", "crenel.app"]
# Console lines and requests. The first two show whether memory grows with the run.
SIZES = ((100_000, 10_000), (1_000_000, 100_000), (2_000_000, 0))
# The recorder is fed in this many turns, with a checkpoint after each.
TURNS = 200
REPEATS = 3


def write_run(run_id, lines, requests):
    from support import records

    recorder = records.start_run(id=run_id)
    text = b"compiling module %07d of the project, with the usual flags and nothing to report\n"
    response = records.message(b'{"ok": true}' * 10, {"Content-Type": "application/json"})
    for turn in range(TURNS):
        numbers = range(turn * lines // TURNS, (turn + 1) * lines // TURNS)
        recorder.console("stdout", b"".join(text % number for number in numbers))
        for number in range(requests // TURNS):
            recorder.exchange(records.exchange(path=f"/{turn}/{number}", response=response))
        recorder.checkpoint()
    recorder.close(0, "command")


def measure(command):
    """Seconds of wall clock, seconds of CPU, and peak megabytes."""
    start = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise SystemExit(f"{command} exited with {process.returncode}")
    megabytes = usage.ru_maxrss / (1 << 20 if sys.platform == "darwin" else 1 << 10)
    return time.perf_counter() - start, usage.ru_utime + usage.ru_stime, megabytes


def compare(home, lines, requests):
    run_id = os.urandom(16).hex()
    # A child's peak memory starts from its parent's, so the run is written elsewhere.
    writer = get_context("spawn").Process(target=write_run, args=(run_id, lines, requests))
    writer.start()
    writer.join()
    files = list((home / "runs" / f"run_{run_id}").iterdir())
    audit, bundle = [*CRENEL, "audit"], home / "bundle.json"
    commands = {
        "sha256sum": ["sha256sum", *files],
        "audit": [*audit, run_id],
        "audit --list": [*audit, run_id, "--list"],
        "audit --list -n 50": [*audit, run_id, "--list", "-n", "50"],
        "audit --list --text": [*audit, run_id, "--list", "--text", "absent"],
        "audit --export": [*audit, run_id, "--export", bundle],
        "audit verify": [*audit, "verify", bundle],
    }
    size = sum(file.stat().st_size for file in files) / 1e6
    print(f"\n{lines:,} lines and {requests:,} requests, {size:.0f} MB; best of {REPEATS}")
    print(f"{'':<20}{'wall s':>8}{'CPU s':>8}{'CPU ratio':>11}{'peak MB':>9}")
    rounds = [[measure(command) for command in commands.values()] for _ in range(REPEATS)]
    best = [[*map(min, zip(*taken, strict=True))] for taken in zip(*rounds, strict=True)]
    for name, (wall, cpu, megabytes) in zip(commands, best, strict=True):
        print(f"{name:<20}{wall:>8.2f}{cpu:>8.2f}{cpu / best[0][1]:>11.2f}{megabytes:>9.0f}")


def main():
    for lines, requests in SIZES:
        with tempfile.TemporaryDirectory() as home:
            os.environ["CRENEL_HOME"] = home
            compare(Path(home), lines, requests)


if __name__ == "__main__":
    main()
