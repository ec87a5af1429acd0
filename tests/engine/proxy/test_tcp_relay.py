import socket
import time

import aiohttp
import pytest
from aiohttp import web

from crenel.engine.proxy.client_connection import ClientConnection
from crenel.engine.proxy.request_log import WATCH_INTERVAL
from support.proxying import PATIENCE, eventually, read_all, read_until


def count_bytes(connection):
    connection.sendall(b"%d" % len(read_all(connection)))


def greet(connection):
    connection.sendall(b"220 ready\r\n")
    connection.sendall(read_until(connection, b"\n").upper())


def tunnel(served, port, early=b""):
    client = socket.create_connection(("127.0.0.1", served.port), PATIENCE)
    client.sendall(f"CONNECT a.test:{port} HTTP/1.1\r\n\r\n".encode() + early)
    assert read_until(client).startswith(b"HTTP/1.1 200")
    return client


def test_raw_tcp_passes_with_half_close_and_is_recorded(net):
    origin = net.raw(count_bytes)
    served = net.proxy(f'net allow_tcp "a.test:{origin.port}"')
    with tunnel(served, origin.port, early=b"\r\nearly") as client:
        client.sendall(bytes(8_000_000))
        client.shutdown(socket.SHUT_WR)
        assert read_all(client) == b"8000007"
    [entry] = served.network()
    assert (entry["method"], entry["url"]) == ("TCP", f"tcp://a.test:{origin.port}")
    assert (entry["request_size"], entry["response_size"], entry["error"]) == (8_000_007, 7, None)


def test_other_bytes_inside_connect_are_denied_where_only_http_is_allowed(net):
    origin = net.raw(count_bytes)
    served = net.proxy(origin)
    with tunnel(served, origin.port) as client, pytest.raises(ConnectionResetError):
        client.sendall(b"SSH-2.0-OpenSSH_9.2\r\n")
        read_all(client)
    [entry] = served.network()
    assert entry["decision_trace"]["allow_with"] == f'net allow_tcp "a.test:{origin.port}"'
    assert (entry["decision"], origin.connections) == ("denied", 0)


@pytest.mark.parametrize("tls", [False, True], ids=["plain", "tls"])
def test_a_client_that_waits_for_the_server_is_asked_about(net, monkeypatch, tls):
    origin = net.raw(greet, net.authority.context("a.test") if tls else None)
    served = net.proxy(unlisted="ask")
    monkeypatch.setattr(
        "crenel.engine.proxy.client_connection.ClientConnection._silence_timeout",
        lambda _, target: 0.1 if target.tls == tls else PATIENCE,
    )
    client = served.connect("a.test", origin.port)
    if tls:
        client = served.client_context().wrap_socket(client, server_hostname="a.test")
    assert (served.question()["kind"], origin.connections) == ("tcp", 0)
    served.answer()
    with client:
        assert read_until(client, b"\n") == b"220 ready\r\n"
        client.sendall(b"quit\n")
        assert read_all(client) == b"QUIT\n"
    assert served.network()[0]["decision"] == "approved"


def test_a_held_connection_keeps_what_was_sent_before_a_half_close(net):
    origin = net.raw(count_bytes)
    served = net.proxy(unlisted="ask")
    with served.connect("a.test", origin.port) as client:
        client.sendall(b"\0binary")
        client.shutdown(socket.SHUT_WR)
        served.answer()
        assert read_all(client) == b"7"


def test_a_held_connection_that_closes_is_abandoned(net, monkeypatch):
    monkeypatch.setattr("crenel.engine.proxy.client_connection.SILENCE", 0.1)
    served = net.proxy(unlisted="ask")
    with served.connect("a.test", 5432):
        served.question()
    eventually(lambda: served.question()["state"] == "abandoned")
    assert served.network()[0]["decision"] == "denied"


def test_a_request_that_arrives_byte_by_byte_is_still_http(net):
    served = net.proxy()
    with served.connect("a.test", 80) as client:
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for byte in b"GET /slow HTTP/1.1\r\nHost: a.test\r\n\r\n":
            client.send(bytes([byte]))
            served.call(lambda: None)
        assert read_until(client).startswith(b"HTTP/1.1 403")


def test_no_timer_runs_on_a_quiet_connection(net):
    """There is nothing to wait out: a clock that would close it is simply never set."""
    origin = net.raw(
        lambda peer: (read_until(peer), peer.sendall(b"HTTP/1.1 200 OK\r\n\r\n"), read_all(peer))
    )
    served = net.proxy(origin)
    timers, call_later = [], served.loop.call_later
    served.loop.call_later = lambda *given, **options: (
        timers.append(call_later(*given, **options)) or timers[-1]
    )
    with served.connect("a.test", origin.port) as client:
        client.sendall(b"GET / HTTP/1.1\r\nHost: a.test\r\n\r\n")
        read_until(client)
        eventually(lambda: served.call(served.proxy.in_flight))
        # The one that stays is the tracker's check of the record, which closes no healthy stream.
        latest, made = served.call(
            lambda: (served.loop.time() + WATCH_INTERVAL + 0.1, list(timers))
        )
        assert made and all(each.cancelled() or each.when() < latest for each in made)


@pytest.mark.parametrize("tls", [False, True], ids=["ws", "wss"])
async def test_websocket_frames_pass_both_ways(net, tls):
    async def echo(request):
        peer = web.WebSocketResponse()
        await peer.prepare(request)
        await peer.send_str("first")
        async for message in peer:
            await peer.send_bytes(message.data)
        return peer

    runner = web.ServerRunner(web.Server(echo))
    await runner.setup()
    context = net.authority.context("a.test") if tls else None
    await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=context).start()
    destination = f"a.test:{runner.addresses[0][1]}"
    served = net.proxy(f'net allow_http "{destination}"')
    url = f"{'wss' if tls else 'ws'}://{destination}/socket"
    async with (
        aiohttp.ClientSession() as session,
        session.ws_connect(url, proxy=served.url, ssl=served.client_context()) as peer,
    ):
        assert await peer.receive_str() == "first"
        for size in (1, 2_000_000):
            await peer.send_bytes(bytes(size))
            assert await peer.receive_bytes() == bytes(size)
    await runner.cleanup()
    [entry] = served.network()
    assert (entry["protocol"], entry["status"], entry["error"]) == ("WebSocket", 101, None)
    assert entry["request_size"] > 2_000_000 < entry["response_size"]


def fetch_over(served, client):
    with served.client_context().wrap_socket(client, server_hostname="a.test") as secure:
        secure.sendall(b"GET /bytes/1 HTTP/1.1\r\nHost: a.test\r\n\r\n")
        return read_until(secure)


def test_a_client_that_begins_tls_late_is_served_and_its_question_ends(net, monkeypatch):
    monkeypatch.setattr("crenel.engine.proxy.client_connection.SILENCE_IF_HTTP", 0.05)
    served = net.proxy(origin := net.origin(), unlisted="ask")
    client = tunnel(served, origin.port)
    served.question()
    assert fetch_over(served, client).startswith(b"HTTP/1.1 200")
    assert served.question()["state"] == "abandoned"


def test_a_stalled_proxy_does_not_take_a_client_that_spoke_for_silent(net, monkeypatch):
    monkeypatch.setattr("crenel.engine.proxy.client_connection.SILENCE_IF_HTTP", 1)
    served = net.proxy(origin := net.origin())
    timeout_of = ClientConnection._silence_timeout

    def stall():
        client.sendall(b"GET / HTTP/1.1\r\nHost: b.test\r\n\r\n")
        time.sleep(1.1)

    def stall_once_waiting(*arguments):
        served.loop.call_soon(stall)
        return timeout_of(*arguments)

    monkeypatch.setattr(ClientConnection, "_silence_timeout", stall_once_waiting)
    with socket.socket() as client:
        client.settimeout(PATIENCE)
        client.connect(("127.0.0.1", served.door("a.test", origin.port)))
        assert read_until(client).startswith(b"HTTP/1.1 403")
