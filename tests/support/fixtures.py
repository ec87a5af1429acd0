"""Fixtures that the whole suite shares."""

import json
import subprocess
import sys
import time

import pytest

from support.origins import Origin, OriginAuthority

CRENEL = [sys.executable, "-I", "-m", "crenel.app"]


@pytest.fixture
def workspace(tmp_path):
    folder = tmp_path / "workspace"
    folder.mkdir()
    return folder


@pytest.fixture
def crenel(workspace):
    """Runs the real command line in the workspace, with no terminal."""

    def run(*arguments, **options):
        defaults = {"cwd": workspace, "text": True, "timeout": 120}
        if "input" not in options:
            defaults["stdin"] = subprocess.DEVNULL
        command = [*CRENEL, *map(str, arguments)]
        return subprocess.run(command, capture_output=True, **defaults | options)

    return run


@pytest.fixture
def origin_authority(tmp_path, crenel_home):
    """A throwaway CA that the user's configuration trusts for servers."""
    authority = OriginAuthority(tmp_path)
    crenel_home.mkdir(0o700, exist_ok=True)
    with (crenel_home / "config.yaml").open("a") as config:
        config.write(f"upstream_ca: {authority.path}\n")
    return authority


@pytest.fixture
def site(origin_authority):
    """An HTTPS server, with the flags that name it (`known`) and also allow it (`allowed`)."""
    with Origin(origin_authority, "a.test") as origin:
        origin.known = ["--add-host=a.test:127.0.0.1"]
        origin.allowed = [*origin.known, f"--allow={origin.destination}"]
        yield origin


@pytest.fixture
def recorded(crenel_home):
    """The entries of one JSONL file of the only run."""

    def read(name):
        (file,) = crenel_home.glob(f"runs/run_*/{name}.jsonl")
        return [json.loads(line) for line in file.read_bytes().split(b"\n")[:-1]]

    return read


def eventually(condition, seconds=60):
    """The condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.05)
    return value
