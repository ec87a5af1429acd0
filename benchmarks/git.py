"""What guarding git adds to a run: the sweep of a large workspace, and each rename.

Run it with the checkout's Python: `.venv/bin/python benchmarks/git.py`.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from crenel.engine.project import Project
from crenel.engine.sandbox.git.protection import Protection

CRENEL = [sys.executable, "-I", "-m", "crenel.app", "run", "--backend=bubblewrap", "--"]
# Folders, with ten files in each.
SIZES = (0, 1_000, 10_000)
REPEATS = 7
RENAMES = 20_000
RENAMER = f"""
import os, time
open("a", "w").close()
began = time.perf_counter()
for _ in range({RENAMES} // 2):
    os.rename("a", "b")
    os.rename("b", "a")
print((time.perf_counter() - began) / {RENAMES} * 1e6)
"""


def fill(workspace, folders):
    subprocess.run(["git", "init", "-q", workspace], check=True)
    for number in range(folders):
        (folder := workspace / f"{number // 100}/{number}").mkdir(parents=True)
        for name in range(10):
            (folder / f"{name}.py").touch()
    time.sleep(2)  # The index does not trust a folder that has only just changed.


def phases(workspace):
    """Milliseconds before the sandbox can start, in the survey beside its start, and at the end."""
    times = [time.perf_counter()]
    protection = Protection(Project.at(workspace), "benchmark")
    times.append(time.perf_counter())
    protection.begin()
    times.append(time.perf_counter())
    protection.end(print)
    times.append(time.perf_counter())
    return [(times[at + 1] - times[at]) * 1000 for at in range(3)]


def rename_cost(workspace):
    command = [*CRENEL, "/usr/bin/python3", "-c", RENAMER]
    runs = (subprocess.run(command, cwd=workspace, capture_output=True) for _ in range(3))
    return min(float(run.stdout) for run in runs)


def main():
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["CRENEL_HOME"] = f"{scratch}/home"
        for folders in SIZES:
            fill(workspace := Path(scratch, str(folders)), folders)
            first = phases(workspace)[1]
            repeats = [phases(workspace) for _ in range(REPEATS)]
            before, survey, sweep = map(min, zip(*repeats, strict=True))
            print(
                f"{folders * 10:>7,} files: before {before:.1f} ms, survey {survey:.1f} ms "
                f"(first time {first:.0f} ms), sweep {sweep:.1f} ms"
            )
        (plain := Path(scratch, "plain")).mkdir()
        for name, workspace in (("plain folder", plain), ("repository", Path(scratch, "0"))):
            print(f"a rename in a {name}: {rename_cost(workspace):.0f} µs")


if __name__ == "__main__":
    main()
