"""Takes measurements in turns, so that a change in the machine's load falls on all alike."""

import os
import statistics
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

# What a run leaves to the background, such as removing its container, must not slow the next.
PAUSE = 0.15
# A child's peak memory starts from its parent's, so a small process is the parent. As a subreaper,
# it inherits the processes that outlive the command, and so can count their CPU time too.
_STOPWATCH = """
import contextlib, ctypes, os, resource, sys, time
PR_SET_CHILD_SUBREAPER = 36
ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
quiet = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
began = time.perf_counter()
child = os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ, file_actions=quiet)
_, status, usage = os.wait4(child, 0)
took = time.perf_counter() - began
with contextlib.suppress(ChildProcessError):
    while True:
        os.wait()
tree = resource.getrusage(resource.RUSAGE_CHILDREN)
print(took * 1000, (tree.ru_utime + tree.ru_stime) * 1000, usage.ru_maxrss / 1024)
sys.exit(os.waitstatus_to_exitcode(status))
"""


def in_turns(subjects, rounds, *, warm_up=True):
    """Each subject returns figures by name. The result has their medians, by name and subject."""
    taken = {}
    for turn in range(-warm_up, rounds):
        for subject, measure in subjects.items():
            for name, value in measure().items():
                taken.setdefault(name, {}).setdefault(subject, []).extend([value] * (turn >= 0))
    return {
        name: {subject: statistics.median(values) for subject, values in by_subject.items()}
        for name, by_subject in taken.items()
    }


def race(commands, rounds):
    """The medians of what `timed` gives for each command."""
    return in_turns({name: partial(timed, each) for name, each in commands.items()}, rounds)


def timed(command, attempts=1):
    """The `ms` from start to exit, the `CPU ms` of every process it led to, and its peak `MB`."""
    time.sleep(PAUSE)
    try:
        words = output([sys.executable, "-I", "-S", "-c", _STOPWATCH, *command]).split()
    except SystemExit:
        if attempts == 1:
            raise
        return timed(command, attempts - 1)
    return dict(zip(("ms", "CPU ms", "MB"), map(float, words), strict=True))


def self_timed(script):
    """A shell script that prints the milliseconds which `script` took, and nothing else."""
    clock = "$(date +%s%N)"
    return f"began={clock}; {{ {script}; }} >&2 || exit; echo $((({clock} - began) / 1000000))\n"


def output(command, input="", **options):
    done = subprocess.run(command, input=input, capture_output=True, text=True, **options)
    if done.returncode:
        raise SystemExit(f"{command} exited with {done.returncode}:\n{done.stderr}")
    return done.stdout


def peak_megabytes(pid):
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024


def cpu_seconds(pid):
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")
