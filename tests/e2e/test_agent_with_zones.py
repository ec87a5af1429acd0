"""A scripted agent works with a database in one zone and an MCP server in another."""

import sys
from pathlib import Path

from support import tool_agent, zoned_project
from support.grants import files_holding
from support.model_server import ModelServer, Reply

MCP_CLIENT = """
import asyncio, sys
from mcp import Client

async def main():
    async with Client(sys.argv[1]) as session:
        for tool in ("get_issue", "delete_issue"):
            print((await session.call_tool(tool, {"number": 7})).content[0].text)

asyncio.run(main())
"""


def test_its_tests_pass_and_it_uses_a_token_that_it_cannot_reach(
    crenel, bubblewrap, workspace, crenel_home, site, origin_authority, recorded
):
    zoned_project.write_project(crenel, workspace, site)
    (workspace / "agent.py").write_text(Path(tool_agent.__file__).read_text())
    (workspace / "client.py").write_text(MCP_CLIENT)
    left = [
        zoned_project.RUN_TESTS,
        f"{sys.executable} client.py {zoned_project.MCP_URL} 2>&1",
        zoned_project.reach_upstream(site),
        "env 2>&1",
    ]

    def script(_):
        return Reply([("Bash", {"command": left.pop(0)})]) if left else Reply(text="Done.")

    with ModelServer(origin_authority, script) as model:
        agent = [sys.executable, "agent.py", f"{model.url}/v1/messages"]
        result = crenel("run", "--trust", *model.flags, "--", *agent)
    assert result.returncode == 0, result.stderr
    zoned_project.check_run(crenel, recorded, model, site)
    environment = model.requests[-1]["messages"][-1]["content"][0]["content"]
    assert "CRENEL_RUN" in environment
    assert "TRACKER_TOKEN" not in environment and "POSTGRES_PASSWORD" not in environment
    assert not files_holding(crenel_home / "runs", zoned_project.TOKEN)
