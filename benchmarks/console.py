"""A flood of output."""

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
