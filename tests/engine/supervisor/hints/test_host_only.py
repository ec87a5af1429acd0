"""The summary says why a server or a privilege that the host has was out of reach."""

import os
import re
import shlex
import shutil
import socket

from support.backends import need
from support.checkpoints import one_backend, put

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
socket.socket(type=socket.SOCK_DGRAM).connect(blocking)
dial(blocking), dial(timed, timeout=30), dial(idle), dial(late)
server = socket.create_server(late)
dial(late, timeout=30)"""
        result = python(code)
    assert result.stdout.split() == ["False"] * 4 + ["True"]
    named = [f"localhost:{port} is the sandbox's own" in result.stderr for port in ports]
    assert named == [True, True, False, False]
    assert re.findall(r"localhost:(\d+) got a new server", result.stderr) == [str(ports[2])]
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


def test_a_server_that_is_announced_gets_its_option_until_it_is_published(sandboxed):
    code = r"""
import socket
servers = [socket.create_server(("127.0.0.1", port)) for port in (5173, 6379)]
print("Local: http://localhost:\033[1m5173\033[22m/ and no server at http://localhost:3000/")"""
    script = f"python3 -c {shlex.quote(code)}"
    assert re.findall("browser, run with: (.*)", sandboxed(script).stderr) == ["-p 5173:5173"]
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    assert "browser" not in sandboxed(script, "-p", f"{port}:5173").stderr


@one_backend
def test_a_hidden_path_that_a_failed_command_was_given_is_named(sandboxed, tmp_path):
    put(home := tmp_path / "user", "sibling/a", "other/a", ".cache/a")
    environment = os.environ | {"HOME": str(home)}
    script = "/bin/true ~/other; /bin/false ~/.cache ~/none ~/; exec test -d ~/sibling"
    (rule,) = re.findall("arguments.*allow with: (.*)", sandboxed(script, env=environment).stderr)
    assert sandboxed(script, "--rule", rule, env=environment).returncode == 0


@one_backend
def test_a_variable_of_the_host_that_may_be_needed_is_named(sandboxed, workspace):
    def named(script):
        ours = ("IN_OUTPUT", "IN_SCRIPT", "IN_SETTINGS", "PASSED_ON", "UNUSED_ONE", "ENV_OPTIONS")
        environment = {name: os.environ[name] for name in ("PATH", "CRENEL_HOME")}
        result = sandboxed(script, "-e", "PASSED_ON", env=environment | dict.fromkeys(ours, "x"))
        return re.findall("your (.*) did not go into the sandbox", result.stderr)

    (workspace / ".npmrc").write_text("token=${IN_SETTINGS}")
    script = "echo KeyError IN_$(echo OUTPUT) PASSED_ON NOT_SET; test $IN_SCRIPT"
    assert named(script) == named(script) == ["IN_SCRIPT, IN_OUTPUT, IN_SETTINGS"]
    assert named(f"{script}; env true") == ["ENV_OPTIONS"]
    assert named("env true") == []


@one_backend
def test_a_program_that_finds_no_screen_and_goes_on_is_explained_once(sandboxed):
    def is_explained():
        script = "echo Failed to paste: X11 server connection timed out; seq 5000"
        return "your screen" in sandboxed(script, env=os.environ | {"DISPLAY": ":9"}).stderr

    assert is_explained()
    assert not is_explained()


def test_a_refused_inner_sandbox_and_a_set_user_id_program_are_explained(crenel, bubblewrap):
    summary = crenel("run", *bubblewrap, "--", "sh", "-c", "chfn -z; unshare -Urm true").stderr
    assert "cannot make a mount namespace in the sandbox" in summary
    assert "chfn cannot gain privileges" in summary
