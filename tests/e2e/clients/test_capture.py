"""Programs that know nothing of the proxy are captured like the rest."""

import os
import shlex
import socket
import subprocess
import sys
from urllib.request import urlopen

import pytest

from crenel.engine.guest.ca_environment import VARIABLES
from support.backends import EXPLICIT_PROXY, PYTHON_MOUNTS
from support.fixtures import CRENEL, eventually
from support.origins import Origin, RawOrigin

# An address on the sandbox's own loopback that its resolver gives to no name.
BARE = "28.18.0.9"

PYTHON_CLIENTS = {
    "urllib": "import urllib.request as r; print(r.urlopen(URL).read().decode())",
    "requests": "import requests; print(requests.get(URL).text)",
    "aiohttp": """
import asyncio, aiohttp
async def main():
    async with aiohttp.request("GET", URL) as response: print(await response.text())
asyncio.run(main())""",
}


@pytest.mark.parametrize("client", PYTHON_CLIENTS)
def test_python_with_an_emptied_environment(python, site, recorded, client):
    result = python(f"URL = {site.url()!r}\n{PYTHON_CLIENTS[client]}", *site.allowed)
    assert result.stdout == "hello\n", result.stderr
    assert [(entry["url"], entry["status"]) for entry in recorded("network")] == [(site.url(), 200)]


@pytest.mark.parametrize("prefix", ["", "env -i"], ids=["variables", "bare"])
def test_node_fetch(sandboxed, site, recorded, node_mounts, prefix):
    code = (
        f"for (const u of {[site.url(), 'https://b.test/']}) console.log((await fetch(u)).status)"
    )
    script = f"{prefix} $(command -v node) --input-type=module -e {shlex.quote(code)}"
    result = sandboxed(script, *site.allowed, *node_mounts)
    assert result.stdout == "200\n403\n", result.stderr
    assert [entry["decision"] for entry in recorded("network")] == ["allowed", "denied"]


def test_node_keeps_its_arguments_and_other_variables(sandboxed, node_mounts):
    code = "process.argv.slice(1).join('|') + ' ' + Object.keys(process.env).sort()"
    script = f"env -i A=1 $(command -v node) -p {shlex.quote(code)} one '' three"
    assert sandboxed(script, *node_mounts).stdout == f"one||three A,{','.join(sorted(VARIABLES))}\n"


def test_the_systems_roots_stay_trusted(sandboxed):
    script = 'grep -c BEGIN "$SSL_CERT_FILE" /etc/ssl/certs/ca-certificates.crt | cut -d: -f2'
    assert [int(count) > 50 for count in sandboxed(script).stdout.split()] == [True, True]


def test_a_local_server_on_the_same_port_is_not_mistaken_for_the_host(python, site):
    code = f"""
import socket, urllib.request
local = socket.create_server(("", {site.port}))
print(urllib.request.urlopen({site.url()!r}, timeout=30).read().decode())"""
    assert python(code, *site.allowed).stdout == "hello\n"


def test_a_dual_stack_socket_in_a_thread_of_a_hardened_process(python):
    with RawOrigin(lambda peer: peer.sendall(b"server first")) as server:
        code = f"""
import ctypes, socket, threading
ctypes.CDLL(None).prctl(4, 0, 0, 0, 0)
def talk():
    client = socket.socket(socket.AF_INET6)
    client.connect(("::ffff:" + socket.gethostbyname("a.test"), {server.port}))
    print(client.recv(20).decode())
threading.Thread(target=talk).start()"""
        rule = f'net allow_tcp "a.test:{server.port}"'
        result = python(code, "--add-host=a.test:127.0.0.1", "--rule", rule)
    assert result.stdout == "server first\n", result.stderr


def test_there_are_no_proxy_variables(sandboxed, events):
    assert "_proxy=" not in sandboxed("env").stdout.lower()
    (recorded,) = events("run.environment")
    assert not [name for name in recorded["vars"] if name.lower().endswith("_proxy")]


def test_the_explicit_proxy_serves_a_script_that_is_given_it(sandboxed, site, recorded):
    script = f'curl -sS -x "$HTTPS_PROXY" -w " %{{http_connect}}\\n" {site.url()} https://b.test/'
    result = sandboxed(script, *site.allowed, f"--env=HTTPS_PROXY={EXPLICIT_PROXY}")
    assert result.stdout.startswith("hello 200\nCrenel blocked b.test"), result.stderr
    assert [entry["decision"] for entry in recorded("network")] == ["allowed", "denied"]


def test_a_bare_address_is_decided_and_recorded(sandboxed, recorded):
    assert sandboxed(f"curl -s http://{BARE}:81/").stdout.startswith("Crenel blocked")
    assert [(entry["url"], entry["decision"]) for entry in recorded("network")] == [
        (f"http://{BARE}:81/", "denied")
    ]


def test_udp_fails_at_once_and_is_recorded(python, recorded):
    code = """
import socket
udp = socket.socket(type=socket.SOCK_DGRAM)
for attempt in (lambda: udp.sendto(b"x", ("a.test", 123)), lambda: udp.connect(("b.test", 443))):
    try: attempt()
    except OSError as error: print(error.strerror)"""
    result = python(code)
    assert result.stdout == "Network is unreachable\n" * 2
    assert "no UDP or ping reached a.test, b.test" in result.stderr
    denied = [event["data"] for event in recorded("events") if event["event"] == "net.denied"]
    assert [(data["host"], data["port"]) for data in denied] == [("a.test", 123), ("b.test", 443)]


def test_a_udp_socket_tells_an_address_of_the_sandbox_and_sends_nothing(python):
    code = """
import socket
udp = socket.socket(type=socket.SOCK_DGRAM)
udp.connect(("192.0.2.1", 80))
server = socket.create_server((udp.getsockname()[0], 0))
socket.create_connection(server.getsockname())
try: udp.send(b"x"), udp.recv(1)
except OSError as error: print(error.strerror)"""
    assert python(code).stdout == "Connection refused\n"


def test_a_made_up_address_stands_for_its_name_at_the_proxy_too(sandboxed, site, recorded):
    with Origin() as plain:
        script = f"""at=$(getent ahostsv4 a.test | head -1 | cut -d' ' -f1)
            curl -sS -x {EXPLICIT_PROXY} --connect-to ::$at: {site.url()}
            curl -sS -x {EXPLICIT_PROXY} http://$at:{plain.port}/
            curl -sS http://$at:{plain.port}/
            curl -sS -x {EXPLICIT_PROXY} -H 'Host: b.test' http://$at:{plain.port}/"""
        result = sandboxed(script, *site.allowed, f"--allow={plain.destination}")
    assert result.stdout.startswith("hello" * 3 + "Crenel blocked a.test"), result.stdout
    assert {entry["url"] for entry in recorded("network")} == {site.url(), plain.url()}


def test_a_failed_commands_made_up_addresses_are_explained(crenel, bubblewrap):
    script = f"getent ahostsv4 a.test; echo {BARE}; printf %s $(cut -d' ' -f2 /etc/resolv.conf)"
    failed = crenel("run", *bubblewrap, "--", "sh", "-c", f"{script}; false")
    assert f"the output has {failed.stdout.split()[0]} for a.test\n" in failed.stderr
    assert "28.18.0.1 in the output is the sandbox's own address" in failed.stderr
    assert "28.18" not in crenel("run", *bubblewrap, "--", "sh", "-c", script).stderr


def test_500_connections_under_a_low_file_limit(backend, workspace, recorded):
    with Origin() as site:
        code = f"""
import resource, socket
print(resource.getrlimit(resource.RLIMIT_NOFILE)[0] >= 256)
resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))
clients = []
for _ in range(500):  # Each speaks at once: one that stays silent for long is taken for raw TCP.
    clients.append(client := socket.create_connection(("a.test", {site.port})))
    client.sendall(b"GET / HTTP/1.1\\r\\nHost: {site.destination}\\r\\n\\r\\n")
print(sum(client.recv(12) == b"HTTP/1.1 200" for client in clients))"""
        flags = [
            *backend,
            *PYTHON_MOUNTS,
            "--add-host=a.test:127.0.0.1",
            "--allow",
            site.destination,
        ]
        command = shlex.join([*CRENEL, "run", *flags, "--", sys.executable, "-c", code])
        result = subprocess.run(
            f"ulimit -Sn 256; {command} </dev/null",
            shell=True,
            cwd=workspace,
            capture_output=True,
            text=True,
        )
    assert result.stdout == "True\n500\n", result.stderr
    assert len(recorded("network")) == 500


@pytest.mark.parametrize("address", ["127.0.0.1", "::1"])
def test_a_published_port_reaches_a_dev_server(sandboxed, crenel, workspace, recorded, address):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
        taken = sandboxed("true", f"-p{port}:80")
        assert taken.returncode == 125 and f"port {port}" in taken.stderr
    (workspace / "big").write_bytes(content := os.urandom(3_000_000))
    server = [sys.executable, "-u", "-m", "http.server", "-b", address, "80"]
    sandboxed(server, "-d", f"-p{port}:80", *PYTHON_MOUNTS)
    try:
        eventually(lambda: recorded("logs"))
        assert urlopen(f"http://127.0.0.1:{port}/big").read() == content
    finally:
        crenel("stop", "--all")


def test_a_reset_by_a_published_server_is_no_clean_end(sandboxed, crenel, recorded):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    code = """
import socket, struct, time
with socket.create_server(("127.0.0.1", 80)) as server:
    print("listening", flush=True)
    with server.accept()[0] as client:
        client.recv(1)
        client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
time.sleep(600)"""
    sandboxed([sys.executable, "-c", code], "-d", f"-p{port}:80", *PYTHON_MOUNTS)
    try:
        eventually(lambda: recorded("logs"))
        with socket.create_connection(("127.0.0.1", port)) as connection:
            connection.send(b"x")
            with pytest.raises(ConnectionResetError):
                connection.recv(1)
    finally:
        crenel("stop", "--all")


def test_without_seccomp_reports_the_usual_ports_are_still_captured(
    bubblewrap, workspace, recorded, events
):
    """A process can have one seccomp listener, so taking it leaves none for init, as on WSL 2."""
    code = """
import os, sys
from crenel.engine.guest import seccomp, syscalls
syscalls.call("prctl", 38, 1)
listener = seccomp._install(seccomp._ALLOW, seccomp._NEW_LISTENER)
sys.exit(os.spawnv(os.P_WAIT, sys.argv[1], sys.argv[1:]))"""
    script = (
        "env -i /usr/bin/curl -s https://a.test/ | head -1; curl -s https://a.test:81/ | head -1"
    )
    command = [sys.executable, "-c", code, *CRENEL, "run", *bubblewrap, "--env=no_proxy=mine.test"]
    command += ["--", "sh", "-c", f"{script}; echo $no_proxy"]
    result = subprocess.run(command, cwd=workspace, stdin=subprocess.DEVNULL, capture_output=True)
    assert result.stdout.count(b"Crenel blocked a.test") == 2, result.stderr
    assert "diag.capture_limited" in [event["event"] for event in recorded("events")]
    assert result.stdout.endswith(b"mine.test\n")
    variables = events("run.environment")[0]["vars"]
    assert (variables["https_proxy"], variables["no_proxy"]) == (EXPLICIT_PROXY, "mine.test")


def test_an_unanswered_dns_query_is_in_the_summary_with_its_rule(sandboxed, node_mounts, events):
    code = "dns.resolveSrv('_ldap._tcp.b.test', error => console.log(error.code))"
    result = sandboxed(f"node -e {shlex.quote(code)}", *node_mounts)
    assert result.stdout == "EREFUSED\n", result.stderr
    assert 'got no answer; allow with: net allow_tcp "b.test:53"' in result.stderr
    assert [data["host"] for data in events("net.dns_unanswered")] == ["_ldap._tcp.b.test"]
    assert not events("net.dns_query")


def test_dns_over_tcp_gets_the_same_answers(sandboxed, events):
    script = "RES_OPTIONS=use-vc getent ahosts a.test && getent ahosts a.test"
    result = sandboxed(script)
    lines = result.stdout.splitlines()
    assert result.returncode == 0 and len({line.split()[0] for line in lines}) == 1
    assert not events("net.denied")
