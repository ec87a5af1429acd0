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
def configure(crenel_home):
    """Adds lines to the user's configuration."""

    def add(text):
        crenel_home.mkdir(0o700, exist_ok=True)
        with (crenel_home / "config.yaml").open("a") as config:
            config.write(f"{text}\n")

    return add


@pytest.fixture
def origin_authority(tmp_path, configure):
    """A throwaway CA that the user's configuration trusts for servers."""
    authority = OriginAuthority(tmp_path)
    configure(f"upstream_ca: {authority.path}")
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
    """The entries of one JSONL file of the only run, or of the only one with that name."""

    def read(name, run=None):
        (file,) = (
            file
            for file in crenel_home.glob(f"runs/run_*/{name}.jsonl")
            if not run or json.loads(file.with_name("metadata.json").read_bytes())["name"] == run
        )
        return [json.loads(line) for line in file.read_bytes().split(b"\n")[:-1]]

    return read


@pytest.fixture
def events(recorded):
    """The data of each event of the only run that has the given name."""
    return lambda name: [each["data"] for each in recorded("events") if each["event"] == name]


@pytest.fixture
def spans(recorded):
    """The spans of the only run, by id."""
    return lambda: {span["span_id"]: span for span in recorded("traces")}


def eventually(condition, seconds=60):
    """Returns the condition's first true value. A costly condition is tried less often."""
    deadline = (began := time.monotonic()) + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(min(max(time.monotonic() - began, 0.02), 0.5))
        began = time.monotonic()
    return value


@pytest.fixture
def in_process(capsys, monkeypatch, workspace):
    """Does what the `crenel` fixture does, without a new interpreter."""
    from crenel.app.cli import dispatch

    monkeypatch.chdir(workspace)

    def run(*arguments):
        code = dispatch(list(map(str, arguments)))
        return subprocess.CompletedProcess(arguments, code, *capsys.readouterr())

    return run
