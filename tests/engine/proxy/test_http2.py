import shutil
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, takewhile
from queue import SimpleQueue

import grpc
import h2.events
import pytest

from support.fake_secrets import KEY, know_secrets
from support.proxy_http2 import Http2End, serve_http2
from support.proxying import PATIENCE


class Service(grpc.GenericRpcHandler):
    def service(self, details):
        if details.method == "/t/Chat":
            return grpc.stream_stream_rpc_method_handler(lambda parts, _: map(bytes.upper, parts))
        if details.method == "/t/Missing":
            return grpc.unary_unary_rpc_method_handler(
                lambda _, context: context.abort(grpc.StatusCode.NOT_FOUND, "no such thing")
            )
        return grpc.unary_unary_rpc_method_handler(lambda request, _: request[::-1])


@pytest.fixture(params=["tls", "h2c"])
def rpc(net, request):
    """Makes a proxy with the given rules, and a gRPC channel through it."""
    server = grpc.server(ThreadPoolExecutor(8), [Service()])
    pair = net.authority.key_pem, net.authority.certificate_pem("a.test")
    if request.param == "tls":
        port = server.add_secure_port("127.0.0.1:0", grpc.ssl_server_credentials([pair]))
    else:
        port = server.add_insecure_port("127.0.0.1:0")
    server.start()

    def connect(allowed=True):
        served = net.proxy(*[f'net allow_http "a.test:{port}"'] * allowed)
        options = [("grpc.http_proxy", served.url)]
        if request.param == "tls":
            roots = grpc.ssl_channel_credentials(served.ca.read_bytes())
            channel = grpc.secure_channel(f"a.test:{port}", roots, options)
        else:
            channel = grpc.insecure_channel(f"a.test:{port}", options)
        return served, net.stack.enter_context(channel)

    yield connect
    server.stop(0)


def test_grpc_unary_calls_small_large_and_many_at_once(rpc):
    served, channel = rpc()
    call = channel.unary_unary("/t/Reverse")
    requests = [b"abc%d" % number for number in range(150)] + [b"xy" * 1_500_000]
    futures = [call.future(request, timeout=PATIENCE) for request in requests]
    assert [future.result() for future in futures] == [request[::-1] for request in requests]
    entries = served.network(len(requests))
    assert {(e["protocol"], e["status"], e["error"]) for e in entries} == {("HTTP/2", 200, None)}


def test_grpc_streams_both_ways_in_step(rpc):
    _, channel = rpc()
    parts = SimpleQueue()
    replies = channel.stream_stream("/t/Chat")(iter(parts.get, None), timeout=PATIENCE)
    for word in (b"one", b"two"):
        parts.put(word)
        assert next(replies) == word.upper()
    parts.put(None)
    assert list(replies) == [] and replies.code() == grpc.StatusCode.OK


def test_grpc_trailers_only(rpc):
    _, channel = rpc()
    with pytest.raises(grpc.RpcError) as caught:
        channel.unary_unary("/t/Missing")(b"", timeout=PATIENCE)
    assert caught.value.code() == grpc.StatusCode.NOT_FOUND
    assert caught.value.details() == "no such thing"


def test_a_denied_grpc_call_is_told_the_rule(rpc):
    _, channel = rpc(allowed=False)
    with pytest.raises(grpc.RpcError) as caught:
        channel.unary_unary("/t/Reverse")(b"", timeout=PATIENCE)
    assert caught.value.code() == grpc.StatusCode.PERMISSION_DENIED
    assert 'net allow_http "a.test:' in caught.value.details()


def test_http1_is_chosen_when_the_client_offers_both(net):
    origin = net.origin()
    assert net.proxy(origin).curl("--http2", "-w", " %{http_version}", origin.url()).stdout == (
        b"hello 1.1"
    )


@pytest.fixture
def http2_only(net):
    origin = net.raw(serve_http2, net.authority.context("a.test", protocols=["h2"]))
    return net.proxy(origin), f"https://a.test:{origin.port}"


def test_an_http1_client_reaches_a_server_that_speaks_only_http2(http2_only, tmp_path):
    served, url = http2_only
    (tmp_path / "body").write_bytes(bytes(3_000_000))
    upload = served.curl_command("-T", tmp_path / "body", f"{url}/up")[2:]
    result = served.curl(f"{url}/bytes/3000000", "--next", *upload)
    assert (result.returncode, len(result.stdout)) == (0, 3_000_011), result.stderr
    assert result.stdout.endswith(b"got 3000000")


def test_a_first_post_reaches_a_server_that_speaks_only_http2(http2_only):
    served, url = http2_only
    assert [served.curl("-d", "hello", f"{url}/up").stdout for _ in range(2)] == [b"got 5"] * 2


def test_a_post_reaches_a_server_without_alpn_once(net):
    origin = net.origin()
    origin._context = net.authority.context("a.test", protocols=[])
    served = net.proxy(origin)
    assert [served.curl("-d", "hi", origin.url("/echo")).stdout for _ in range(2)] == [b"hi"] * 2
    assert (len(origin.requests), origin.connections) == (2, 3)


def test_a_graceful_goaway_lets_the_open_request_finish(http2_only):
    served, url = http2_only
    assert served.curl(f"{url}/goaway", f"{url}/next").stdout == b"got 0got 0"


def test_a_reset_stream_is_never_passed_as_whole(http2_only):
    served, url = http2_only
    assert served.curl(f"{url}/reset").returncode != 0
    assert "stream reset" in served.network()[0]["error"]


def http2_client(served, port):
    context = served.client_context()
    context.set_alpn_protocols(["h2"])
    connection = context.wrap_socket(served.connect("a.test", port), server_hostname="a.test")
    return Http2End(connection, client_side=True)


def outcomes(client, count):
    """Each stream's status and body."""
    found, ended = {}, 0
    while ended < count:
        for event in client.read():
            if isinstance(event, h2.events.ResponseReceived):
                found[event.stream_id] = [dict(event.headers)[b":status"], b""]
            elif isinstance(event, h2.events.DataReceived):
                found[event.stream_id][1] += event.data
            ended += isinstance(event, h2.events.StreamEnded)
    return [tuple(found[stream]) for stream in sorted(found)]


def test_an_http2_client_reaches_a_server_that_speaks_only_http1(net):
    origin = net.origin()
    client = http2_client(net.proxy(origin), origin.port)
    client.get(origin.destination, "/")
    head = {":method": "POST", ":scheme": "https", ":authority": "a.test", ":path": "/echo"}
    client.h2.send_headers(3, list(head.items()))
    for part, last in [(b"un", False), (b"", False), (b"sized", True)]:
        client.h2.send_data(3, part, end_stream=last)
    assert outcomes(client, 2) == [(b"200", b"hello"), (b"200", b"unsized")]


def test_each_stream_is_checked_by_itself(net):
    origin = net.origin("a.test", "b.test")
    client = http2_client(net.proxy(origin, f'net allow_http "b.test:{origin.port}"'), origin.port)
    client.get(f"b.test:{origin.port}", "/")
    client.get(origin.destination, "/ HTTP/1.1")
    client.get(origin.destination, "/fine")
    assert [status for status, _ in outcomes(client, 3)] == [b"403", b"403", b"200"]
    assert [request.path for request in origin.requests] == ["/fine"]


def test_a_held_stream_does_not_hold_up_the_others(net):
    origin = net.origin()
    served = net.proxy(f'net allow_http "{origin.destination}" GET "/open"', unlisted="ask")
    client = http2_client(served, origin.port)
    client.get(origin.destination, "/held")
    client.get(origin.destination, "/open")
    assert outcomes(client, 1) == [(b"200", b"hello")]
    assert [request.path for request in origin.requests] == ["/open"]
    served.answer()
    assert outcomes(client, 1) == [(b"200", b"hello")]


NODE_SERVER = """
const pem = require("fs").readFileSync(0)
const server = require("http2").createSecureServer({ key: pem, cert: pem })
server.on("stream", (stream) => {
  stream.respond({ ":status": 200 })
  stream.write(Buffer.alloc(1 << 20), () => stream.end())
})
server.listen(0, "127.0.0.1", () => console.log(server.address().port))
"""


@pytest.mark.skipif(not shutil.which("node"), reason="needs Node")
def test_a_megabyte_from_nodes_http2_server_arrives_whole(net):
    node = subprocess.Popen(
        ["node", "-e", NODE_SERVER], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    )
    net.stack.enter_context(node)
    net.stack.callback(node.kill)
    with node.stdin:
        node.stdin.write(net.authority.certificate_pem("a.test") + net.authority.key_pem)
    destination = f"a.test:{int(node.stdout.readline())}"
    result = net.proxy(f'net allow_http "{destination}"').curl(f"https://{destination}/")
    assert (result.returncode, len(result.stdout)) == (0, 1 << 20)


class BothEnds:
    """Holds a client with a `PUT` under way as stream 1, and its server. A `POST` is held."""

    def __init__(self, net):
        accepted, test_is_over = SimpleQueue(), threading.Event()
        origin = net.raw(lambda connection: (accepted.put(connection), test_is_over.wait()))
        net.stack.callback(test_is_over.set)
        self._authority = f"a.test:{origin.port}"
        self.served = net.proxy(origin, f'net ask "{self._authority}" POST', unlisted="ask")
        connection = net.stack.enter_context(self.served.connect("a.test", origin.port))
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.client = Http2End(connection, client_side=True)
        self.begin(1, "PUT")
        self.server = Http2End(accepted.get(timeout=PATIENCE), client_side=False)
        self.server.connection.settimeout(PATIENCE)
        self._events = chain.from_iterable(iter(self.server.read, None))
        self.received_before(h2.events.DataReceived)

    def begin(self, stream, method):
        head = {":method": method, ":scheme": "http", ":authority": self._authority, ":path": "/"}
        self.client.h2.send_headers(stream, [*head.items()])
        self.client.h2.send_data(stream, b"first ")
        self.client.flush()

    def received_before(self, kind):
        return [*takewhile(lambda event: not isinstance(event, kind), self._events)]


def test_a_first_secret_that_is_written_just_before_trailers_does_not_leave(net):
    ends = BothEnds(net)
    known = ends.served.recorder.redactor.known
    known.refresh = lambda: know_secrets(known)
    ends.client.h2.send_headers(1, [("note", KEY)], end_stream=True)
    ends.client.flush()
    assert KEY not in str(ends.received_before(h2.events.StreamEnded))


def test_a_held_body_keeps_its_order_when_its_answer_comes_with_other_reads(net):
    ends = BothEnds(net)
    served, client, server = ends.served, ends.client, ends.server
    ends.begin(3, "POST")
    question = served.question()
    answer = {"question": question["id"], "newest": question["newest"], "allow": True}
    answer |= {"scope": "once", "applies_to": "host", "by": "test"}
    control, person = map(net.stack.enter_context, socket.socketpair())

    def take_answer():
        served.loop.remove_reader(control)
        served.authorizer.answer(answer)

    def send_all_in_one_turn():
        person.send(b"y")
        server.h2.send_headers(1, [(":status", "200")], end_stream=True)
        server.flush()
        client.h2.send_data(3, b"second", end_stream=True)
        client.flush()

    served.call(served.loop.add_reader, control, take_answer)
    served.call(send_all_in_one_turn)
    sent = ends.received_before(h2.events.StreamEnded)
    assert b"".join(getattr(each, "data", b"") for each in sent) == b"first second"
