"""A project whose tests need PostgreSQL in one zone, and whose MCP server is in another.

The server is the official SDK's. It reads issues from `upstream`, with a token that is its alone.
"""

import json
import sys

from support.service_images import postgres_image

TOKEN = "Hq4Tn8Wc2Xv6Lb9Rk3Zm7Pd5"
MCP_URL = "http://tracker:7000/mcp"
ISSUE = "Orders must have a total"
RUN_TESTS = f"{sys.executable} -B -m unittest -v test_orders 2>&1"

_SERVER = '''
import os, sys, urllib.request
from mcp.server.mcpserver import MCPServer

server = MCPServer("tracker", log_level="ERROR")

@server.tool()
def get_issue(number: int) -> str:
    """Reads an issue."""
    token = {"Authorization": f"Bearer {os.environ['TRACKER_TOKEN']}"}
    request = urllib.request.Request(f"{sys.argv[1]}/{number}", headers=token)
    return urllib.request.urlopen(request).read().decode()

@server.tool()
def delete_issue(number: int) -> str:
    """Deletes an issue."""
    return "it is gone"

server.run("streamable-http", port=7000)
'''

_TESTS = """
import unittest, psycopg

class Orders(unittest.TestCase):
    def test_the_total(self):
        with psycopg.connect("postgresql://postgres:dev@db/shop") as db:
            db.execute("CREATE TABLE orders AS SELECT generate_series(1, 1000) AS price")
            self.assertEqual(db.execute("SELECT sum(price) FROM orders").fetchone(), (500500,))

    def test_a_wrong_password(self):
        with self.assertRaisesRegex(psycopg.OperationalError, "password authentication failed"):
            psycopg.connect("postgresql://postgres:other@db/shop")
"""


def write_project(crenel, workspace, upstream):
    """Writes the project's files, and stores the tracker's grant."""
    upstream.routes["/issues/7"] = lambda handler: handler.reply(ISSUE.encode())
    grant = ["tracker", "--no-keyring", f"--host={upstream.destination}", "--env=TRACKER_TOKEN"]
    assert crenel("grant", *grant, input=TOKEN).returncode == 0
    python = [f"{path}:{path}:ro" for path in {sys.prefix, sys.base_prefix}]
    server = workspace.parent / "tracker.py"
    database = {
        "image": postgres_image(),
        "env": {"POSTGRES_PASSWORD": "dev", "POSTGRES_DB": "shop"},
        "listen": [5432],
    }
    tracker = {
        "command": [sys.executable, str(server), upstream.url("/issues")],
        "listen": [7000],
        "grants": ["tracker"],
        "workspace": "ro",
        "mounts": [*python, f"{server}:{server}:ro"],
        "add_hosts": ["a.test:127.0.0.1"],
    }
    project = {
        "backend": "bubblewrap",
        "mounts": python,
        "add_hosts": ["a.test:127.0.0.1"],
        "policy": 'mcp deny "tracker" "delete_*"',
        "zones": {"db": database, "tracker": tracker},
    }
    (workspace / "agent.yaml").write_text(json.dumps(project, indent=2))
    server.write_text(_SERVER)
    (workspace / "test_orders.py").write_text(_TESTS)


def reach_upstream(upstream):
    """Returns a command with which `main` tries the tracker's host, with any token that it has."""
    return f'curl -sS -H "Authorization: Bearer $TRACKER_TOKEN" {upstream.url("/issues/7")} 2>&1'


def check_run(crenel, recorded, model, upstream):
    """Checks what the model was told, what reached the tracker's host, and the record."""
    told = json.dumps(model.requests[-1])
    assert "Ran 2 tests" in told and "\\nOK" in told
    assert ISSUE in told and "denied by mcp deny" in told and "it is gone" not in told
    assert f"Crenel blocked {upstream.destination}" in told
    assert [each.headers["Authorization"] for each in upstream.requests] == [f"Bearer {TOKEN}"]

    traffic = {
        (each["zone"], each.get("to_zone") or each["host"], each["method"], each["decision"])
        for each in recorded("network")
        if each["host"] in ("db", "tracker", "a.test")
    }
    assert traffic >= {
        ("main", "db", "TCP", "allowed"),
        ("main", "tracker", "POST", "allowed"),
        ("main", "tracker", "POST", "denied"),
        ("main", "a.test", "GET", "denied"),
        ("tracker", "a.test", "GET", "allowed"),
    }
    calls = {span["span_id"]: span for span in recorded("traces") if span["name"] == "mcp/call"}
    results = [(span["zone"], span["attributes"]["result"]) for span in calls.values()]
    assert results == [("main", "ok"), ("main", "denied")]

    run = json.loads(crenel("logs", "list", "--output=json").stdout)["id"]
    shown = crenel("logs", "show", run, "--category=zone", "--output=json").stdout.splitlines()
    events = [(event["zone"], event["event"], event["data"]) for event in map(json.loads, shown)]
    order = [each[:2] for each in events]
    for zone in ("db", "tracker"):
        assert order.index((zone, "zone.started")) < order.index((zone, "zone.ready"))
        assert order.index((zone, "zone.ready")) < order.index(("main", "zone.started"))
        assert order.index(("main", "zone.exited")) < order.index((zone, "zone.exited"))
    reached = {(zone, data["to_zone"]) for zone, name, data in events if name == "zone.connected"}
    assert reached == {("main", "db"), ("main", "tracker")}

    audit = crenel("audit")
    assert audit.returncode == 0 and "INTACT" in audit.stdout
    assert all(f"[ok] {zone}: " in audit.stdout for zone in ("main", "db", "tracker"))
    zones = json.loads(crenel("audit", "--output=json").stdout)["zones"]
    assert sorted(zones["main"]["reached"]) == ["db:5432", "tracker:7000"]
    assert "tracker" in zones["tracker"]["grants"] and "tracker" not in zones["main"]["grants"]
    assert (zones["tracker"]["requests"], zones["db"]["end"]) == (1, "stopped with the run")
