"""Real agents against the scripted model: their cost beside ccusage's, and a budget's refusal."""

import json
import os
import subprocess
from dataclasses import replace

import pytest

from support.model_server import ModelServer, Usage
from support.real_agents import CONCLUSION, KEY, ON_REQUEST, REAL_AGENTS

pytestmark = ON_REQUEST

# The newest whose native program could be installed.
CCUSAGE = "ccusage@20.0.24"
WRITES = {
    "cache_creation": {"ephemeral_5m_input_tokens": 4_000, "ephemeral_1h_input_tokens": 5_000}
}
USAGE = Usage(input=61_234, output=1_789, cache_read=50_000, cache_write=9_000, extra=WRITES)
DEAR = Usage(input=100_000, output=100_000, cache_read=0, cache_write=0)


@pytest.fixture
def run_task(crenel, agents_folder, origin_authority, workspace):
    """Runs an agent's task with `usage` in each reply. Returns the result and the model."""

    def run(agent, usage, *flags, websocket=True):
        task = agent.script(workspace, "http://localhost:1/")

        def script(request):
            reply = task(request)
            return reply if agent.is_aside(request) else replace(reply, usage=usage)

        with ModelServer(origin_authority, script, websocket) as model:
            crenel("grant", agent.grant, "--no-keyring", f"--host={model.destination}", input=KEY)
            result = crenel("run", *flags, *agent.run_arguments(agents_folder, model))
        print(result.stdout, result.stderr)
        return result, [each for each in model.requests if not agent.is_aside(each)]

    return run


@pytest.mark.parametrize("model", ["claude-sonnet-4-5", "claude-opus-4-6"])
def test_the_cost_is_that_of_ccusage(run_task, crenel, crenel_home, agents_folder, model):
    if not (program := agents_folder / "ccusage/node_modules/.bin/ccusage").exists():
        place = f"--prefix={agents_folder}/ccusage"
        subprocess.run(["npm", "install", "--ignore-scripts", place, CCUSAGE], check=True)
    result, _ = run_task(REAL_AGENTS["claude"], USAGE, f"--env=ANTHROPIC_MODEL={model}")
    assert CONCLUSION in result.stdout
    (home,) = crenel_home.glob("projects/*/home")
    report = subprocess.check_output(
        [program, "claude", "daily", "--offline", "--json", "--mode=calculate"],
        env={"PATH": os.environ["PATH"], "HOME": str(home)},
    )
    theirs, ours = json.loads(report)["totals"], json.loads(crenel("cost", "--output=json").stdout)
    print(f"ccusage: {theirs}\ncrenel: {ours}")
    assert ours["input_tokens"] + ours["output_tokens"] == theirs["totalTokens"]
    assert ours["cost_usd"] == pytest.approx(theirs["totalCost"], abs=1e-6) and ours["cost_usd"]


@pytest.mark.parametrize(
    ("name", "websocket"),
    [("claude", False), ("codex", False), ("codex", True), ("gemini", False), ("opencode", False)],
)
def test_an_agent_stops_when_the_budget_refuses(run_task, recorded, name, websocket):
    result, turns = run_task(REAL_AGENTS[name], DEAR, "--budget=0.1", websocket=websocket)
    assert len(turns) == 1 and CONCLUSION not in result.stdout
    shown, _, summary = (result.stdout + result.stderr).rpartition(" exited ")
    assert "Crenel refused this model call" in shown and result.returncode
    assert "1 model call refused by --budget" in summary
    upgraded = any(each["status"] == 101 for each in recorded("network"))
    assert upgraded == websocket


def test_a_subagent_spends_from_the_same_budget(run_task):
    task = {"description": "Look", "prompt": "Read app.py", "subagent_type": "general-purpose"}

    def steps(path, _):
        return [("Agent", task), *[("Read", {"file_path": path})] * 9]

    agent = replace(REAL_AGENTS["claude"], steps=steps)
    flags = "--budget=4", "--env=ANTHROPIC_MODEL=claude-sonnet-4-5"
    result, turns = run_task(agent, DEAR, *flags)
    assert len(turns) == 3 and "3 model calls cost $5.40" in result.stderr
    assert any("Read app.py" in json.dumps(turn["messages"][0]) for turn in turns)
