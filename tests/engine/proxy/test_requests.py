import hashlib
import http.client
import json
import os
import socket
import threading
from contextlib import suppress

import aiohttp
import pytest

from support.proxying import PATIENCE, eventually, read_all, read_until

both_schemes = pytest.mark.parametrize("tls", [False, True], ids=["http", "https"])


@both_schemes
def test_a_request_through_the_proxy_variables_is_relayed_and_recorded(net, tls):
    origin = net.origin(tls=tls)
    served = net.proxy(origin)
    result = served.curl(origin.url("/echo?q=1"), "-d", "ping", "-U", "in:sandbox")
    assert result.stdout == b"ping", result.stderr
    [request] = origin.requests
    assert request.path == "/echo?q=1"
    assert not [name for name in request.headers if name.lower().startswith("proxy-")]
    [entry] = served.network()
    assert (entry["method"], entry["url"], entry["status"]) == (
        "POST",
        origin.url("/echo?q=1"),
        200,
    )
    assert (entry["request_body"], entry["response_body"]) == ("ping", "ping")
    assert (entry["decision"], entry["error"]) == ("allowed", None)
    assert "upstream_ms" in entry["decision_trace"]


@both_schemes
async def test_a_client_that_ignores_the_variables_is_served_too(net, tls):
    origin = net.origin(tls=tls)
    served = net.proxy(origin)
    url = f"{origin.scheme}://127.0.0.1:{served.door('a.test', origin.port)}/bytes/100000"
    options = {"ssl": served.client_context(), "server_hostname": "a.test"} if tls else {}
    async with aiohttp.ClientSession(headers={"Host": origin.destination}) as session:
        for _ in range(3):
            async with session.get(url, **options) as response:
                assert len(await response.read()) == 100000
    assert [entry["response_size"] for entry in served.network(3)] == [100000] * 3
    assert origin.connections == 1


@both_schemes
def test_a_denial_names_the_rule_and_nothing_leaves(net, tls):
    origin = net.origin("outside.test", tls=tls)
    served = net.proxy()
    served.loop.zone["outside.test"] = ["127.0.0.1"]
    text = served.curl("-i", origin.url()).stdout.decode()
    assert "403 Forbidden" in text and "text/plain" in text
    assert f'net allow_http "{origin.destination}"' in text
    assert served.network()[0]["decision"] == "denied"
    assert (origin.connections, served.loop.lookups) == (0, [])


def test_a_held_request_continues_when_approved(net):
    origin = net.origin()
    served = net.proxy(unlisted="ask")
    curl = served.start_curl(origin.url("/echo"), "-d", "waited")
    [waiting] = eventually(lambda: served.call(served.proxy.in_flight))
    assert (waiting["url"], origin.connections) == (origin.url("/echo"), 0)
    served.answer()
    assert curl.communicate()[0] == b"waited"
    [entry] = served.network()
    assert entry["decision"] == "approved" and entry["decision_trace"]["held_ms"] > 0
    assert served.call(served.proxy.in_flight) == []


def test_a_held_request_that_is_refused_gets_a_403(net):
    origin = net.origin()
    served = net.proxy(unlisted="ask")
    curl = served.start_curl("-i", origin.url())
    served.answer(allow=False)
    assert b"403 Forbidden" in curl.communicate()[0]
    assert origin.connections == 0


def test_a_client_that_gives_up_leaves_its_question_open(net):
    origin = net.origin()
    served = net.proxy(unlisted="ask")
    with served.start_curl(origin.url()) as curl:
        served.question()
        curl.kill()
    assert served.network()[0]["decision"] == "denied"
    eventually(lambda: served.question()["state"] == "abandoned")
    assert origin.connections == 0


UPLOADS = {
    "sized": ["-H", "Expect:"],
    "chunked": ["-H", "Expect:", "-H", "Transfer-Encoding: chunked"],
    "continue": ["-H", "Expect: 100-continue", "--expect100-timeout", 2 * PATIENCE],
}


@pytest.mark.parametrize("held", [False, True], ids=["allowed", "held"])
@pytest.mark.parametrize("framing", UPLOADS)
def test_a_large_upload_arrives_whole(net, tmp_path, framing, held):
    content = os.urandom(5_000_000)
    (tmp_path / "body").write_bytes(content)
    origin = net.origin()
    served = net.proxy(unlisted="ask") if held else net.proxy(origin)
    curl = served.start_curl(origin.url(), "--data-binary", f"@{tmp_path}/body", *UPLOADS[framing])
    if held:
        served.answer()
    assert curl.communicate()[0] == b"hello"
    assert origin.requests[0].sha256 == hashlib.sha256(content).hexdigest()
    [entry] = served.network()
    assert (entry["request_size"], entry["request_body_truncated"]) == (len(content), True)


@both_schemes
def test_a_client_that_uploads_before_it_reads_still_gets_its_403(net, tls):
    served = net.proxy()
    client = http.client.HTTPConnection("a.test", 8443)
    client.sock = served.connect("a.test", 8443)
    if tls:
        client.sock = served.client_context().wrap_socket(client.sock, server_hostname="a.test")
    client.request("PUT", "/", bytes(30_000_000))
    response = client.getresponse()
    assert response.status == 403 and b"a.test:8443" in response.read()


def test_a_server_may_answer_before_the_upload_ends(net):
    def refuse(connection):
        read_until(connection)
        connection.sendall(b"HTTP/1.1 413 Too Large\r\nContent-Length: 2\r\n\r\nno")
        read_all(connection)

    origin = net.raw(refuse)
    served = net.proxy(origin)
    with served.connect("a.test", origin.port) as client:
        client.sendall(b"PUT / HTTP/1.1\r\nHost: a.test\r\nContent-Length: 100\r\n\r\nsome")
        assert read_until(client, b"no").startswith(b"HTTP/1.1 413")
    assert [(entry["status"], entry["error"]) for entry in served.network()] == [(413, None)]


@pytest.mark.parametrize("kind", ["text/event-stream", "application/x-ndjson", "x/unknown"])
def test_each_part_of_a_stream_arrives_before_the_next_is_sent(net, kind):
    seen = threading.Semaphore(0)

    def drip(handler):
        handler.begin(200, {"Content-Type": kind, "Transfer-Encoding": "chunked"})
        for number in range(3):
            handler.chunk(b"%d\n" % number)
            seen.acquire(timeout=PATIENCE)
        handler.chunk(b"")

    origin = net.origin()
    origin.routes["/drip"] = drip
    served = net.proxy(origin)
    with served.start_curl("-N", origin.url("/drip")) as curl:
        for number in range(3):
            assert curl.stdout.readline() == b"%d\n" % number
            [flying] = eventually(lambda: served.call(served.proxy.in_flight))
            assert flying["status"] == 200
            seen.release()
    assert (curl.returncode, served.network()[0]["response_body"]) == (0, "0\n1\n2\n")


CHUNKED = b"Transfer-Encoding: chunked\r\n\r\n"
RESPONSES = {
    "early hints": b"HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n"
    b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok",
    "trailers": b"HTTP/1.1 200 OK\r\n" + CHUNKED + b"2\r\nok\r\n0\r\nSum: 1\r\n\r\n",
    "until the end": b"HTTP/1.0 200 OK\r\n\r\nok",
}


@pytest.mark.parametrize("shape", RESPONSES)
def test_unusual_responses_arrive(net, shape):
    origin = net.raw(lambda peer: (read_until(peer), peer.sendall(RESPONSES[shape])))
    served = net.proxy(origin)
    result = served.curl(f"http://a.test:{origin.port}/")
    assert (result.returncode, result.stdout) == (0, b"ok")
    assert [(entry["status"], entry["error"]) for entry in served.network()] == [(200, None)]


def test_responses_without_a_body_leave_the_connection_usable(net):
    origin = net.origin()
    origin.routes["/same"] = lambda handler: handler.begin(304, {"Transfer-Encoding": "chunked"})
    served = net.proxy(origin)
    client = http.client.HTTPSConnection("127.0.0.1", served.port, context=served.client_context())
    client.set_tunnel("a.test", origin.port)
    for method, path, status in [("HEAD", "/", 200), ("GET", "/same", 304), ("GET", "/", 200)]:
        client.request(method, path)
        response = client.getresponse()
        assert (response.status, response.read()) in [(status, b""), (200, b"hello")]
    assert origin.connections == 1


def test_pipelined_requests_are_each_decided(net):
    origin = net.origin(tls=False)
    served = net.proxy(f'net allow_http "{origin.destination}" GET "/pub/**"')
    paths = ["/pub/a", "/private", "/pub/../private", "/pub/b"] * 300
    heads = [f"GET {path} HTTP/1.1\r\nHost: a.test\r\n\r\n".encode() for path in paths]
    with served.connect("a.test", origin.port) as client:
        client.sendall(b"".join(heads) + b"GET /pub/c HTTP/1.0\r\n\r\n")
        assert read_all(client).count(b"HTTP/1.1 403") == 600
    assert {request.path for request in origin.requests} == {"/pub/a", "/pub/b", "/pub/c"}


def test_an_encoded_path_passes_unchanged(net):
    origin = net.origin()
    net.proxy(origin).curl(origin.url("/@scope%2fpkg"))
    assert origin.requests[0].path == "/@scope%2fpkg"


def test_an_https_url_may_be_sent_to_the_proxy_in_full(net):
    origin = net.origin()
    served = net.proxy(origin)
    with socket.create_connection(("127.0.0.1", served.port)) as client:
        client.sendall(f"GET {origin.url('/headers')} HTTP/1.0\r\n\r\n".encode())
        assert json.loads(read_all(client).partition(b"\r\n\r\n")[2])["Host"] == origin.destination


def test_a_stale_connection_is_replaced_only_for_a_request_that_can_be_repeated(net):
    def once(connection):
        read_until(connection)
        connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok")
        connection.recv(1000)

    origin = net.raw(once)
    served = net.proxy(origin)
    url = f"http://a.test:{origin.port}/"
    assert served.curl(url, url, url).stdout == b"okokok"
    assert origin.connections == 3
    assert served.curl("-X", "POST", url, url).stdout.startswith(b"okCrenel: a.test")
    assert origin.connections == 4


def test_a_client_that_asks_to_close_leaves_the_servers_connection_for_the_next(net, monkeypatch):
    monkeypatch.setattr("crenel.engine.proxy.connection_pool.IDLE_SECONDS", 3600)
    origin = net.origin()
    served = net.proxy(origin)
    closing = ("-i", "-H", "Connection: close")
    for _ in range(3):
        assert b"\r\nConnection: close\r\n" in served.curl(*closing, origin.url()).stdout
    assert origin.connections == 1
    assert served.network(3)[0]["request_headers"]["Connection"] == "close"
    served.curl(*closing, "-H", "Authorization: Sig SignedHeaders=connection;host", origin.url())
    served.curl(*closing, "-d", "a=1", origin.url())
    sent = [request.headers["Connection"] for request in origin.requests]
    assert sent == [None, None, None, "close", "close"]


def test_a_server_that_takes_one_connection_at_a_time_is_not_left_waiting(net, monkeypatch):
    monkeypatch.setattr("crenel.engine.proxy.connection_pool.IDLE_SECONDS", 3600)
    turn = threading.Lock()

    def serve(connection):
        with turn:
            while connection.recv(1000):
                connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok")

    origin = net.raw(serve)
    served = net.proxy(origin)
    for method in ("GET", "POST"):
        url = f"http://a.test:{origin.port}/"
        assert served.curl("-X", method, "-H", "Connection: close", url).stdout == b"ok"


def test_closing_records_what_is_still_open(net):
    origin = net.raw(read_all)
    served = net.proxy(origin, min_level="trace")
    with served.start_curl(f"http://a.test:{origin.port}/") as curl:
        eventually(lambda: origin.connections)
        served.call(served.proxy.close)
    assert curl.returncode != 0
    assert served.network()[0]["error"] == "the run ended first"
    assert [event["source"] for event in served.events("net.request")] == ["mitm"]
    assert served.events("net.upstream_error") == []


def test_the_body_of_a_denied_request_is_in_the_record(net):
    served = net.proxy()
    with served.connect("a.test", 80) as client:
        client.sendall(b"POST / HTTP/1.1\r\nHost: a.test\r\nContent-Length: 10\r\n\r\nfirst")
        assert read_until(client).startswith(b"HTTP/1.1 403")
        client.sendall(b" last")
        assert b"blocked" in read_all(client)
    [entry] = served.network()
    assert (entry["request_body"], entry["decision"], entry["error"]) == (
        "first last",
        "denied",
        None,
    )


def test_a_client_that_asked_to_continue_is_denied_without_sending(net, tmp_path):
    (tmp_path / "body").write_bytes(bytes(100_000))
    served = net.proxy()
    assert (
        b"blocked"
        in served.curl("https://a.test/", "-T", tmp_path / "body", *UPLOADS["continue"]).stdout
    )
    assert served.network()[0]["request_size"] == 0


def test_a_client_may_half_close_after_its_requests(net, monkeypatch):
    monkeypatch.setattr("crenel.engine.proxy.flow.HALF_CLOSE_WINDOW", PATIENCE)
    origin = net.origin(tls=False)
    served = net.proxy(origin)

    def send():
        client.sendall(b"GET / HTTP/1.1\r\nHost: a.test\r\n\r\n\r\n\r\n" * 2)
        client.shutdown(socket.SHUT_WR)

    with served.connect("a.test", origin.port) as client:
        served.call(send)
        assert read_all(client).count(b"hello") == 2


def test_a_client_that_leaves_takes_its_servers_connection_with_it(net):
    closed = threading.Event()

    def stream(connection):
        read_until(connection)
        connection.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
        with suppress(ConnectionError):
            read_all(connection)
        closed.set()

    origin = net.raw(stream)
    served = net.proxy(origin)
    with served.connect("a.test", origin.port) as client:
        client.sendall(b"GET / HTTP/1.1\r\nHost: a.test\r\n\r\n")
        read_until(client)
    assert closed.wait(PATIENCE)
    assert served.network()[0]["error"] == "the client went away"
    assert served.events("net.upstream_error") == []
