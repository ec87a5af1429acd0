"""A flood of output, through a pipe and at a terminal."""

import os
import subprocess
import termios
import time
from contextlib import suppress
from pathlib import Path

from crenel.engine.record import runs

from . import peers, report
from .records import lines
from .timing import race

ROUNDS = 5
LINES = 1_000_000


def flood(scene):
    """a million lines of 84 bytes, recorded and signed, start to exit"""
    (file := Path("lines").absolute()).write_bytes(lines(range(LINES)))
    commands = {"crenel": scene.run("cat", file)}
    if image := scene.image():
        commands["crenel on Docker"] = scene.run("cat", file, flags=[f"--image={image}"])
        options = ["--rm", "--network=none", "--log-driver=json-file", f"-v={file}:{file}"]
        commands |= peers.command("docker", "run", *options, image, "cat", file)
    taken = race(commands, ROUNDS)["ms"]
    report.figures("ms", taken)
    for subject in ("crenel", "crenel on Docker"):
        report.ratio(taken, "docker", of=subject, at_most=1)
    kept = [(run.folder / "logs.jsonl").read_bytes().count(b"\n") for run in runs.all_runs()]
    report.target("lines lost", LINES - min(kept), "", at_most=0)


def screens(scene):
    """200,000 lines at a terminal: as they are, and while a program holds the screen"""
    (file := Path("lines").absolute()).write_bytes(lines(range(LINES // 5)))
    scripts = {
        "one line": "echo",
        "one line that redraws": r"printf '\033[H\n'",
        "plain": f"cat {file}",
        "plain, after a redraw": rf"printf '\033[H'; cat {file}",
        "all through the emulator": rf"printf '\033[?2004h'; cat {file}",
    }
    rows = {}
    for name, script in scripts.items():
        row = rows[name] = {}
        for label, setting in (("raw", "false"), ("screen", "true")):
            scene.configure(f"logs: {{screen: {setting}}}")
            command = scene.run("sh", "-c", f"{script}; echo THE END")
            times = [_at_a_terminal(command) for _ in range(ROUNDS)]
            row[f"{label}: shown, ms"], row[f"{label}: exit, ms"] = map(
                min, zip(*times, strict=True)
            )
    report.table(rows)


def _at_a_terminal(command):
    """Returns the milliseconds until the last line is shown, and until the command has exited."""
    ours, theirs = os.openpty()
    termios.tcsetwinsize(ours, (48, 160))
    began, shown, tail = time.monotonic(), 0, b""
    with subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs), suppress(OSError):
        os.close(theirs)
        while data := os.read(ours, 1 << 16):
            if not shown and b"THE END" in (tail := tail[-8:] + data):
                shown = time.monotonic()
    os.close(ours)
    return (shown - began) * 1000, (time.monotonic() - began) * 1000
