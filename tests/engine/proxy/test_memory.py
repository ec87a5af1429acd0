"""Each test moves, or offers, far more than the proxy may grow by."""

import asyncio
import socket
import ssl
import sys
from queue import SimpleQueue
from threading import Event
from types import SimpleNamespace

import aiohttp
import h2.events
import pytest
from aiohttp import web

from support.origins import BLOCK
from support.proxy_http2 import Http2End, serve_http2
from support.proxy_process import ProxyProcess, open_files_up_to_the_hard_limit
from support.proxying import PATIENCE, eventually, read_all, read_until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")

GROWTH_MB = 30
LARGE = 100 * len(BLOCK)
# The kernel's buffers on the way hold less than this.
BUFFERED = LARGE / 2
# A sender that makes no progress while the proxy answers this many requests has been stopped.
ROUND_TRIPS = 20


@pytest.fixture
def start(net):
    """Starts a proxy for a server, and checks its peak memory when the test ends."""
    started = []

    def start(origin, rule="allow_http", growth=GROWTH_MB):
        rules = [f'net {rule} "a.test:{origin.port}"'] if rule else []
        proxy = net.stack.enter_context(ProxyProcess(net.folder, net.authority.path, rules))
        started.append((proxy, proxy.peak_megabytes() + growth))
        return proxy

    yield start
    for proxy, limit in started:
        assert proxy.peak_megabytes() < limit


def connect(proxy, origin, protocol=None):
    client = socket.create_connection(("127.0.0.1", proxy.port), PATIENCE)
    client.sendall(f"CONNECT a.test:{origin.port} HTTP/1.1\r\n\r\n".encode())
    read_until(client)
    if not protocol:
        return client
    context = ssl.create_default_context(cafile=proxy.ca)
    context.set_alpn_protocols([protocol])
    return context.wrap_socket(client, server_hostname="a.test")


def round_trip(proxy):
    """Returns once the proxy's loop has turned, and so has read what it means to."""
    with socket.create_connection(("127.0.0.1", proxy.port), PATIENCE) as other:
        other.sendall(b"GET / HTTP/1.0\r\n\r\n")
        assert b" 400 " in read_all(other)


def send_until_stopped(proxy, connection, block=BLOCK):
    """How many bytes of `LARGE` were taken."""
    sent = stalls = 0
    connection.setblocking(False)
    while sent < LARGE and stalls < ROUND_TRIPS:
        try:
            sent += connection.send(memoryview(block)[sent % len(block) :])
            stalls = 0
        except BlockingIOError:
            round_trip(proxy)
            stalls += 1
    connection.settimeout(PATIENCE)
    return sent


def drain(connection):
    return sum(map(len, iter(lambda: connection.recv(1 << 20), b"")))


SHAPES = {
    "download": ("allow_http", b"HTTP/1.1 200 OK\r\n\r\n"),
    "websocket": ("allow_http", b"HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\n\r\n"),
    "raw": ("allow_tcp", b"raw\r\n\r\n"),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_a_slow_reader_slows_the_server(net, start, shape):
    rule, head = SHAPES[shape]
    stopped = SimpleQueue()

    def flood(connection):
        read_until(connection)
        connection.sendall(head)
        stopped.put(sent := send_until_stopped(proxy, connection))
        for at in range(sent, LARGE, len(BLOCK)):
            connection.sendall(BLOCK[: LARGE - at])

    proxy = start(origin := net.raw(flood), rule)
    with connect(proxy, origin) as client:
        client.sendall(b"GET / HTTP/1.1\r\nHost: a.test\r\nUpgrade: websocket\r\n\r\n")
        assert stopped.get(timeout=PATIENCE) < BUFFERED
        read_until(client)
        assert drain(client) == LARGE


def test_a_slow_http2_stream_holds_up_neither_memory_nor_its_neighbours(net, start):
    origin = net.raw(serve_http2, net.authority.context("a.test", protocols=["h2"]))
    client = Http2End(connect(start(origin), origin, "h2"), client_side=True)
    client.h2.increment_flow_control_window(1 << 30)

    def read_out(stream):
        client.h2.increment_flow_control_window(1 << 30, stream)
        while True:
            for event in client.read():
                if isinstance(event, h2.events.DataReceived):
                    sizes[event.stream_id] += len(event.data)
                elif isinstance(event, h2.events.StreamEnded):
                    return

    size = 64 * len(BLOCK)
    slow, fast = (client.get("a.test", f"/bytes/{size}") for _ in range(2))
    sizes = {slow: 0, fast: 0}
    read_out(fast)
    assert sizes == {slow: 65535, fast: size}
    read_out(slow)
    assert sizes[slow] == size


UPLOAD = b"PUT / HTTP/1.1\r\nHost: a.test\r\nContent-Length: %d\r\n\r\n" % LARGE


@pytest.mark.parametrize(
    ("rule", "head"),
    [(None, UPLOAD), (None, b"\0raw"), ("allow_http", UPLOAD)],
    ids=["held", "held raw", "slow server"],
)
def test_an_upload_that_cannot_move_is_stopped(net, start, rule, head):
    release = Event()
    origin = net.raw(lambda _: release.wait(PATIENCE))
    with connect(proxy := start(origin, rule), origin) as client:
        client.sendall(head)
        if rule:
            eventually(lambda: origin.connections)
        assert send_until_stopped(proxy, client) < BUFFERED
    release.set()


def test_a_held_http2_upload_is_stopped(net, start):
    origin = net.origin()
    client = Http2End(connect(start(origin, None), origin, "h2"), client_side=True)
    head = {":method": "PUT", ":scheme": "https", ":authority": "a.test", ":path": "/"}
    client.h2.send_headers(1, list(head.items()))
    sent = stalls = 0
    while sent < LARGE and stalls < ROUND_TRIPS:
        while size := min(client.h2.local_flow_control_window(1), 16384):
            client.h2.send_data(1, BLOCK[:size])
            sent, stalls = sent + size, 0
        client.h2.ping(bytes(8))
        while not any(isinstance(event, h2.events.PingAckReceived) for event in client.read()):
            pass
        stalls += 1
    assert sent < 4 * len(BLOCK)


def test_a_denied_upload_is_discarded(net, start):
    origin = net.origin()
    with connect(start(origin, "deny"), origin, "http/1.1") as client:
        client.sendall(UPLOAD)
        for _ in range(LARGE // len(BLOCK)):
            client.sendall(BLOCK)
        assert read_until(client).startswith(b"HTTP/1.1 403")


def test_requests_pipelined_behind_a_held_one_are_not_read(net, start):
    origin = net.origin()
    with connect(proxy := start(origin, None), origin) as client:
        requests = b"GET / HTTP/1.1\r\nHost: a.test\r\n\r\n" * 30000
        assert send_until_stopped(proxy, client, requests) < BUFFERED


async def test_five_hundred_connections_at_once_all_finish(net, start):
    open_files_up_to_the_hard_limit()
    everyone = asyncio.Barrier(500)

    async def serve(_):
        await everyone.wait()
        return web.Response(body=b"hello")

    await (runner := web.ServerRunner(web.Server(serve))).setup()
    context = net.authority.context("a.test")
    await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=context, backlog=1024).start()
    origin = SimpleNamespace(port=runner.addresses[0][1])
    proxy = start(origin, growth=100)
    connector = aiohttp.TCPConnector(limit=0, ssl=ssl.create_default_context(cafile=proxy.ca))

    async def fetch():
        async with session.get(f"https://a.test:{origin.port}/", proxy=proxy.url) as response:
            return await response.read()

    async with aiohttp.ClientSession(
        connector=connector, timeout=aiohttp.ClientTimeout()
    ) as session:
        assert await asyncio.gather(*(fetch() for _ in range(500))) == [b"hello"] * 500
    await runner.cleanup()
