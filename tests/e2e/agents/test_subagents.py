"""Real agents hand a task to a subagent, and the conversation says which call started it."""

import json

import pytest

from support.model_server import ModelServer, Reply
from support.real_agents import KEY, ON_REQUEST, REAL_AGENTS, TASK

pytestmark = ON_REQUEST

JOB = "Find the file that defines the answer."
INPUT = {"description": "find", "prompt": JOB}
DELEGATIONS = {
    "claude": ("Agent", INPUT | {"subagent_type": "general-purpose"}),
    "opencode": ("task", INPUT | {"subagent_type": "general"}),
    "copilot": ("task", INPUT | {"name": "finder", "agent_type": "explore"}),
}


@pytest.mark.parametrize("name", DELEGATIONS)
def test_a_subagent_has_a_thread_of_its_own(
    name, crenel, bubblewrap, agents_folder, origin_authority, recorded
):
    agent, calls = REAL_AGENTS[name], [DELEGATIONS[name]]

    def script(request):
        if agent.is_aside(request):
            return Reply(text="A title")
        if TASK not in json.dumps(request):
            return Reply(text="It is in app.py.")
        return Reply([calls.pop()], text="") if calls else Reply(text="Found it.")

    with ModelServer(origin_authority, script) as model:
        crenel("grant", agent.grant, "--no-keyring", f"--host={model.destination}", input=KEY)
        result = crenel("run", *bubblewrap, *agent.run_arguments(agents_folder, model), timeout=300)
    print(result.stderr, crenel("transcript").stdout)
    assert result.returncode == 0

    def parts(purpose, kind):
        lines = (m for m in recorded("conversation") if m["purpose"] == purpose)
        said = (m for m in lines if m["role"] != "system")
        return [(m, part) for m in said for part in m["parts"] if part["type"] == kind]

    ((_, call),) = parts("main", "tool_call")
    assert [part["text"] for m, part in parts("main", "text") if m["role"] == "user"] in (
        [TASK],
        [json.dumps(TASK)],  # opencode quotes it.
    )
    assert [(m["started_by"], part["text"]) for m, part in parts("subagent", "text")] == [
        (call["span_id"], JOB),
        (call["span_id"], "It is in app.py."),
    ]
