"""A script that serves an issue tracker on stdin and stdout, with the official MCP SDK.

`TRACKER_URL` and `TRACKER_TOKEN` say where its tool `ask_upstream` goes.
"""

import os
import sys
import urllib.request

from mcp.server.mcpserver import Context, MCPServer

server = MCPServer("tracker", log_level="ERROR")


@server.tool()
async def get_issue(number: int, context: Context, note: str = "") -> str:
    """Reads an issue."""
    print(f"reading issue {number}", file=sys.stderr)
    await context.report_progress(1, 2)
    return f"issue {number} is open{note}"


@server.tool()
def delete_issue(number: int) -> str:
    """Deletes an issue."""
    print(f"deleting issue {number}", file=sys.stderr)
    return f"issue {number} is gone"


@server.tool()
def ask_upstream() -> str:
    """Calls the tracker's own API with the token."""
    headers = {"Authorization": f"Bearer {os.environ['TRACKER_TOKEN']}"}
    request = urllib.request.Request(os.environ["TRACKER_URL"], headers=headers)
    with urllib.request.urlopen(request) as response:
        return f"upstream said {response.status}"


@server.tool()
def crash() -> str:
    """Ends the server at once."""
    print("out of cheese", file=sys.stderr, flush=True)
    os._exit(3)


server.run()
