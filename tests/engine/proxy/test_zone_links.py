"""The proxy's side of a link. A connection to loopback stands in for the other zone's init."""

import asyncio
import http.client
import socket
from concurrent.futures import Future

import pytest

from crenel.engine.util.errors import CrenelError
from support.proxying import PATIENCE, dns_query, read_all, read_until


def linked(net, port, *rules, on_loopback=False, **fields):
    async def dial(zone, port):
        served.dialled.append((zone, port))
        return socket.create_connection(("127.0.0.1", port))

    served = net.proxy(*rules, zones={"main": (), "db": (port,)}, **fields)
    served.dialled = []
    served.proxy.reach_zones_by(dial, lambda *_: on_loopback)
    return served


def greet(connection):
    connection.sendall(b"220 ready\r\n")
    connection.sendall(read_until(connection, b"\n").upper())


def count_bytes(connection):
    connection.sendall(b"%d" % len(read_all(connection)))


def test_a_server_that_speaks_first_is_heard_with_no_rule_and_no_wait(net):
    origin = net.raw(greet)
    served = linked(net, origin.port)
    with served.connect("db", origin.port) as client:
        assert read_until(client, b"\n") == b"220 ready\r\n"
        client.sendall(b"quit\n")
        assert read_all(client) == b"QUIT\n"
    [entry] = served.network()
    assert (entry["method"], entry["to_zone"], entry["decision"]) == ("TCP", "db", "allowed")
    assert (entry["request_size"], entry["response_size"], origin.connections) == (5, 16, 1)
    assert served.loop.lookups == []


def test_much_data_and_a_half_close_pass(net):
    origin = net.raw(count_bytes)
    served = linked(net, origin.port)
    with served.connect("db", origin.port) as client:
        client.sendall(bytes(8_000_000))
        client.shutdown(socket.SHUT_WR)
        assert read_all(client) == b"8000000"


def test_a_word_that_could_begin_a_request_is_not_held(net):
    origin = net.raw(lambda peer: peer.sendall(read_until(peer, b"PING").lower()))
    with linked(net, origin.port).connect("db", origin.port) as client:
        client.sendall(b"PING")
        assert read_all(client) == b"ping"


def test_a_server_on_loopback_is_called_localhost(net):
    def redirect(connection):
        heads.append(read_until(connection, b"\r\n\r\n").decode())
        moved = f"Location: http://localhost:{origin.port}/mcp\r\nContent-Length: 0"
        connection.sendall(f"HTTP/1.1 307 Moved\r\n{moved}\r\n\r\n".encode())

    heads, origin = [], net.raw(redirect)
    served, zone = linked(net, origin.port, on_loopback=True), f"http://db:{origin.port}"
    client = http.client.HTTPConnection("db", origin.port)
    with served.connect("db", origin.port) as client.sock:
        client.request("GET", "/mcp/", headers={"Origin": zone, "Referer": f"{zone}0/"})
        assert client.getresponse().headers["Location"] == f"{zone}/mcp"
    local = f"localhost:{origin.port}"
    assert {f"Host: {local}", f"Origin: http://{local}", f"Referer: {zone}0/"} <= {
        *heads[0].splitlines()
    }
    assert served.network()[0]["url"] == f"{zone}/mcp/"


def test_a_virtual_host_passes_and_a_proxy_needs_its_rule(net):
    def echo_head(connection):
        head = read_until(connection, b"\r\n\r\n")
        connection.sendall(b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n" + head)

    def ask(served, url):
        with served.connect("db", origin.port) as client:
            client.sendall(b"GET %s HTTP/1.1\r\nHost: a.test\r\nConnection: close\r\n\r\n" % url)
            return read_all(client).decode()

    origin = net.raw(echo_head)
    served, rule = linked(net, origin.port, on_loopback=True), f'net allow_tcp "db:{origin.port}"'
    assert "Host: a.test" in ask(served, b"/")
    assert rule in ask(linked(net, origin.port, 'net allow_tcp "*:*"'), b"http://a.test/")
    assert "GET http://a.test/ " in ask(linked(net, origin.port, rule), b"http://a.test/")


def test_http_is_recorded_as_requests_on_the_one_connection(net):
    origin = net.origin(tls=False)
    origin.routes["/"] = lambda handler: handler.reply(b"here")
    served = linked(net, origin.port)
    client = http.client.HTTPConnection("db", origin.port)
    with served.connect("db", origin.port) as client.sock:
        for method in ("GET", "POST"):
            client.request(method, "/")
            assert client.getresponse().read() == b"here"
    seen = [(each["method"], each["to_zone"], each["status"]) for each in served.network(2)]
    assert seen == [("GET", "db", 200), ("POST", "db", 200)]
    assert served.dialled == [("db", origin.port)]


def test_an_http2_server_that_greets_first_is_still_read(net):
    def serve(peer):
        peer.sendall(b"\0\0\0\4\0\0\0\0\0")
        greeted.set_result(None)
        read_all(peer)

    greeted = Future()
    origin = net.raw(serve)
    served = linked(net, origin.port)
    with served.connect("db", origin.port) as client:
        greeted.result(PATIENCE)
        served.call(asyncio.sleep, 0.01)
        authority = f"db:{origin.port}".encode()
        block = b"\x82\x86\x84\x01" + bytes([len(authority)]) + authority
        client.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\4\0\0\0\0\0")
        client.sendall(len(block).to_bytes(3) + b"\1\5\0\0\0\1" + block)
        assert client.recv(9)[3] == 4
    assert served.network()[0]["protocol"] == "HTTP/2"


@pytest.mark.parametrize("tunnel", [[], ["--proxytunnel"]], ids=["absolute", "connect"])
def test_a_client_that_obeys_the_proxy_variables_gets_there_past_an_upstream_proxy(net, tunnel):
    origin, company = net.origin(tls=False), net.raw(read_all)
    origin.routes["/"] = lambda handler: handler.reply(b"here")
    served = linked(net, origin.port, upstream_proxy=f"http://127.0.0.1:{company.port}")
    assert served.curl(*tunnel, f"http://db:{origin.port}/").stdout == b"here"
    assert (served.network()[0]["method"], company.connections) == ("GET", 0)


def test_tls_is_left_to_the_two_ends(net):
    origin = net.origin("db")
    origin.routes["/"] = lambda handler: handler.reply(b"here")
    served = linked(net, origin.port)
    done = served.curl("--cacert", net.authority.path, f"https://db:{origin.port}/")
    assert (done.stdout, served.network()[0]["method"]) == (b"here", "TCP")


def test_no_rule_mode_or_answer_opens_another_port_or_main(net):
    served = linked(net, 5432, 'net allow_tcp "*:*"', 'net allow_http "*:*"', unlisted="allow")
    assert b"lists only 5432. To open port 81, add it" in served.curl("http://db:81/").stdout
    assert b"no other zone can reach" in served.curl("http://main:5432/").stdout
    with served.connect("db", 6379) as client, pytest.raises(ConnectionResetError):
        client.sendall(b"*1\r\n")
        read_all(client)
    assert [each["decision"] for each in served.network(3)] == ["denied"] * 3
    assert [each["allow_with"] for each in served.call(served.authorizer.blocked)] == [None] * 3
    answer = {"destination": "db:81", "allow": True, "scope": "run", "applies_to": "host"}
    with pytest.raises(CrenelError, match="no answer opens db:81"):
        served.call(served.authorizer.answer, answer)
    assert served.dialled == []


@pytest.mark.parametrize("rule", ['net deny "db:*"', 'mcp deny "db" "drop_*"'])
def test_a_rule_that_restricts_wins_before_anything_is_dialled(net, rule):
    served = linked(net, 5432, rule)
    with served.connect("db", 5432) as client, pytest.raises(ConnectionResetError):
        client.sendall(b"\0\0\0\x08")
        read_all(client)
    assert (served.network()[0]["decision_trace"]["rule"], served.dialled) == (rule, [])


def test_a_zones_name_is_not_the_hosts_name_for_loopback_and_is_never_looked_up(net, monkeypatch):
    (hosts := net.folder / "hosts").write_text("127.0.0.1 db\n")
    monkeypatch.setattr("crenel.engine.proxy.loopback.HOSTS", hosts)
    served, replies = linked(net, 5432, zone="app"), []
    for query in (dns_query("db"), dns_query("app"), text := dns_query("db", 16)):
        served.call(served.proxy.resolve, query, replies.append)
    assert [socket.inet_ntoa(reply[-4:]) for reply in replies[:2]] == ["28.18.0.2", "127.0.0.1"]
    assert (len(replies[2]), replies[2][3] & 15) == (len(text), 0)


def test_a_server_that_has_gone_is_reported_to_either_kind_of_client(net):
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        port = bound.getsockname()[1]
        served = linked(net, port)
        with served.connect("db", port) as client, pytest.raises(ConnectionResetError):
            read_all(client)
        assert f"db:{port} failed".encode() in served.curl("-p", f"http://db:{port}/").stdout
    assert all("refused" in each["error"].lower() for each in served.network(2))
