"""Times commands and file work in a sandbox, with and without each kind of tracing.

Each job times itself inside the sandbox, so Crenel's start is left out. The variants take turns,
and the best of the rounds is shown.
"""

import os
import subprocess
import sys
import tarfile
import tempfile
from io import BytesIO
from pathlib import Path

ROUNDS = 3
FILES = 10_000

JOBS = {
    "1,000 commands": "for i in $(seq 1000); do /bin/true; done",
    "unpack 10,000 files": "mkdir out; tar -xf files.tar -C out",
    "compileall, 2,000 files": "python3 -m compileall -q out/0 out/1",
    "grep 10,000 files": "grep -r absent out",
}
VARIANTS = {
    "disable_exec": "tracing: {disable_exec: true}",
    "default": "",
    "file_calls: always": "tracing: {file_calls: always}",
    "fs deny": "policy: [fs deny .env]",
}
SCRIPT = "".join(
    f"began=$(date +%s%N); {job}; echo $((($(date +%s%N) - began) / 1000000))\n"
    for job in JOBS.values()
)


def pack(archive: Path) -> None:
    with tarfile.open(archive, "w") as tar:
        for number in range(FILES):
            source = b"".join(b"def f%d(x):\n    return x + 1\n" % line for line in range(20))
            member = tarfile.TarInfo(f"{number % 10}/{number // 10 % 20}/m{number}.py")
            member.size = len(source)
            tar.addfile(member, BytesIO(source))


def measure(folder: Path, config: str | None) -> list[int]:
    crenel = [sys.executable, "-I", "-m", "crenel.app", "run", "--backend=bubblewrap", "--"]
    (folder / "home/config.yaml").write_text(config or "")
    done = subprocess.run(
        [*(crenel if config is not None else ()), "sh", "-c", SCRIPT],
        cwd=folder / "work",
        env={"CRENEL_HOME": str(folder / "home"), "PATH": os.defpath, "HOME": str(Path.home())},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        check=True,
    )
    subprocess.run(["rm", "-rf", folder / "work/out"], check=True)
    return [int(word) for word in done.stdout.split()]


def main() -> None:
    variants: dict[str, str | None] = {"no sandbox": None, **VARIANTS}
    with tempfile.TemporaryDirectory(dir="/dev/shm") as scratch:
        folder = Path(scratch)
        (folder / "home").mkdir(0o700)
        (folder / "work").mkdir()
        pack(folder / "work/files.tar")
        rounds = [[measure(folder, config) for config in variants.values()] for _ in range(ROUNDS)]
    print(f"{'ms':<24}", *(f"{name:>19}" for name in variants))
    for index, job in enumerate(JOBS):
        best = (min(times[index] for times in column) for column in zip(*rounds, strict=True))
        print(f"{job:<24}", *(f"{each:>19}" for each in best))


if __name__ == "__main__":
    main()
