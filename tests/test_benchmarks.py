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
    output = bench("docker").stdout
    assert "A Docker engine is missing" in output
    assert "1 not measured" in output


def test_an_unknown_row_is_refused_with_the_choices():
    done = bench("strat")
    assert done.returncode == 2
    assert "Choose from: start" in done.stderr
