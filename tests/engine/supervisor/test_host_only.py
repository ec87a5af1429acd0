"""The summary says why a server or a privilege that the host has was out of reach."""

import shutil
import socket

from support.backends import need

DIAL = """
import socket
def dial(address, family=socket.AF_INET, timeout=None):
    with socket.socket(family) as client:
        client.settimeout(timeout)
        print(client.connect_ex(address) == 0)
"""


def test_only_ports_that_the_host_alone_serves_are_named(python):
    with (
        socket.create_server(("127.0.0.1", 0)) as blocking,
        socket.create_server(("127.0.0.1", 0)) as timed,
        socket.create_server(("127.0.0.1", 0)) as late,
        socket.socket() as idle,
    ):
        idle.bind(("127.0.0.1", 0))
        ports = [each.getsockname()[1] for each in (blocking, timed, late, idle)]
        code = f"""{DIAL}
blocking, timed, late, idle = [("127.0.0.1", port) for port in {ports}]
dial(blocking), dial(timed, timeout=30), dial(idle), dial(late)
server = socket.create_server(late)
dial(late, timeout=30)"""
        result = python(code)
    assert result.stdout.split() == ["False"] * 4 + ["True"]
    named = [f"localhost:{port} is the sandbox's own" in result.stderr for port in ports]
    assert named == [True, True, False, False]
    assert f"""{ports[0]} --rule 'net allow_tcp "host.test:{ports[0]}"'""" in result.stderr


def test_a_socket_that_only_the_host_has_is_named(python, tmp_path_factory):
    folder = tmp_path_factory.mktemp("s")
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(f"{folder}/engine")
        server.listen()
        code = f"{DIAL}\nfor name in 'engine', 'none': dial('{folder}/' + name, socket.AF_UNIX)"
        result = python(code)
    assert result.stdout == "False\nFalse\n"
    assert f"{folder}/engine is a socket of the host" in result.stderr
    assert f"{folder}/none" not in result.stderr


def test_a_failed_su_is_explained(crenel, bubblewrap):
    """`su` stands for `sudo`, which not every machine has."""
    need("su")
    result = crenel("run", *bubblewrap, "--", shutil.which("su"), "-c", "true", "nobody")
    assert "su cannot gain privileges in the sandbox; install system packages" in result.stderr


def test_a_search_for_disks_is_explained(sandboxed):
    line = "The sandbox has no block device"
    assert line in sandboxed("cat /proc/partitions").stderr
    assert line not in sandboxed("cat /proc/meminfo; ls -l /proc").stderr
