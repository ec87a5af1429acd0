"""A zone of a run on a cluster gets a pod of its own, or is refused before any pod is made."""

import json

import pytest

from support.zone_runs import declare, listener, sdk_server


def test_zones_get_pods_and_are_reached_through_the_supervisor(
    crenel, kubernetes, workspace, system_image, recorded
):
    serve = listener(80, "cd /tmp; echo $(hostname) $(id -u) $(id -g) >index.html")
    web = {"image": system_image, "entrypoint": "", "command": serve, "user": "999:998"}
    declare(workspace, web=web | {"listen": [80]})
    result = crenel("run", *kubernetes, "--trust", "--", "curl", "-sS", "http://web/")
    assert result.stdout == "web 999 998\n", result.stderr
    started = (each for each in recorded("events") if each["event"] == "zone.started")
    assert {each["data"]["backend"] for each in started} == {"kubernetes"}


@pytest.mark.all_cluster
def test_a_job_and_a_stdio_server_run_in_pods_of_mains_image(crenel, kubernetes, workspace):
    server = sdk_server()
    server["mounts"] = [mount for mount in server["mounts"] if mount.endswith(".py:ro")]
    declare(
        workspace, job={"command": ["true"], "job": True}, tool=server | {"depends_on": ["job"]}
    )
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}}
    hello["clientInfo"] = {"name": "test", "version": "1"}
    request = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": hello})
    accept = "Accept: application/json, text/event-stream"
    command = ("curl", "-sS", "-H", accept, "--json", request, "http://tool/mcp")
    result = crenel("run", *kubernetes, "--trust", "--", *command, timeout=300)
    assert "serverInfo" in result.stdout, result.stderr


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"entrypoint": None}, "does not tell an image's ENTRYPOINT"),
        ({"data": ["/data"]}, "its data cannot last"),
        ({"workspace": "ro"}, "the workspace is in main's pod"),
        ({"workspace": "rw", "backend": "docker"}, "the workspace is in main's pod"),
        ({"mounts": [".:/code"]}, "does not come back"),
        ({"user": "postgres"}, "as UID:GID"),
    ],
)
def test_a_zone_that_cannot_work_is_refused_with_the_reason(crenel, workspace, keys, said):
    zone = {"image": "db", "entrypoint": "serve"} | keys
    declare(workspace, db={key: value for key, value in zone.items() if value})
    result = crenel("run", "--backend=kubernetes", "--image=a", "--trust", "--", "true")
    assert result.returncode == 125 and "the zone db" in result.stderr and said in result.stderr
