"""The proxy's CPU time for a JSON POST, and for an MCP tool call with and without a rule."""

import http.client
import time
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import orjson

from support.proxying import Network

from . import report

ROUNDS, REQUESTS = 5, 40
PARAMS = {"name": "get_issue", "arguments": {"text": "word " * 200}}
RESULT = orjson.dumps({"jsonrpc": "2.0", "id": 1, "result": {"content": [{"text": "open"}]}})


def seconds_each(net: Network, method: str, *rules: str) -> float:
    """Returns the best round's time, on the proxy's own thread."""
    origin = net.origin(tls=False)
    origin.routes["/"] = lambda handler: handler.reply(RESULT)
    served = net.proxy(origin, *(rule.format(origin.destination) for rule in rules))
    body = orjson.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": PARAMS})
    client, rounds = http.client.HTTPConnection(origin.destination), []
    with served.connect("a.test", origin.port) as client.sock:
        for _ in range(ROUNDS):
            start = served.call(time.thread_time)
            for _ in range(REQUESTS):
                client.request("POST", "/", body, {"Content-Type": "application/json"})
                client.getresponse().read()
            rounds.append((served.call(time.thread_time) - start) / REQUESTS)
    return min(rounds)


def mcp(_: object) -> None:
    """the proxy's CPU time for a POST of 1 KB"""
    with TemporaryDirectory() as folder, ExitStack() as stack:
        net = Network(Path(folder), stack)
        taken = {
            "other JSON": seconds_each(net, "other"),
            "a tool call": seconds_each(net, "tools/call"),
            "under an mcp rule": seconds_each(net, "tools/call", 'mcp deny "{}" "delete_*"'),
        }
    report.figures("µs", {name: seconds * 1e6 for name, seconds in taken.items()})
