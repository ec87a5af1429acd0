"""Connections between real zones, and when a zone counts as ready."""

import errno
import json
import sys

import pytest

from support.backends import EXPLICIT_PROXY
from support.distant_engine import DistantEngine
from support.service_images import derived_image
from support.zone_runs import declare

# Each port greets with its number of connections so far, and the client's address.
SERVER = """
import itertools, os, socket, threading, time

def serve(listener):
    for count in itertools.count(1):
        client, (peer, *_) = listener.accept()
        with client:
            client.sendall(f"{count} {peer} {state}".encode())
            if client.recv(4) == b"quit":
                os._exit(0)

state = "busy"
for host, port in [("0.0.0.0", 7001), ("db", 7002), ("::1", 7003), ("0.0.0.0", 7004)]:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    listener = socket.create_server((host, port), family=family)
    threading.Thread(target=serve, args=(listener,)).start()
while time.process_time() < 0.1:
    pass
state = "settled"
threading.Event().wait()
"""

ASK = """
import socket

def ask(host, port, words=b""):
    try:
        with socket.create_connection((host, port)) as server:
            server.sendall(words)
            greeting = server.recv(99).decode()
            if words:
                server.recv(1)
            return greeting
    except ConnectionError:
        return "refused"
"""

# It starts beside `db`, which does not listen yet, and passes on what it has found.
NEIGHBOUR = f"""{ASK}
found = ask("db", 7001).split()[0] + " " + ask("main", 7001, b"\\0")
client = socket.create_server(("", 7100)).accept()[0]
client.sendall(found.encode())
client.recv(1)
"""

CLIENT = f"""{ASK}
import json, subprocess
mine = socket.create_server(("", 7001))
found = {{port: ask("db", port) for port in (7001, 7002, 7003)}}
found["unlisted"] = socket.socket().connect_ex(("db", 7004))
found["guessed"] = ask("28.18.9.9", 7001, b"\\0")
found["neighbour"] = ask("app", 7100)
curl = ["curl", "-s", "-x", "{EXPLICIT_PROXY}", "http://db:7005/"]
found["told"] = subprocess.run(curl, capture_output=True, text=True).stdout
ask("db", 7002, b"quit")
ask("db", 7001)  # The port may be open a moment longer.
found["afterwards"] = ask("db", 7001)
print(json.dumps(found))
"""


@pytest.mark.parametrize("place", ["bubblewrap", "docker", "relay"])
def test_zones_reach_only_listed_ports_once_they_are_ready(
    place, request, crenel, bubblewrap, workspace, recorded, monkeypatch
):
    mounts = [f"{sys.base_prefix}:{sys.base_prefix}:ro"]
    python = [f"{sys.base_prefix}/bin/python3", "-I", "-S", "-c"]
    db = {"command": [*python, SERVER], "listen": [7001, 7002, 7003], "mounts": mounts}
    if place != "bubblewrap":
        image = request.getfixturevalue("skeleton_image")
        db |= {"backend": "docker", "image": image, "mounts": [*mounts, "/usr:/usr:ro"]}
    if place == "relay":
        request.getfixturevalue("relay_image")
        distant = DistantEngine(request.getfixturevalue("engine")).__enter__()
        request.addfinalizer(distant.__exit__)
        monkeypatch.setenv("DOCKER_HOST", distant.url)
    app = {"command": [*python, NEIGHBOUR], "listen": [7100], "mounts": mounts}
    project = {"mounts": mounts, "zones": {"db": db, "app": app}}
    (workspace / "agent.yaml").write_text(json.dumps(project))
    result = crenel("run", "--trust", *bubblewrap, "--unlisted=allow", "--", *python, CLIENT)
    assert result.returncode == 0, result.stderr
    found = json.loads(result.stdout)
    assert "the zone db lists only 7001, 7002, 7003" in found.pop("told")
    assert found == {
        "7001": "2 28.18.0.1 settled",
        "7002": "1 127.0.0.1 settled",
        "7003": "1 ::1 settled",
        "unlisted": errno.ECONNREFUSED,
        "guessed": "refused",
        "neighbour": "1 refused",
        "afterwards": "refused",
    }
    lines = recorded("network")
    seen = {(each["zone"], each.get("to_zone"), each["port"], each["decision"]) for each in lines}
    assert seen == {
        *(("main", "db", port, "allowed") for port in (7001, 7002, 7003)),
        *(("main", "db", port, "denied") for port in (7004, 7005)),
        ("main", None, 7001, "denied"),
        ("main", "app", 7100, "allowed"),
        ("app", "db", 7001, "allowed"),
        ("app", "main", 7001, "denied"),
    }
    assert any("the zone db" in (each["error"] or "") for each in lines)
    assert "db:7004" in result.stderr


def test_a_server_that_only_sets_an_image_up_is_not_taken_for_its_own(
    crenel, bubblewrap, workspace, skeleton_image
):
    script = """
    busybox httpd -f -p 127.0.0.1:7001 -h /tmp & sleep 1; kill $!; wait
    echo set up > /tmp/state; exec busybox httpd -f -p 7001 -h /tmp
    """
    db = {"image": derived_image(skeleton_image, "EXPOSE 7001"), "listen": [7001]}
    declare(workspace, ["/usr:/usr:ro"], db=db | {"command": ["sh", "-c", script]})
    result = crenel("run", "--trust", *bubblewrap, "--", "curl", "-sS", "db:7001/state")
    assert result.stdout == "set up\n", result.stderr
