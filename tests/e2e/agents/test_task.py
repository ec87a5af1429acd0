"""Each real agent does one task of several steps, and the record says what it did and cost."""

import json

import pytest

from support.checkpoints import only_run, steps
from support.model_runs import final_spans, lineage, named
from support.model_server import ModelServer
from support.real_agents import CONCLUSION, KEY, ON_REQUEST, REAL_AGENTS, TASK

pytestmark = ON_REQUEST


@pytest.mark.parametrize("name", REAL_AGENTS)
def test_the_record_follows_a_task(
    name,
    crenel,
    bubblewrap,
    agents_folder,
    origin_authority,
    site,
    workspace,
    recorded,
    crenel_home,
):
    agent = REAL_AGENTS[name]
    with ModelServer(origin_authority, agent.script(workspace, site.url("/report"))) as model:
        crenel("grant", agent.grant, "--no-keyring", f"--host={model.destination}", input=KEY)
        arguments = [*bubblewrap, *site.allowed, *agent.run_arguments(agents_folder, model)]
        result = crenel("run", *arguments, input=agent.answers, timeout=300)
    print(result.stdout, result.stderr, crenel("transcript").stdout)
    assert result.returncode == 0
    assert "return 42" in (workspace / "app.py").read_text() and len(site.requests) == 1
    assert any(KEY in value for value in model.headers[-1].values())
    assert not any(KEY.encode() in file.read_bytes() for file in crenel_home.glob("runs/*/*"))
    assert crenel("audit", only_run()).returncode == 0

    spans = final_spans(recorded("traces"))
    (request,) = (s for s in named(spans, "network/request") if "/report" in s["attributes"]["url"])
    above = lineage(spans, request)[1:]
    (edit,) = (labels for labels, files in steps() if "app.py" in files)
    assert above[0]["attributes"]["argv"][0] == "curl"
    if name != "aider":
        assert named(spans, "tool/call")[-1] in above
        assert len(edit) == 1

    def times_said(role, text):
        lines = (m for m in recorded("conversation") if (m["role"], m["purpose"]) == (role, "main"))
        parts = (part for message in lines for part in message["parts"] if part["type"] == "text")
        return sum(text in part["text"] for part in parts)

    assert (times_said("user", TASK), times_said("assistant", CONCLUSION)) == (1, 1)
    cost = json.loads(crenel("cost", only_run(), "--output=json").stdout.splitlines()[0])
    assert cost["cost_usd"] > 0
