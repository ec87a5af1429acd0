"""Helpers for tests of checkpoints, which read what real runs have stored."""

import os
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from crenel.engine.util import paths
from crenel.engine.workspace.checkpoints.history import History
from support.backends import PYTHON_MOUNTS
from support.fixtures import eventually
from support.model_server import ModelServer

one_backend = pytest.mark.parametrize("backend", ["bubblewrap"], indirect=True)


def put(folder, *names):
    """Makes each file, with its name for its content."""
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"{name}\n")


def only_run():
    (folder,) = paths.runs_dir().glob("run_*")
    return folder.name.removeprefix("run_")


def changed(run_id=None):
    """The author of the last change to each file, by path."""
    history = History(run_id or only_run())
    loaded = (history.load(step.digest) for step in history.steps())
    return {it.path: it.by for each in loaded for it in each.files if not it.is_of_folder}


def steps(run_id=None):
    """For each numbered step, the labels of its tool calls and the files that the run changed."""
    history = History(run_id or only_run())
    return [
        (
            [call.label for call in step.tool_calls],
            [it.path for it in history.load(step.digest).files if it.by != "outside"],
        )
        for step in history.steps()
        if step.number
    ]


def monitor_of(run_id):
    """The id of the process that holds the run's private folder."""
    for link in Path("/proc").glob("[0-9]*/fd/*"):
        with suppress(OSError):
            if os.readlink(link) == str(paths.private_dir(run_id)):
                return int(link.parts[2])
    return None


@contextmanager
def scripted_agent(authority, turns, *, websocket=False):
    """Yields the model, and the arguments of `sandboxed` for an agent that runs these commands.

    A turn is one command, a list of them, or a function that returns either when it is asked for.
    """
    waiting = list(turns)

    def script(_):
        turn = waiting.pop(0) if waiting else []
        turn = turn() if callable(turn) else turn
        return [("Bash", {"command": each}) for each in ([turn] if isinstance(turn, str) else turn)]

    with ModelServer(authority, script) as model:
        url = f"wss://{model.destination}/v1/responses" if websocket else f"{model.url}/v1/messages"
        source = Path(__file__).with_name("tool_agent.py").read_text()
        yield model, [[sys.executable, "-c", source, url], *model.flags, *PYTHON_MOUNTS]


@pytest.fixture
def running(sandboxed, crenel, workspace, run_folder):
    """Starts a script detached, and returns its run's id once it has made the file `ready`."""
    started = []

    def start(script, *flags):
        (workspace / "ready").unlink(missing_ok=True)
        result = sandboxed(script, "-d", *flags)
        assert result.returncode == 0, result.stderr
        started.append(result.stdout.strip())
        eventually((run_folder() / "ready").exists)
        return started[-1]

    yield start
    for run_id in started:
        crenel("stop", run_id)
