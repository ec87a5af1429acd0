"""Isolated starts through the command line, beside `git worktree add` of the same repository."""

import os
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path

from crenel.engine.workspace.isolated.copies import all_copies
from crenel.engine.workspace.isolated.spares import spares_of
from support.fixtures import eventually

from . import report
from .checkpoints import make_tree
from .timing import PAUSE, in_turns, output

ROUNDS, AT_ONCE = 5, 5
SOURCES, DEPENDENCIES = 15_000, 50_000
# Half of these files are under 1.8 kB, and the mean is 6 kB.
DEPENDENCY_SIZES = 7.5, 1.55

# It notes when it began, and leaves work, so that its copy is kept and no later run can have it.
_COMMAND = "date +%s%N && test -s node_modules/49/4999/9.txt && echo work >> 0/0/1.txt"


def isolated(scene):
    """ms until the command of an isolated run begins, with 15,000 sources, 50,000 dependencies"""
    _make_repository()
    names = count()

    def start():
        began = time.time_ns()
        flags = ["--backend=bubblewrap", "--isolate"]
        return (int(output(scene.run("sh", "-c", _COMMAND, flags=flags))) - began) / 1e6

    def after_editing(path):
        _settle()
        with open(path, "a") as file:
            print("edit", file=file)
        return start()

    def worktree():
        _settle()
        began = time.perf_counter()
        output(["git", "worktree", "add", "--quiet", scene.folder / f"worktree-{next(names)}"])
        return {"ms": (time.perf_counter() - began) * 1000}

    first = after_editing("0/0/0.txt")
    subjects = {"crenel": lambda: {"ms": after_editing("0/0/0.txt")}, "git worktree add": worktree}
    later = in_turns(subjects, ROUNDS)["ms"]
    report.figures("ms", later)
    report.ratio(later, "git worktree add", at_most=0.5)
    taken = {"the first run": first}
    taken["after a dependency's edit"] = after_editing("node_modules/0/0/0.txt")
    _settle()
    before = _disk_use(scene.home)
    with ThreadPoolExecutor(AT_ONCE) as pool:
        starts = [pool.submit(start) for _ in range(AT_ONCE)]
    taken[f"the last of {AT_ONCE} at once"] = max(each.result() for each in starts)
    report.figures("ms", taken)
    _settle()
    sizes = {"disk for each of those": (_disk_use(scene.home) - before) / AT_ONCE}
    sizes["the sources"] = _disk_use(*Path().glob("[0-9]*"))
    report.figures("MB", sizes | {"the dependencies": _disk_use("node_modules")})


def _make_repository():
    make_tree(Path(), SOURCES)
    make_tree(Path("node_modules"), DEPENDENCIES, DEPENDENCY_SIZES)
    Path(".gitignore").write_text("node_modules\n")
    git = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.test", "-c", "gc.auto=0"]
    for words in ("init --quiet", "add .", "commit --quiet --message=Start", "repack -adq"):
        output([*git, *words.split()])


def _settle():
    """Waits until the spare copy that the last run began is ready, and the disk is idle."""
    if all_copies():
        eventually(lambda: any(spare.info().is_clean for spare in spares_of(Path.cwd())), 300)
    time.sleep(PAUSE)
    os.sync()


def _disk_use(*folders):
    """The MB on the disk. A file with several names counts once."""
    listed = subprocess.run(["du", "-skc", *folders], capture_output=True, text=True).stdout
    return int(listed.split()[-2]) * 1024 / 1e6
