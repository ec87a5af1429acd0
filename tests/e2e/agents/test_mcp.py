"""Real agents use an MCP server of the official SDK, one of whose tools is denied."""

import json

import pytest

from support.mcp_server import Tracker
from support.model_runs import final_spans, named
from support.model_server import ModelServer, Reply
from support.real_agents import KEY, ON_REQUEST, REAL_AGENTS, TASK

pytestmark = ON_REQUEST


def claude(url, kind):
    servers = {"mcpServers": {"tracker": {"type": kind, "url": url}}}
    return [f"--mcp-config={json.dumps(servers)}", "--allowedTools=mcp__tracker"]


def codex(url):
    server = f'{{url="{url}",required=true,default_tools_approval_mode="approve"}}'
    return ["-c", f"mcp_servers.tracker={server}"]


def by_name(tool):
    return f"mcp__tracker__{tool}", {"number": 7}


def in_script(tool):
    return "exec", f"text(await tools.mcp__tracker__{tool}({{number: 7}}))"


CASES = {
    "claude": ("claude", "/mcp", lambda url: claude(url, "http"), by_name),
    "claude, HTTP+SSE": ("claude", "/sse", lambda url: claude(url, "sse"), by_name),
    "codex": ("codex", "/mcp", codex, in_script),
}


@pytest.mark.parametrize("case", CASES)
def test_the_model_reads_the_refusal_and_each_call_is_linked(
    case, crenel, origin_authority, agents_folder, recorded
):
    name, path, flags_for, call = CASES[case]
    agent, left = REAL_AGENTS[name], [call("get_issue"), call("delete_issue")]

    def script(request):
        calls = [] if agent.is_aside(request) or not left else [left.pop(0)]
        return Reply(calls, text="" if calls else "Done.", model=None)

    with Tracker(origin_authority) as tracker, ModelServer(origin_authority, script) as model:
        crenel("grant", agent.grant, "--no-keyring", f"--host={model.destination}", input=KEY)
        rule = f'mcp deny "{tracker.destination}" "delete_*"'
        rules = ["--add-host=a.test:127.0.0.1", f"--allow={tracker.destination}", f"--rule={rule}"]
        arguments = agent.run_arguments(agents_folder, model, TASK)
        result = crenel("run", *rules, *arguments, *flags_for(tracker.url(path)), input="")
    print(result.stdout, result.stderr, crenel("trace").stdout)
    assert result.returncode == 0
    assert tracker.calls == [("get_issue", 7)]
    told = json.dumps(model.requests)
    assert "issue 7 is open" in told and "denied by mcp deny" in told
    spans = final_spans(recorded("traces"))
    calls = [
        (span["attributes"]["result"], span["parent_span_id"]) for span in named(spans, "mcp/call")
    ]
    read, delete = (span["span_id"] for span in named(spans, "tool/call"))
    assert calls == [("ok", read), ("denied", delete)]
    assert "1 MCP tool call refused" in result.stderr
    assert crenel("audit").returncode == 0
