"""The benchmarks still run. No timing is asserted."""

import os
import subprocess
import sys
from pathlib import Path


def bench(*rows):
    command = [sys.executable, "-m", "benchmarks", *rows]
    options = {"cwd": Path(__file__).parents[1], "capture_output": True, "text": True}
    return subprocess.run(command, env=os.environ | {"DOCKER_HOST": "unix:///absent"}, **options)


def test_a_row_prints_its_figures():
    done = bench("models")
    assert done.returncode == 0, done.stderr
    assert "a streamed event" in done.stdout


def test_a_row_that_cannot_be_measured_says_what_it_needs():
    output = bench("docker", "relay").stdout
    assert "A Docker engine is missing" in output
    *_, docker, relay, _, counts = (" ".join(line.split()) for line in output.splitlines())
    assert docker == "docker crenel / docker not measured"
    assert relay == "relay relayed / direct download not measured"
    assert counts == "targets: 2 not measured"


def test_an_unknown_row_is_refused_with_the_choices():
    done = bench("strat")
    assert done.returncode == 2
    assert "Choose from: start" in done.stderr
