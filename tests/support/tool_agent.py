"""A program: `URL`. The smallest agent, which runs each command that the model asks for.

A `wss` URL speaks OpenAI's Responses on one WebSocket, and any other Anthropic's Messages.
"""

import asyncio
import json
import subprocess
import sys
import urllib.request


def run(arguments):
    """Returns the exit status, or the output of a command that ends in `2>&1`."""
    if arguments["command"].endswith("2>&1"):
        return subprocess.getoutput(arguments["command"])
    return str(subprocess.run(arguments["command"], shell=True).returncode)


def over_http(url):
    messages = []
    while True:
        request = json.dumps({"model": "m", "messages": messages}).encode()
        reply = json.load(urllib.request.urlopen(url, request))["content"]
        if not (calls := [block for block in reply if block["type"] == "tool_use"]):
            return
        results = [
            {"type": "tool_result", "tool_use_id": call["id"], "content": run(call["input"])}
            for call in calls
        ]
        messages += [{"role": "assistant", "content": reply}, {"role": "user", "content": results}]


async def over_websocket(url):
    import aiohttp

    async with aiohttp.ClientSession() as session, session.ws_connect(url) as socket:
        results = []
        while True:
            await socket.send_json({"type": "response.create", "model": "m", "input": results})
            while (event := await socket.receive_json())["type"] != "response.completed":
                pass
            results = [
                {
                    "type": "function_call_output",
                    "call_id": call["call_id"],
                    "output": run(json.loads(call["arguments"])),
                }
                for call in event["response"]["output"]
                if call["type"] == "function_call"
            ]
            if not results:
                return


if __name__ == "__main__":
    url = sys.argv[1]
    asyncio.run(over_websocket(url)) if url.startswith("wss:") else over_http(url)
