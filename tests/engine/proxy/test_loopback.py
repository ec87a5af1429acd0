"""What is sent to the proxy for the sandbox's own loopback arrives there, and never at the host."""

from crenel.engine.proxy import loopback
from support.origins import Origin

ECHO = """
import http.client, http.server, socket, threading
class Echo(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        self.send_response(200, f"{self.path} {self.headers['connection']}")
        self.send_header("content-length", len(body))
        self.end_headers()
        self.wfile.write(body)
server = http.server.ThreadingHTTPServer(("127.0.0.1", 8000), Echo)
threading.Thread(target=server.serve_forever, daemon=True).start()
def post(url, tunnel=None, body=b"x" * 3_000_000):
    client = http.client.HTTPConnection("127.0.0.1", 61080)
    if tunnel:
        client.set_tunnel(tunnel, 8000)
    client.request("POST", url, body)
    reply = client.getresponse()
    print(reply.status, reply.reason, reply.read() == body)
"""


def test_requests_and_tunnels_come_back_unrecorded(python, recorded):
    with Origin() as on_the_host:
        result = python(f"""{ECHO}
for host in "[::1]", "::", "[::ffff:127.0.0.1]", "127.0.0.2", "app.localhost":
    post(f"http://{{host}}:8000/a?b")
post("/c", tunnel="localhost")
post("http://localhost:{on_the_host.port}/", body=b"")""")
    expected = ["200 /a?b close True"] * 5 + ["200 /c None True", "502 Bad Gateway False"]
    assert result.stdout.splitlines() == expected, result.stderr
    assert (on_the_host.connections, recorded("network")) == (0, [])


def test_the_proxys_own_port_and_a_name_that_looks_like_loopback_are_decided(python):
    code = f"""{ECHO}
post("http://localhost:61080/", body=b""), post("http://127.a.test:8000/", body=b"")"""
    assert python(code).stdout == "403 Forbidden False\n" * 2


def test_the_hosts_names_for_loopback_are_the_sandboxs_own_unless_added(tmp_path, monkeypatch):
    """A file of the test's takes the place of /etc/hosts, which is the machine's own."""
    monkeypatch.setattr(loopback, "HOSTS", hosts := tmp_path / "hosts")
    hosts.write_text(
        "127.0.0.1\tApp.test db.test # old.test\n#127.0.0.1 off.test\n"
        "127.0.0.10 ten.test\n10.0.0.1 lan.test\n::1 six.test"
    )
    assert loopback.names_on_host({"db.test"}) == {"app.test", "six.test"}
