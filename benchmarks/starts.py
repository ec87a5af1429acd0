"""Short runs, from the start of the command line to its exit."""

import time
from functools import partial
from pathlib import Path

from . import peers, report, servers
from .timing import in_turns, output, race, timed

ROUNDS = 21
CURL = ("curl", "-qfsS", "--noproxy", "")
FILES_PER_FOLDER = 10
# The index of a workspace's folders does not trust one that has only just changed.
SETTLING = 2
# srt starts the command without waiting for its own relay to listen, so a request can fail.
PEER_ATTEMPTS = 10


def start(scene):
    """`run -- true` on bubblewrap"""
    commands = {"crenel": scene.run("true")} | peers.srt(scene, "true")
    _compare(commands, "srt", at_most=0.5, cpu_at_most=0.8)


def curl(scene):
    """`run -- curl` of one HTTPS page"""
    port = servers.sizes(scene)
    ours = scene.run(*CURL, f"https://a.test:{port}/1024", flags=scene.allowing(port))
    fetch = [*scene.trusting(scene.authority.path), *CURL, f"https://localhost:{port}/1024"]
    theirs = peers.srt(scene, *fetch, allowed=[f"localhost:{port}"])
    _compare({"crenel": ours} | theirs, "srt", at_most=0.8)


def docker(scene):
    """`run -- true` on Docker"""
    commands = {}
    if image := scene.image():
        commands["crenel"] = scene.run("true", flags=[f"--image={image}"])
        commands |= peers.command("docker", "run", "--rm", "--network=none", image, "true")
    _compare(commands, "docker", at_most=2)


def workspace(scene):
    """`run -- true` in a git repository, ten files to a folder"""
    commands = {}
    for files in (0, 1_000, 10_000, 100_000):
        output(["git", "init", "-q", top := Path(str(files))])
        for number in range(files // FILES_PER_FOLDER):
            (folder := top / f"{number // 100}/{number}").mkdir(parents=True)
            for name in range(FILES_PER_FOLDER):
                (folder / f"{name}.py").touch()
        commands[f"{files:,} files"] = ["env", "-C", top, *scene.run("true")]
    time.sleep(SETTLING)
    report.figures("ms", race(commands, ROUNDS // 2)["ms"])


def _compare(commands, peer, *, at_most, cpu_at_most=None):
    subjects = {
        name: partial(timed, command, PEER_ATTEMPTS if name == peer else 1)
        for name, command in commands.items()
    }
    taken = in_turns(subjects, ROUNDS)
    for unit, what, bound in (("ms", "", at_most), ("CPU ms", "CPU", cpu_at_most)):
        report.figures(unit, taken.get(unit, {}))
        report.ratio(taken.get(unit, {}), peer, what=what, **({"at_most": bound} if bound else {}))
