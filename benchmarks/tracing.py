"""What each kind of tracing adds to commands and file work. Each job times itself."""

import json
import shutil
import sys
import tarfile
from contextlib import chdir
from functools import partial
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory

from support import signal_storm
from support.backends import PYTHON_MOUNTS, make_skeleton

from . import report
from .timing import in_turns, output, self_timed

ROUNDS = 3
FILES = 10_000
CALLS = 100_000

_RENAME = "import os; [os.rename(*pair) for pair in ['ab', 'ba'] * 5000]"
JOBS = {
    "1,000 commands": "for i in $(seq 1000); do /bin/true; done",
    "unpack 10,000 files": "mkdir out; tar -xf files.tar -C out",
    "compileall, 2,000 files": f"{sys.executable} -m compileall -q out/0 out/1",
    "grep 10,000 files": "! grep -r absent out",
    "10,000 renames": f'touch a; {sys.executable} -c "{_RENAME}"',
}
VARIANTS = {
    "disable_exec": "tracing: {disable_exec: true}",
    "default": "",
    "file_calls: always": "tracing: {file_calls: always}",
    "fs deny": "policy: [fs deny .env]",
}


def tracing(scene):
    """ms inside the sandbox, in a git repository on tmpfs"""
    with TemporaryDirectory(dir="/dev/shm") as workspace, chdir(workspace):
        output(["git", "init", "-q"])
        _pack("files.tar")
        shell = ["sh", "-c", "".join(map(self_timed, JOBS.values()))]
        inside = scene.run(*shell, flags=["--backend=bubblewrap", *PYTHON_MOUNTS])
        subjects = {"no sandbox": partial(_measure, scene, shell, "")}
        subjects |= {name: partial(_measure, scene, inside, it) for name, it in VARIANTS.items()}
        report.table(in_turns(subjects, ROUNDS, warm_up=False))


def signals(scene):
    """calls that fail under a storm of signals, of 100,000 of each kind that init intercepts"""
    backends = {"bubblewrap": ["--backend=bubblewrap"]}
    if engine := scene.engine():
        image = make_skeleton(engine)
        backends["docker"] = ["--backend=docker", f"--image={image}", "--mount=/usr:/usr:ro"]
    storm = [sys.executable, "-c", Path(signal_storm.__file__).read_text(), str(CALLS)]
    for name, flags in backends.items():
        command = scene.run(*storm, flags=[*flags, *PYTHON_MOUNTS, "--rule=fs deny .env"])
        failures = json.loads(output(command))
        handled = failures.pop("signals")
        print(f"  {name}: {sum(failures.values())} failed, {handled:,} signals handled", failures)


def _pack(archive):
    source = b"".join(b"def f%d(x):\n    return x + 1\n" % line for line in range(20))
    with tarfile.open(archive, "w") as tar:
        for number in range(FILES):
            member = tarfile.TarInfo(f"{number % 10}/{number // 10 % 20}/m{number}.py")
            member.size = len(source)
            tar.addfile(member, BytesIO(source))


def _measure(scene, command, config):
    scene.configure(config)
    times = map(int, output(command).split())
    shutil.rmtree("out")
    return dict(zip(JOBS, times, strict=True))
