"""Everyday work in a git repository on disk, in a sandbox with default settings and with none.

Each job also times itself. Its target is on that time, since a run's start has rows of its own.
"""

import base64
import json
import os
import shutil
import sys
from functools import partial
from pathlib import Path

from support.backends import PYTHON_MOUNTS
from support.fixtures import CRENEL
from support.origins import Origin
from support.repositories import git

from . import report, suites
from .timing import in_turns, output, self_timed, timed

ROUNDS = 5
COMMANDS, COMMITS = 1000, 40
# What the jobs make. It is moved away after each turn: a file system is slow to reuse freed space.
_MADE = ("build", "node_modules")


def short_commands(scene):
    """`/bin/true` 1,000 times from `sh`, and `cat` of 1,000 files from `bash`, all recorded"""
    for number in range(COMMANDS):
        Path(f"{number}.txt").touch()
    _begin_repository()
    loops = {
        "sh": "for file in *.txt; do /bin/true; done",
        "bash": "for file in *.txt; do cat $file; done",
    }
    for shell, loop in loops.items():
        print(f"  {shell}: {loop}")
        _compare(scene, loop, shell=shell, at_most=1.3)
        latest = max(scene.home.glob("runs/run_*"), key=os.path.getmtime).name
        events = output(
            [*CRENEL, "logs", "show", latest, "--category=exec", "--output=json"]
        ).splitlines()
        report.target("commands in the record", len(events), "", at_least=COMMANDS)


def build(scene):
    """libuv's static library, with CMake and `make -j2`"""
    _begin_repository(suites.fetched("libuv", suites.SUITES["libuv"].fetch))
    _compare(scene, "cmake -B build && make -C build -j2 uv_a")


def npm_ci(scene):
    """`npm ci` of ESLint, Express, Mocha and TypeScript, with an empty cache"""
    fetched = suites.fetched("npm-tools", suites.fetch_npm_tools)
    origin = scene.stack.enter_context(Origin(scene.authority, "a.test", "localhost"))
    lock = json.loads((fetched / "project/package-lock.json").read_text())
    for package in lock["packages"].values():
        if "integrity" in package:
            package["resolved"] = origin.url(_serve_tarball(origin, fetched, package["integrity"]))
    shutil.copy(fetched / "project/package.json", ".")
    Path("package-lock.json").write_text(json.dumps(lock))
    _begin_repository()
    options = "--no-audit --no-fund --no-update-notifier --replace-registry-host=always"
    unconfigured = "--userconfig=absent-user --globalconfig=absent-global"
    cache = '--cache="$(mktemp -dp "$HOME")"'
    script = f"npm ci {options} {unconfigured} {cache} --fetch-retries=0 --registry=$0"
    outside = ["env", f"HOME={scene.folder}", f"NODE_EXTRA_CA_CERTS={scene.authority.path}"]
    registries = origin.url(), f"https://localhost:{origin.port}/"
    _compare(scene, script, flags=scene.allowing(origin.port), outside=outside, zeroth=registries)


def test_suite(scene):
    """the tests of Click, with pytest"""
    _begin_repository(suites.fetched("click", suites.fetch_click))
    pytest = f"PYTHONPATH=.tools:src {sys.executable} -S -m pytest -q"
    _compare(scene, pytest, flags=["--backend=bubblewrap", *PYTHON_MOUNTS])


def commits(scene):
    """40 times an edit, `git add` and `git commit`, in libuv's sources"""
    _begin_repository(suites.fetched("libuv", suites.SUITES["libuv"].fetch))
    commit = 'echo "/* $$ */" >>$file && git add $file && git commit -qm "Edit $file" || exit'
    _compare(scene, f"for file in $(ls src/unix/*.c | head -{COMMITS}); do {commit}; done")
    made = int(git("rev-list", "--count", "HEAD")) - 1
    report.target("commits on the host", made, "", at_least=2 * (ROUNDS + 1) * COMMITS)


def _begin_repository(sources=None):
    if sources:
        shutil.copytree(sources, ".", dirs_exist_ok=True)
    git("init", "-q")
    git("config", "user.name", "Test")
    git("config", "user.email", "test@a.test")
    Path(".git/info/exclude").write_text("\n".join([*_MADE, "took", ".tools", "__pycache__"]))
    git("add", ".")
    git("commit", "-qm", "Add all")


def _serve_tarball(origin, fetched, integrity):
    """Serves a tarball from npm's cache, which names each by its digest. Returns the URL's path."""
    algorithm, _, digest = integrity.partition("-")
    name = base64.b64decode(digest).hex()
    file = fetched / "cache/_cacache/content-v2" / algorithm / name[:2] / name[2:4] / name[4:]
    origin.routes[path := f"/{name}.tgz"] = lambda handler: handler.reply(file.read_bytes())
    return path


def _compare(
    scene,
    script,
    *,
    shell="sh",
    flags=("--backend=bubblewrap",),
    outside=(),
    zeroth=("sh", "sh"),
    at_most=1.05,
):
    """`outside` goes before the command that has no sandbox. `zeroth` is `$0`, inside and not."""
    job = [shell, "-c", f"exec >took; {self_timed(script)}"]
    subjects = {
        "crenel": partial(_once, scene.run(*job, zeroth[0], flags=flags)),
        "no sandbox": partial(_once, [*outside, *job, zeroth[1]]),
    }
    taken = in_turns(subjects, ROUNDS)
    report.table(taken)
    report.ratio(taken["the job, ms"], "no sandbox", what=f"job in {shell}", at_most=at_most)
    report.ratio(taken["start to exit, ms"], "no sandbox", what="to exit")
    report.ratio(taken["CPU ms"], "no sandbox", what="CPU")


def _once(command):
    whole = timed(command)
    job = float(Path("took").read_text())
    for name in filter(os.path.exists, _MADE):
        os.rename(name, f"../{name}-{os.urandom(4).hex()}")
    return {"the job, ms": job, "start to exit, ms": whole["ms"], "CPU ms": whole["CPU ms"]}
