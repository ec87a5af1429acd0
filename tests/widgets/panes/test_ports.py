"""The dashboard's ports, with a real run."""

import asyncio
import socket
import sys

from crenel.engine.control import client
from support.backends import PYTHON_MOUNTS
from support.checkpoints import one_backend
from support.dashboards import dashboard

SERVER = """
import socket, sys, time
servers = [socket.create_server(("127.0.0.1", int(port))) for port in sys.argv[1:]]
open("ready", "w").close()
time.sleep(600)
"""


@one_backend
def test_ports_are_listed_and_one_key_publishes_one(running, workspace):
    (workspace / "[red]server.py").write_text(SERVER)

    async def use(run, low, high):
        async with dashboard(run, size=(120, 30)) as viewer:
            await viewer.see("P publish")
            await viewer.press("P")  # With two to choose from, it only lists them.
            await viewer.see(f"{low}  listening  -", f"{high}  listening  -", "[red]server.py")
            await viewer.press("down", "enter")
            await viewer.see(f"{high}  listening  127.0.0.1:", f"{low}  listening  -")
            await viewer.press("2", "P")
            await viewer.see(f"port {low} is published on 127.0.0.1:")

    with (
        socket.create_server(("127.0.0.1", 0)) as one,
        socket.create_server(("127.0.0.1", 0)) as two,
    ):
        taken = sorted(each.getsockname()[1] for each in (one, two))
        script = f"exec {sys.executable} '[red]server.py' {taken[0]} {taken[1]}"
        asyncio.run(use(run := running(script, *PYTHON_MOUNTS), *taken))
    ports = client.status(run)["ports"]
    assert [each["port"] for each in ports] == taken
    assert all(each["host_port"] not in (None, *taken) for each in ports)
