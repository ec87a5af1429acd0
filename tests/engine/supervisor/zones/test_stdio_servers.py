"""A zone's stdio MCP server is reached at http://ZONE/mcp, and ruled as any other."""

import json
import sys

import pytest

from crenel.engine.control import client
from support.backends import PYTHON_MOUNTS
from support.distant_engine import DistantEngine
from support.fake_secrets import KEY
from support.fixtures import eventually
from support.grants import SECRET, files_holding, grant, no_keyring  # noqa: F401
from support.service_images import derived_image
from support.zone_runs import declare, sdk_server

CLIENT = """
import asyncio, os, sys
from mcp import Client

async def main():
    for mode in ("legacy", "auto"):
        async with Client("http://tracker/mcp", mode=mode) as session:
            async def call(tool, **arguments):
                try:
                    result = await session.call_tool(tool, arguments, progress_callback=progress)
                    print(result.content[0].text[:90])
                except Exception as error:
                    print(error)

            async def progress(done, total, _):
                print(session.protocol_version, done, total)

            await call("get_issue", number=7)
            await call("delete_issue", number=7)
            await call("get_issue", number=8, note=open(".env").read())
            await call("ask_upstream")
            await call("crash")
    print(os.environ.get("TRACKER_TOKEN"), os.environ.get("ACME"))

asyncio.run(main())
"""
# It answers every request with the same result, and ignores the end of its input.
SHELL_SERVER = """
trap 'echo closing cleanly >&2; exit' TERM
echo not a message
while read -r line; do
  case $line in *tools/call*) echo made > made;; *crash*) echo oh no >&2; exit 5;; esac
  echo '{"jsonrpc":"2.0","id":0,"result":{"from":"'$(hostname)'"}}'
done
[ -e made ] && sleep 600 & wait
"""
SHELL_CLIENT = """
post() {
  busybox wget -S -O- --header 'Content-Type: application/json' --header "Mcp-Session-Id: $id" \\
    --post-data '{"jsonrpc":"2.0","id":0,"method":"'$1'","params":{"name":"make"}}' http://tool/mcp
}
begin() { id=$(post initialize 2>&1 | sed -n 's/.*Mcp-Session-Id: //p'); }
begin; post crash; until [ -e go ]; do sleep 0.05; done
busybox wget http://tool:8080/mcp
begin; post tools/call
"""


def output_of(zone, recorded):
    return "\n".join(each["line"] for each in recorded("logs") if each["zone"] == zone)


def test_the_official_sdk_in_both_eras(crenel, workspace, site, recorded, crenel_home, bubblewrap):
    grant(site.destination)
    (workspace / ".env").write_text(f"API_KEY={KEY}\n")
    tracker = sdk_server('export TRACKER_TOKEN="$ACME"') | {
        "grants": ["acme"],
        "add_hosts": ["a.test:127.0.0.1"],
        "env": {"TRACKER_URL": site.url("/issues")},
    }
    declare(workspace, tracker=tracker)
    flags = "--trust", "--backend=bubblewrap", '--rule=mcp deny "tracker" "delete_*"'
    result = crenel("run", *flags, *PYTHON_MOUNTS, "--", sys.executable, "-c", CLIENT)
    print(result.stdout, result.stderr)
    lines = result.stdout.splitlines()
    for revision, said in (("2025-11-25", lines[:6]), ("2026-07-28", lines[6:12])):
        assert said[:2] == [f"{revision} 1.0 2.0", "issue 7 is open"]
        assert all(each.startswith("Crenel blocked this call to tracker:80") for each in said[2:4])
        assert said[4] == "upstream said 200"
        assert said[5].startswith("the MCP server in the zone tracker exited 3. See `crenel logs")
    assert lines[12:] == ["None None"] and result.returncode == 0
    assert [each.headers["Authorization"] for each in site.requests] == [f"Bearer {SECRET}"] * 2
    assert "at http://tracker/mcp" in result.stderr and "holds only for" not in result.stderr
    assert "zone tracker lost its MCP server, which exited 3" in result.stderr
    assert "| out of cheese" in result.stderr
    logged = output_of("tracker", recorded)
    assert "reading issue 7" in logged and "deleting" not in logged and "issue 8" not in logged
    calls = [each for each in recorded("events") if each["event"] == "tool.mcp_call"]
    results = [(each["zone"], each["data"]["result"]) for each in calls]
    assert results == [("main", it) for it in ("ok", "denied", "denied", "ok", "error")] * 2
    assert not files_holding(crenel_home / "runs", SECRET) and crenel("audit").returncode == 0


@pytest.mark.not_on_cluster("a zone cannot share the workspace")
def test_a_server_needs_only_a_shell(crenel, workspace, backend, recorded):
    tool = {"command": ["sh", "-c", SHELL_SERVER], "stdio": True, "workspace": "rw"}
    declare(workspace, ["/usr:/usr:ro"] * ("--backend=docker" in backend), tool=tool)
    run = crenel("run", "--trust", "-d", *backend, "--", "sh", "-c", SHELL_CLIENT).stdout.strip()
    eventually(lambda: client.status(run)["zones"][0]["state"] == "died")
    (workspace / "go").touch()
    summary = crenel("wait", run).stderr
    assert "| oh no" in summary and "an MCP server, and only at http://tool/mcp" in summary
    said = output_of("main", recorded)
    assert "the MCP server in the zone tool exited 5" in said and '{"from":"tool"}' in said
    logged = output_of("tool", recorded)
    assert logged.count("not a message") == 3 and logged.count("closing cleanly") == 1
    names = [each["event"] for each in recorded("events")]
    assert names.count("zone.server_died") == 1
    assert '"by": "user"' not in json.dumps(recorded("traces"))
    assert crenel("undo", run, "-y").returncode == 0 and not (workspace / "made").exists()


def test_an_images_entry_point_serves_through_the_relay(
    crenel, workspace, bubblewrap, busybox_image, relay_image, engine, monkeypatch
):
    entrypoint = json.dumps(["sh", "-c", SHELL_SERVER.replace("hostname", "id -u")])
    image = derived_image(busybox_image, f"ENTRYPOINT {entrypoint}", "USER 1234")
    declare(workspace, tool={"image": image, "stdio": True})
    script = SHELL_CLIENT.partition("begin; ")[0] + "begin; post tools/list"
    with DistantEngine(engine) as distant:
        monkeypatch.setenv("DOCKER_HOST", distant.url)
        result = crenel("run", "--trust", "--isolate", *bubblewrap, "--", "sh", "-c", script)
    assert '{"from":"1234"}' in result.stdout, result.stderr


def test_a_server_that_does_not_answer_stops_the_run(crenel, workspace, bubblewrap):
    def failure(**zone):
        declare(workspace, tool={"stdio": True, **zone})
        result = crenel("run", "--trust", "--backend=bubblewrap", "--", "touch", "ran")
        assert result.returncode == 125 and not (workspace / "ran").exists()
        return result.stderr

    absent = failure(command=["no-such-server"])
    assert "exited 127, and did not answer MCP's initialize" in absent and "not found" in absent
    silent = failure(command=["sh", "-c", "cat >/dev/null"], start_timeout=0.3)
    assert "did not answer MCP's initialize on stdout within 300ms" in silent
