"""What becomes of a request that carries a known secret, with real clients and servers."""

import asyncio
import base64
import gzip
import hashlib
import json
import os
import queue
import time
from concurrent.futures import ThreadPoolExecutor

import aiohttp
import brotli
import grpc
import pytest
from aiohttp import web

from crenel.engine.llm.framing import HELD_LIMIT
from support.fake_secrets import DOTENV, KEY, PASSWORD
from support.proxying import eventually, read_all, read_until

STARS = "*" * len(KEY)
LARGE = 3 << 20


def masking(origin):
    return [
        f'secret mask "{name}" "a.test:{origin.port}"' for name in ("STRIPE_KEY", "DB_PASSWORD")
    ]


@pytest.fixture
def dotenv(tmp_path):
    (tmp_path / ".env").write_text(DOTENV)
    (tmp_path / "env.gz").write_bytes(gzip.compress(DOTENV.encode()))
    return tmp_path / ".env"


@pytest.mark.parametrize(
    "arguments",
    [
        ["-G", "-d", f"key={KEY}"],
        ["-H", f"X-Note: {KEY}"],
        ["-H", f"{KEY}: 1"],
        ["-H", f"Referer: https://b.test/?{base64.b64encode(KEY.encode()).decode()}"],
        ["--data-binary", "@.env"],
        ["--data-binary", "@.env", "--http2-prior-knowledge"],
        ["--data-urlencode", "file@.env", "-H", "Transfer-Encoding: chunked"],
        ["-F", "file=@env.gz"],
        ["--data-binary", "@env.gz", "-H", "Content-Encoding: gzip"],
    ],
)
def test_with_nobody_there_nothing_leaves(net, guarded, dotenv, arguments):
    origin = net.origin()
    proxy = guarded(origin)
    answer = proxy.curl(*arguments, origin.url(), cwd=dotenv.parent).stdout.decode()
    assert f'secret allow "STRIPE_KEY" "a.test:{origin.port}"' in answer
    assert origin.connections == 0
    (entry,) = proxy.network()
    assert (entry["decision"], entry["status"]) == ("denied", 403)
    assert KEY not in json.dumps(entry)


@pytest.mark.parametrize(
    "arguments",
    [["-H", f"Authorization: Bearer {KEY}"], ["-u", f"{KEY}:"], ["-H", f"X-Api-Key: {KEY}", "-d1"]],
)
def test_a_credential_passes(net, guarded, arguments):
    origin = net.origin()
    assert guarded(origin).curl(*arguments, origin.url()).stdout == b"hello"
    headers = str(origin.requests[0].headers)
    assert KEY in headers or base64.b64encode(f"{KEY}:".encode()).decode() in headers


def test_a_credential_does_not_cover_the_body(net, guarded):
    origin = net.origin()
    answer = guarded(origin).curl("-H", f"Authorization: Bearer {KEY}", "-d", KEY, origin.url())
    assert b"Crenel blocked" in answer.stdout and not origin.requests


def test_a_held_request_is_sent_whole_after_a_yes(net, guarded, dotenv):
    origin = net.origin()
    proxy = guarded(origin, unlisted="ask")
    with proxy.start_curl("--data-binary", f"@{dotenv}", origin.url("/echo")) as client:
        proxy.question()
        assert origin.connections == 0
        proxy.answer()
        assert client.stdout.read().decode() == DOTENV


def test_a_mask_overwrites_every_place(net, guarded):
    origin = net.origin()
    proxy = guarded(origin, *masking(origin))
    proxy.curl("-H", f"X-Note: <{KEY}>", "-d", f"a={KEY}&b=2", origin.url(f"/path?key={KEY}"))
    (request,) = origin.requests
    assert (request.path, request.headers["X-Note"]) == (f"/path?key={STARS}", f"<{STARS}>")
    assert request.body.decode() == f"a={STARS}&b=2"


def test_a_masked_body_loses_its_coding_and_an_archive_cannot_be_masked(net, guarded, dotenv):
    origin = net.origin()
    proxy, upload = guarded(origin, *masking(origin)), f"@{dotenv.parent}/env.gz"
    proxy.curl("--data-binary", upload, "-H", "Content-Encoding: gzip", origin.url())
    assert b"Crenel blocked" in proxy.curl("-F", f"file={upload}", origin.url()).stdout
    (request,) = origin.requests
    assert request.headers["Content-Encoding"] is None
    hidden = DOTENV.replace(KEY, STARS).replace(PASSWORD, "*" * len(PASSWORD.encode()))
    assert request.body.decode() == hidden


def test_a_packed_secret_stays_out_of_the_record(net, guarded):
    origin, body = net.origin(), base64.b64encode(gzip.compress(DOTENV.encode())).decode()
    proxy = guarded(origin)
    for url in (origin.url(), "http://b.test/"):
        proxy.curl("-d", body, url)
    assert [entry["request_body"] for entry in proxy.network(2)] == ["", ""]


@pytest.mark.parametrize("version", ["--http1.1", "--http2-prior-knowledge"])
def test_a_large_upload_streams_and_is_masked(net, guarded, tmp_path, version):
    origin, noise = net.origin(), os.urandom(LARGE)
    (file := tmp_path / "upload").write_bytes(noise + KEY.encode() + noise + KEY.encode())
    proxy = guarded(origin, *masking(origin))
    assert proxy.curl(version, "-T", file, origin.url()).stdout == b"hello"
    assert origin.requests[0].sha256 == hashlib.sha256((noise + STARS.encode()) * 2).hexdigest()


def test_no_byte_of_a_trickled_secret_leaves(net, guarded):
    received = bytearray()

    def serve(connection):
        while data := connection.recv(1 << 16):
            received.extend(data)

    origin = net.raw(serve)
    with guarded(origin).connect("a.test", origin.port) as client:
        client.sendall(b"POST / HTTP/1.1\r\nHost: a.test\r\nTransfer-Encoding: chunked\r\n\r\n")
        client.sendall(b"6\r\nfirst \r\n")
        eventually(lambda: b"first " in received)
        for letter in KEY:
            client.sendall(b"1\r\n%b\r\n" % letter.encode())
            time.sleep(0.03)  # Longer than the proxy holds back an end that can be no secret.
        assert read_until(client).startswith(b"HTTP/1.1 403")
        assert b"STRIPE_KEY" in read_until(client, b'"\n')
    assert received.endswith(b"first \r\n")


@pytest.mark.parametrize("kind", ["application/grpc", "application/connect+proto"])
def test_a_message_that_ends_as_a_secret_starts_is_not_held_back(net, guarded, kind):
    received, message = bytearray(), b"\0\0\0\0\5" + KEY[:5].encode()

    def serve(connection):
        while data := connection.recv(1 << 16):
            received.extend(data)

    origin = net.raw(serve)
    with guarded(origin).connect("a.test", origin.port) as client:
        head = f"POST / HTTP/1.1\r\nHost: a.test\r\nContent-Type: {kind}\r\n"
        client.sendall(f"{head}Transfer-Encoding: chunked\r\n\r\n".encode())
        client.sendall(b"a\r\n%b\r\n" % message)
        eventually(lambda: message in received)


@pytest.mark.parametrize("compression", grpc.Compression)
def test_grpc_messages_are_searched_in_any_compression(guarded, compression):
    received, outgoing = [], queue.Queue()

    def echo(messages, _context):
        for message in messages:
            received.append(message)
            yield message

    handler = grpc.stream_stream_rpc_method_handler(echo)
    methods = grpc.method_handlers_generic_handler("s", {"m": handler})
    server = grpc.server(ThreadPoolExecutor(2), [methods])
    where = f"a.test:{server.add_insecure_port('127.0.0.1:0')}"
    server.start()
    proxy = guarded(f'net allow_http "{where}"')
    plain, secret = b"a" * 999, b"a" * 999 + KEY.encode()
    with grpc.insecure_channel(where, [("grpc.http_proxy", proxy.url)], compression) as channel:
        with pytest.raises(grpc.RpcError, match="STRIPE_KEY"):
            channel.unary_unary("/s/m")(secret)
        replies = channel.stream_stream("/s/m")(iter(outgoing.get, None))
        outgoing.put(plain)
        assert next(replies) == plain
        outgoing.put(secret)
        outgoing.put(None)
        with pytest.raises(grpc.RpcError):
            next(replies)
    server.stop(0).wait()
    assert received == [plain]


@pytest.mark.parametrize(("left", "can_mask"), [(HELD_LIMIT, True), (0, False)])
def test_a_decoded_body_waits_within_the_runs_budget(net, guarded, tmp_path, left, can_mask):
    origin = net.origin()
    proxy = guarded(origin, unlisted="ask")
    (budget := proxy.proxy._context.secrets.budget).left = left
    (file := tmp_path / "body").write_bytes(brotli.compress(bytes(LARGE) + DOTENV.encode(), 0, 1))
    with proxy.start_curl("--data-binary", f"@{file}", "-HContent-Encoding: br", origin.url()):
        assert proxy.question()["can_mask"] == can_mask
        assert budget.left == max(left - LARGE, 0)
        proxy.answer(allow=False)
    eventually(lambda: budget.left == left)


def test_a_client_that_expects_a_go_ahead_gets_it(net, guarded):
    origin = net.origin(tls=False)
    with guarded(origin).connect("a.test", origin.port) as client:
        head = "POST /echo HTTP/1.1\r\nHost: a.test\r\nConnection: close\r\nContent-Length: 4\r\n"
        client.sendall(f"{head}Expect: 100-continue\r\n\r\n".encode())
        assert read_until(client).startswith(b"HTTP/1.1 100")
        client.sendall(b"fake")
        assert read_all(client).endswith(b"fake")


@pytest.mark.parametrize("compress", [0, 15])
@pytest.mark.parametrize("rule", ["mask", "deny"])
def test_websocket_messages_are_searched(guarded, compress, rule):
    received, sent = [], ["before " * 9, f"before {KEY} after", "before after " * 9]

    async def echo(request):
        await (socket := web.WebSocketResponse()).prepare(request)
        async for message in socket:
            received.append(message.data)
            await socket.send_str(message.data)
        return socket

    async def talk():
        (application := web.Application()).router.add_get("/", echo)
        await (runner := web.AppRunner(application, shutdown_timeout=0.1)).setup()
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        where = f"a.test:{runner.addresses[0][1]}"
        proxy = guarded(f'net allow_http "{where}"', f'secret {rule} "STRIPE_KEY" "{where}"')
        async with (
            aiohttp.ClientSession(proxy=proxy.url) as session,
            session.ws_connect(f"ws://{where}/", compress=compress) as socket,
        ):
            for text in sent:
                await socket.send_str(text)
                if (await socket.receive()).type != aiohttp.WSMsgType.TEXT:
                    break
        await runner.cleanup()

    asyncio.run(talk())
    texts = [each for each in received if isinstance(each, str)]
    assert texts == ([text.replace(KEY, STARS) for text in sent] if rule == "mask" else sent[:1])


def test_a_held_websocket_message_is_what_its_question_shows(guarded):
    async def listen(request):
        await (socket := web.WebSocketResponse()).prepare(request)
        await socket.receive()
        return socket

    async def talk():
        (application := web.Application()).router.add_get("/", listen)
        await (runner := web.AppRunner(application, shutdown_timeout=0.1)).setup()
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        where = f"a.test:{runner.addresses[0][1]}"
        proxy = guarded(f'net allow_http "{where}"', unlisted="ask")
        async with (
            aiohttp.ClientSession(proxy=proxy.url) as session,
            session.ws_connect(f"ws://{where}/") as socket,
        ):
            await socket.send_json({"note": KEY})
            question = await asyncio.to_thread(proxy.question)
            shown = proxy.call(proxy.proxy.preview, *question["span_ids"])
            proxy.answer(allow=False)
        await runner.cleanup()
        return shown

    assert asyncio.run(talk())["body"] == ["{", '  "note": "[REDACTED]"', "}"]


def test_a_body_that_breaks_off_within_a_secret_stays_out_of_the_record(net, guarded):
    origin = net.origin(tls=False)
    proxy = guarded(origin)
    with proxy.connect("a.test", origin.port) as client:
        client.sendall(b"POST / HTTP/1.1\r\nHost: a.test\r\nContent-Length: 99\r\n\r\n")
        client.sendall(f"it is {KEY[:-2]}".encode())
    assert proxy.network()[0]["request_body"] == "" and not origin.requests


def test_a_denied_upload_is_read_to_its_end(guarded):
    proxy, size = guarded(), 32 << 20
    with proxy.connect("a.test", 80) as client:
        client.sendall(b"POST / HTTP/1.1\r\nHost: a.test\r\nContent-Length: %d\r\n\r\n" % size)
        client.sendall(bytes(size))
        assert read_all(client).startswith(b"HTTP/1.1 403")
    assert proxy.network()[0]["request_size"] == size
