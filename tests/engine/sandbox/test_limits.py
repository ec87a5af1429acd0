"""Limits on memory, CPU and processes, under Docker."""

import pytest

from support.backends import containers
from support.distant_engine import DistantEngine

HOG = "head -c 400m /dev/zero | tail"


@pytest.fixture
def backend(skeleton_image):
    return [f"--image={skeleton_image}", "--mount=/usr:/usr:ro"]


def test_a_run_killed_for_memory_says_so(sandboxed, recorded):
    result = sandboxed(HOG, "--memory=64m")
    assert result.returncode == 137
    assert "killed at the limit of 64 MiB" in result.stderr
    (event,) = (event for event in recorded("events") if event["event"] == "run.out_of_memory")
    assert event["data"]["limit_bytes"] == 64 << 20


def test_another_kill_is_not_blamed_on_memory(sandboxed):
    result = sandboxed("kill -9 $$", "--memory=64m")
    assert result.returncode == 137 and "memory" not in result.stderr


def test_processes_are_limited(sandboxed):
    result = sandboxed("for i in $(seq 40); do sleep 600 & done; echo all", "--pids=20")
    assert "fork" in result.stderr and "all" not in result.stdout


def test_limits_from_the_config_reach_the_container(sandboxed, crenel, crenel_home, engine):
    crenel_home.mkdir(0o700, exist_ok=True)
    with (crenel_home / "config.yaml").open("a") as config:
        config.write("memory: 1.5g\ncpus: 0.5\npids: 100\n")
    run = sandboxed("sleep 600", "-d").stdout.strip()
    given = engine.api.inspect_container(containers(engine, run)[0].id)["HostConfig"]
    crenel("stop", run)
    fields = ("Memory", "MemorySwap", "NanoCpus", "PidsLimit")
    assert [given[name] for name in fields] == [3 << 29, 3 << 29, 500_000_000, 100]


def test_a_limit_that_the_engine_drops_stops_the_run(sandboxed, engine, monkeypatch):
    with DistantEngine(engine) as careless:
        careless.answers.clear()
        careless.requests['"PidsLimit"'] = '"PidsLimix"'
        monkeypatch.setenv("DOCKER_HOST", careless.url)
        result = sandboxed("echo ran", "--pids=20")
    assert (result.returncode, result.stdout) == (125, "")
    assert "cannot enforce the limit on pids" in result.stderr


@pytest.mark.parametrize("flag", ["--memory=512", "--memory=1m", "--cpus=0", "--pids=2"])
def test_a_limit_that_makes_no_sense_is_refused(crenel, flag):
    result = crenel("run", flag, "--", "true")
    assert result.returncode == 125 and "is not a" in result.stderr
