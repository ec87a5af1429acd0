"""The proxy with a grant, and no sandbox around the client."""

import gzip
import subprocess
import threading
import tracemalloc
import zlib

import brotli
import pytest

from crenel.engine.credentials import store
from crenel.engine.util.decompress import zstd
from support.grants import MASKED, PLACEHOLDER, SECRET, grant
from support.proxying import PATIENCE

RAW = SECRET.encode()
BEARER = ("-H", f"Authorization: Bearer {PLACEHOLDER}")


@pytest.fixture
def origin(net):
    return net.origin()


@pytest.fixture
def served(net, origin):
    return net.proxy(origin, credentials=[grant(origin.destination)])


def page(origin, body, status=200, **headers):
    fields = {name.replace("_", "-"): value for name, value in headers.items()}
    origin.routes["/page"] = lambda handler: handler.reply(body, status, fields)
    return origin.url("/page")


@pytest.mark.parametrize(
    ("coding", "compress"),
    [
        ("gzip", lambda data: gzip.compress(data[:9]) + gzip.compress(data[9:])),
        ("deflate", zlib.compress),
        ("br", brotli.compress),
        ("zstd", zstd.compress),
    ],
)
def test_a_body_that_is_compressed_anyway_arrives_decoded(served, origin, coding, compress):
    url = page(origin, compress(b"<%b>" % RAW), Content_Encoding=coding)
    assert served.curl("--compressed", url, url).stdout.decode() == f"<{MASKED}>" * 2
    assert served.curl("--http1.0", url).stdout.decode() == f"<{MASKED}>"
    assert coding.encode() in served.curl("--head", url).stdout
    assert origin.requests[0].headers.get_all("Accept-Encoding") == ["identity"]
    assert served.network(4)[0]["response_body"] == f"<{MASKED}>"


def test_a_compressed_transfer_coding_is_undone(served, origin):
    def route(handler):
        handler.begin(200, {"Transfer-Encoding": "gzip, chunked"})
        handler.chunk(gzip.compress(RAW))
        handler.chunk(b"")

    origin.routes["/"] = route
    assert served.curl(origin.url()).stdout.decode() == MASKED


@pytest.mark.parametrize(
    ("coding", "status"), [("compress", 200), ("gzip, br", 200), ("gzip", 206)]
)
def test_an_encoding_that_cannot_be_undone_is_refused(served, origin, coding, status):
    result = served.curl("-w%{http_code}", page(origin, RAW, status, Content_Encoding=coding))
    assert result.stdout.endswith(b"could hide a granted secret\n502")


@pytest.mark.parametrize("body", [gzip.compress(RAW)[:-4], RAW], ids=["short", "damaged"])
def test_a_broken_compressed_body_is_never_passed_as_whole(served, origin, body):
    result = served.curl(page(origin, body, Content_Encoding="gzip"))
    assert result.returncode and RAW not in result.stdout
    assert "compressed body" in served.network()[0]["error"]


def test_a_body_that_expands_a_thousandfold_is_never_held_whole(served, origin):
    url = page(origin, gzip.compress(bytes(20_000_000)) * 10, Content_Encoding="gzip")
    tracemalloc.start()
    try:
        result = served.curl("-o/dev/null", "-w%{size_download}", url)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert result.stdout == b"200000000" and peak < 30_000_000


def test_heads_are_masked_interim_ones_too(served, origin):
    def route(handler):
        handler.wfile.write(b"HTTP/1.1 103 Early Hints\r\nLink: %b\r\n\r\n" % RAW)
        handler.wfile.write(b"HTTP/1.1 302 %b\r\nLocation: /?t=%b\r\nX-%b: 1\r\n" % (RAW, RAW, RAW))
        handler.wfile.write(b"Content-Length: 0\r\n\r\n")

    origin.routes["/"] = route
    assert served.curl("-i", origin.url()).stdout.decode().count(MASKED) == 4


def test_a_malformed_response_is_not_quoted_with_the_secret(served, origin):
    origin.routes["/"] = lambda handler: handler.wfile.write(b"%b\r\n\r\n" % RAW)
    result = served.curl(origin.url())
    assert b"Crenel" in result.stdout and RAW not in result.stdout


@pytest.mark.parametrize("gzipped", [False, True])
def test_each_event_arrives_before_the_next_is_sent(served, origin, gzipped):
    arrived, packer = threading.Semaphore(0), zlib.compressobj(wbits=31)

    def route(handler):
        coding = "gzip" if gzipped else "identity"
        handler.begin(200, {"Transfer-Encoding": "chunked", "Content-Encoding": coding})
        for event in (b"data: Zq7\n", b"data: %b\n" % RAW):
            handler.chunk(packer.compress(event) + packer.flush(2) if gzipped else event)
            arrived.acquire(timeout=PATIENCE * 2)

    origin.routes["/"] = route
    with served.start_curl("-N", origin.url()) as curl:
        for expected in ("data: Zq7\n", f"data: {MASKED}\n"):
            assert curl.stdout.readline().decode() == expected
            arrived.release()
        curl.kill()


def test_a_replaced_secret_is_used_and_a_revoked_one_is_not(served, origin):
    served.curl(*BEARER, origin.url())
    grant(origin.destination, secret="the-second-secret")
    url = page(origin, b"%b the-second-secret" % RAW)
    assert served.curl(*BEARER, url).stdout.decode() == f"{MASKED} {'*' * 17}"
    grant(origin.destination, "b.test")
    assert b"Start a new run" in served.curl(*BEARER, url).stdout
    store.file_of("acme").unlink()
    assert b"acme is not granted. Run: crenel grant acme" in served.curl(*BEARER, url).stdout
    sent = [request.headers["Authorization"] for request in origin.requests]
    assert sent == [f"Bearer {SECRET}", "Bearer the-second-secret"]
    assert len(served.events("net.credential_unresolved")) == 2
    assert served.network(4)[-1]["decision_trace"]["guards"] == ["credential"]


def test_no_secret_goes_over_plain_http_another_port_or_to_an_unverified_server(net, origin):
    plain, other = net.origin(tls=False), net.origin()
    credentials = [grant(origin.destination, plain.destination)]
    served = net.proxy(origin, plain, other, credentials=credentials)
    for server in (plain, other):
        served.curl(*BEARER, server.url())
        assert server.requests[0].headers["Authorization"] == f"Bearer {PLACEHOLDER}"
    reasons = [event["data"]["reason"] for event in served.events("net.credential_stray")]
    assert reasons == ["the request is not over TLS", "that is not one of its hosts"]
    wary = net.proxy(origin, credentials=credentials, upstream_ca=None)
    assert b"not trusted" in wary.curl(*BEARER, origin.url()).stdout
    assert not origin.requests and not wary.events("net.credential_used")


def test_two_grants_at_one_host_keep_to_their_own_headers(net, origin):
    second = grant(origin.destination, name="key", secret="the-second-secret", header="X-Key")
    served = net.proxy(origin, credentials=[grant(origin.destination), second])
    served.curl(*BEARER, "-H", f"x-key: {second.grant.placeholder}", origin.url())
    served.curl("-H", f"X-Key: {PLACEHOLDER}", origin.url())
    both, crossed = (request.headers for request in origin.requests)
    assert (both["Authorization"], both["X-Key"]) == (f"Bearer {SECRET}", "the-second-secret")
    assert crossed["X-Key"] == PLACEHOLDER
    assert served.network(2)[0]["decision_trace"]["grant"] == "acme, key"


def test_a_placeholder_deep_in_an_upload_is_flagged(net, origin):
    served = net.proxy(origin, credentials=[grant("b.test")])
    body = bytes(3_000_000) + PLACEHOLDER.encode()
    subprocess.run(served.curl_command("-T-", origin.url("/up")), input=body, capture_output=True)
    assert served.network()[0]["decision_trace"]["stray_placeholder"] == "acme"
