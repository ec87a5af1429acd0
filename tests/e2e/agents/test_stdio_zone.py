"""Real agents use the official SDK's stdio server in a zone, as docs/reference/mcp.md says."""

import json

import pytest

from support.model_runs import final_spans, named
from support.model_server import ModelServer, Reply
from support.real_agents import KEY, ON_REQUEST, REAL_AGENTS, TASK
from support.zone_runs import declare, sdk_server

pytestmark = ON_REQUEST

URL = "http://tracker/mcp"
SERVERS = {"mcpServers": {"tracker": {"type": "http", "url": URL}}}
CODEX = f'mcp_servers.tracker={{url="{URL}",required=true,default_tools_approval_mode="approve"}}'
# Without it, Gemini CLI reads no settings of the project's.
TRUSTS_FOLDER = "--env=GEMINI_CLI_TRUST_WORKSPACE=true"
FILES = {
    ".mcp.json": SERVERS,
    ".gemini/settings.json": SERVERS,
    "opencode.json": {"mcp": {"tracker": {"type": "remote", "url": URL}}},
}
# Each agent's further arguments, and what its model puts before a tool's name.
AGENTS = {
    "claude": (["--allowedTools=mcp__tracker"], "mcp__tracker__"),
    "codex": (["-c", CODEX], "mcp__tracker__"),
    "gemini": ([], "mcp_tracker_"),
    "opencode": ([], "tracker_"),
    "copilot": (["--additional-mcp-config=@.mcp.json"], "tracker-"),
}


@pytest.mark.parametrize("name", AGENTS)
def test_calls_are_ruled_and_linked_and_a_death_is_told(
    name, crenel, workspace, origin_authority, agents_folder, recorded
):
    agent, (flags, prefix) = REAL_AGENTS[name], AGENTS[name]
    left = [("get_issue", {"number": 7}), ("delete_issue", {"number": 7}), ("crash", {})]
    left = [(prefix + tool, arguments) for tool, arguments in left]
    if name == "codex":
        left = [("exec", f"text(await tools.{tool}({json.dumps(it)}))") for tool, it in left]
    declare(workspace, tracker=sdk_server())
    (workspace / ".gemini").mkdir()
    for file, settings in FILES.items():
        (workspace / file).write_text(json.dumps(settings))

    def script(request):
        calls = [] if agent.is_aside(request) or not left else [left.pop(0)]
        return Reply(calls, text="" if calls else "Done.", model=None)

    with ModelServer(origin_authority, script) as model:
        crenel("grant", agent.grant, "--no-keyring", f"--host={model.destination}", input=KEY)
        rule = '--rule=mcp deny "tracker" "delete_*"'
        arguments = agent.run_arguments(agents_folder, model, TASK)
        result = crenel("run", "--trust", rule, TRUSTS_FOLDER, *arguments, *flags, input="")
    print(result.stdout, result.stderr, crenel("trace").stdout)
    assert result.returncode == 0
    told = json.dumps(model.requests)
    assert "issue 7 is open" in told and "denied by mcp deny" in told
    assert "the MCP server in the zone tracker exited 3" in told
    spans = final_spans(recorded("traces"))
    calls = named(spans, "mcp/call")
    assert [span["attributes"]["result"] for span in calls] == ["ok", "denied", "error"]
    tools = [span["span_id"] for span in named(spans, "tool/call")]
    assert [span["parent_span_id"] for span in calls] == tools
    assert crenel("audit").returncode == 0
