"""Of two runs of a real agent in one project, `crenel resume` continues the one that it names."""

import json

import pytest

from support.model_server import ModelServer, Reply
from support.real_agents import KEY, ON_REQUEST, REAL_AGENTS

pytestmark = ON_REQUEST

TASKS = {"first": "Think about apples.", "second": "Think about walnuts."}


@pytest.mark.parametrize("name", REAL_AGENTS)
def test_each_run_continues_its_own_session(
    name, crenel, bubblewrap, agents_folder, origin_authority, workspace
):
    agent = REAL_AGENTS[name]
    (workspace / "app.py").touch()

    def sent(*arguments):
        """Runs a command, and returns how often its last turn's request holds each task."""
        model.requests.clear()
        result = crenel(*arguments, timeout=300)
        print(result.stderr)
        assert result.returncode == 0
        turn = json.dumps([each for each in model.requests if not agent.is_aside(each)][-1])
        return {run: turn.count(task) for run, task in TASKS.items() if task in turn}, turn

    with ModelServer(origin_authority, lambda _: Reply(text="Done.", model=None)) as model:
        crenel("grant", agent.grant, "--no-keyring", f"--host={model.destination}", input=KEY)
        for run, task in TASKS.items():
            arguments = agent.run_arguments(agents_folder, model, task)
            sent("run", *bubblewrap, "--isolate", f"--name={run}", *arguments)
        for run in ("first", "second", "first"):
            tasks, turn = sent("resume", run)
            assert tasks == {run: 1} and "Continue where you left off." in turn
        arguments = agent.run_arguments(agents_folder, model, "Now think about plums.")
        tasks, turn = sent("resume", "second", *arguments[arguments.index("--") :])
        assert tasks == {"second": 1} and "plums" in turn
