"""pip and git against a server that is 20 ms away, in a sandbox and with none."""

import os
import random
import sys
from functools import partial
from pathlib import Path

from support.backends import PYTHON_MOUNTS
from support.origins import Origin
from support.repositories import git, serve_git, serve_wheel

from . import report, servers
from .timing import in_turns, output, self_timed

ROUNDS = 5
ROUND_TRIP = 0.02
PACKAGES, MODULES = 50, 20
FILES = 2000
# Start-up has rows of its own.
PAUSE = "sleep 0.5\n"


def pip(scene):
    """`pip install` of 50 wheels of 20 modules each"""
    origin, names = _origin(scene), [f"sample{number}" for number in range(PACKAGES)]
    for name in names:
        serve_wheel(origin, name, {f"{name}_{n}.py": _module() for n in range(MODULES)})
    options = "--quiet --no-cache-dir --disable-pip-version-check --target out -i $0/simple"
    install = f"{sys.executable} -I -m pip --isolated install --cert $SSL_CERT_FILE {options}"
    _compare(scene, origin, f"PIP_CONFIG_FILE={os.devnull} {install} {' '.join(names)}")


def clone(scene):
    """`git clone` of 2,000 files"""
    git("init", "-q", seed := scene.folder / "seed")
    for number in range(FILES):
        (file := seed / f"{number // 20}/{number}.py").parent.mkdir(exist_ok=True)
        file.write_text(_module())
    git("add", ".", cwd=seed)
    git("commit", "-qm", "Add all", cwd=seed)
    git("clone", "-q", "--bare", "--no-local", seed, bare := scene.folder / "repo.git")
    serve_git(origin := _origin(scene), bare)
    _compare(scene, origin, "git clone -q $0/repo.git out")


def _origin(scene):
    return Origin(scene.authority, "a.test", "localhost")


def _compare(scene, origin, script):
    port = servers.distant(scene, origin.port, ROUND_TRIP)
    scene.stack.enter_context(origin)
    shell = ["sh", "-c", PAUSE + self_timed(script)]
    flags = [*scene.allowing(port), *PYTHON_MOUNTS]
    commands = {
        "crenel": scene.run(*shell, f"https://a.test:{port}", flags=flags),
        "no sandbox": [*scene.trusting(scene.authority.path), *shell, f"https://localhost:{port}"],
    }
    taken = in_turns({name: partial(_once, each) for name, each in commands.items()}, ROUNDS)["ms"]
    report.figures("ms", taken)
    report.ratio(taken, "no sandbox", at_most=1.15)


def _once(command):
    """Nothing is deleted between turns: a file system is slow to reuse what was just freed."""
    took = float(output(command))
    Path("out").rename(f"../out-{os.urandom(4).hex()}")
    return {"ms": took}


def _module():
    return "".join(f"def f{n}():\n    return '{random.randbytes(16).hex()}'\n" for n in range(80))
