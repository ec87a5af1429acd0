"""Claude Code works with a database in one zone and an MCP server in another."""

import json

from support import zoned_project
from support.model_server import ModelServer, Reply
from support.real_agents import KEY, ON_REQUEST, REAL_AGENTS

pytestmark = ON_REQUEST


def test_its_tests_pass_and_it_uses_a_token_that_it_cannot_reach(
    crenel, workspace, site, origin_authority, agents_folder, recorded
):
    zoned_project.write_project(crenel, workspace, site)
    agent = REAL_AGENTS["claude"]
    left = [
        ("Bash", {"command": zoned_project.RUN_TESTS}),
        ("mcp__tracker__get_issue", {"number": 7}),
        ("mcp__tracker__delete_issue", {"number": 7}),
        ("Bash", {"command": zoned_project.reach_upstream(site)}),
    ]

    def script(request):
        calls = [] if agent.is_aside(request) or not left else [left.pop(0)]
        return Reply(calls, text="" if calls else "Done.", model=None)

    servers = {"mcpServers": {"tracker": {"type": "http", "url": zoned_project.MCP_URL}}}
    flags = [f"--mcp-config={json.dumps(servers)}", "--allowedTools=mcp__tracker"]
    with ModelServer(origin_authority, script) as model:
        crenel("grant", agent.grant, "--no-keyring", f"--host={model.destination}", input=KEY)
        arguments = agent.run_arguments(agents_folder, model)
        result = crenel("run", "--trust", *arguments, *flags, input="")
    assert result.returncode == 0, result.stderr
    zoned_project.check_run(crenel, recorded, model, site)
