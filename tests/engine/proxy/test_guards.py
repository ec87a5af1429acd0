import socket
import ssl
from contextlib import suppress

import pytest

from crenel.engine.policy.policy import Policy
from crenel.engine.proxy.http import headers as header_checks
from support.origins import OriginAuthority
from support.proxying import eventually, read_all, read_until


def guards(entry):
    return entry["decision_trace"]["guards"]


@pytest.fixture
def both(net):
    """One server under two allowed names."""
    origin = net.origin("a.test", "b.test")
    return origin, net.proxy(origin, f'net allow_http "b.test:{origin.port}"')


@pytest.mark.parametrize("host", ["b.test", "a.test:1", "a.test@b.test", "xa.test"])
def test_another_host_header_is_refused(both, host):
    origin, served = both
    refusal = served.curl(origin.url(), "-H", f"Host: {host}").stdout
    assert b"Host header names" in refusal and b"net allow_tcp" in refusal
    assert (guards(served.network()[0]), origin.connections) == (["host_mismatch"], 0)


def test_another_server_name_is_refused(both):
    origin, served = both
    raw = served.connect("a.test", origin.port)
    with served.client_context().wrap_socket(raw, server_hostname="b.test") as client:
        client.sendall(b"GET / HTTP/1.0\r\nHost: a.test\r\n\r\n")
        assert b"TLS server name names b.test" in read_all(client)
    assert origin.connections == 0


@pytest.mark.parametrize("name", ["A.TEST", "a.test.", "bücher.test", "xn--bcher-kva.test"])
def test_spellings_of_one_name_agree(net, name):
    origin = net.origin("a.test", "xn--bcher-kva.test")
    served = net.proxy(origin, f'net allow_http "bücher.test:{origin.port}"')
    result = served.curl(f"https://{name}:{origin.port}/", env={"LC_ALL": "C.UTF-8"})
    assert result.stdout == b"hello", result.stderr


def test_a_redirect_is_decided_afresh(net):
    first, second = net.origin(), net.origin("b.test")
    served = net.proxy(first)
    assert b"blocked b.test" in served.curl("-L", first.url(f"/redirect?{second.url()}")).stdout
    assert second.connections == 0


AMBIGUOUS = {
    "two hosts": "GET / HTTP/1.1\r\nHost: a.test\r\nHost: b.test",
    "another URL": "GET http://b.test/ HTTP/1.1\r\nHost: a.test",
    "two lengths": "POST / HTTP/1.1\r\nContent-Length: 0\r\nTransfer-Encoding: chunked",
    "bad length": "POST / HTTP/1.1\r\nContent-Length: -1",
    "bare return": "GET / HTTP/1.1\r\nX: y\rHost: b.test",
    "folded": "GET / HTTP/1.1\r\nX: y\r\n Host: b.test",
    "space in a name": "GET / HTTP/1.1\r\nHost : b.test",
    "fragment": "GET /private#/ HTTP/1.1",
    "inner connect": "CONNECT b.test:443 HTTP/1.1",
}


@pytest.mark.parametrize("case", AMBIGUOUS)
def test_a_request_with_two_readings_is_refused(net, case):
    origin = net.origin(tls=False)
    served = net.proxy(origin)
    with served.connect("a.test", origin.port) as client:
        client.sendall(f"{AMBIGUOUS[case]}\r\n\r\n".encode())
        assert read_until(client).startswith((b"HTTP/1.1 403", b"HTTP/1.1 400"))
    assert (served.network()[0]["decision"], origin.connections) == ("denied", 0)


def test_an_upgrade_that_would_hide_requests_is_not_passed_on(net):
    origin = net.origin(tls=False)
    served = net.proxy(origin)
    assert served.curl("-p", "--http2", origin.url()).stdout == b"hello"
    assert "Upgrade" not in origin.requests[0].headers


@pytest.mark.parametrize("line", [b"GET / HTTP/1.1", b"GET ftp://a.test:21/ HTTP/1.1", b"nonsense"])
def test_the_proxy_itself_is_not_a_destination(net, line):
    served = net.proxy()
    with socket.create_connection(("127.0.0.1", served.port)) as client:
        client.sendall(line + b"\r\nHost: a.test\r\n\r\n")
        assert read_all(client).startswith(b"HTTP/1.1 400")


def test_endless_headers_are_cut_off(net):
    origin = net.origin(tls=False)
    served = net.proxy(origin)
    with served.connect("a.test", origin.port) as client, pytest.raises(ConnectionError):
        client.sendall(b"GET / HTTP/1.1\r\n" + b"X: y\r\n" * 5_000_000)
    assert "longer than" in eventually(lambda: served.events("net.malformed"))[0]["msg"]


def test_an_allowed_name_that_resolves_to_loopback_is_refused_with_a_hint(net):
    origin = net.origin("public.test")
    served = net.proxy(f'net allow_http "{origin.destination}"')
    served.loop.zone["public.test"] = ["127.0.0.1"]
    assert b"--add-host" in served.curl(origin.url()).stdout
    [entry] = served.network()
    assert (entry["decision"], guards(entry), origin.connections) == ("denied", ["address"], 0)


def test_the_connection_goes_to_an_address_that_was_checked(net, monkeypatch):
    origin = net.origin("public.test")
    served = net.proxy(f'net allow_http "{origin.destination}"')
    served.loop.zone["public.test"] = ["127.0.0.2", "127.0.0.3", "127.0.0.1"]
    # Only loopback is in reach here, so one of its addresses plays the forbidden one.
    monkeypatch.setattr(
        "crenel.engine.proxy.dialler.address_refusal",
        lambda *asked, verified: "forbidden" if asked[-1] == "127.0.0.2" else None,
    )
    with socket.create_server(("127.0.0.2", origin.port)) as forbidden:
        assert served.curl(origin.url()).stdout == b"hello"
        forbidden.setblocking(False)
        with pytest.raises(BlockingIOError):
            forbidden.accept()
    assert served.loop.lookups == ["public.test"]


@pytest.mark.parametrize(
    "where", [(Policy, "decide"), (header_checks, "check")], ids=["policy", "proxy"]
)
@pytest.mark.parametrize("tunnel", [["-p"], []], ids=["connect", "plain"])
def test_a_fault_denies_and_is_recorded(net, monkeypatch, where, tunnel):
    origin = net.origin(tls=False)
    served = net.proxy(origin)
    monkeypatch.setattr(*where, lambda *_: 1 / 0)
    assert served.curl("-f", *tunnel, origin.url()).returncode != 0
    [entry] = served.network()
    assert (entry["decision"], guards(entry), origin.connections) == ("denied", ["fault"], 0)


PINNING = {
    "own roots": lambda net: ["--cacert", net.authority.path],
    "pinned key": lambda _: ["--pinnedpubkey", f"sha256//{'A' * 43}="],
}


@pytest.mark.parametrize("how", PINNING)
def test_a_client_that_rejects_the_certificate_is_explained(net, monkeypatch, how):
    monkeypatch.setattr("crenel.engine.proxy.client_connection.HANG_UP_WINDOW", 60)
    origin = net.origin()
    served = net.proxy(origin)
    assert served.curl(origin.url(), *PINNING[how](net)).returncode != 0
    line = f'net allow_tcp "{origin.destination}"'
    assert guards(served.network()[0]) == ["tls_handshake"]
    assert line in served.events("net.denied")[0]["data"]["reason"]
    assert line in str(served.call(served.authorizer.blocked)).replace("\\", "")
    assert net.proxy(line).curl(origin.url(), *PINNING["own roots"](net)).stdout == b"hello"


def failure_of(served, url):
    result = served.curl("-f", url)
    [entry] = served.network()
    [event] = served.events("net.upstream_error")
    assert result.returncode != 0 and entry["error"] == event["msg"]
    return entry["error"]


def test_a_server_with_an_unknown_issuer_is_not_trusted(net):
    origin = net.origin()
    served = net.proxy(origin, upstream_ca=None)
    assert "not trusted" in failure_of(served, origin.url())
    assert origin.requests == []
    (hint,) = served.proxy.warnings()
    assert "set upstream_ca" in hint
    assert net.proxy(hint.split("`")[1]).curl("-k", origin.url()).stdout == b"hello"


def test_a_certificate_for_another_name_is_not_trusted(net):
    origin = net.origin("b.test")
    assert "mismatch" in failure_of(net.proxy(origin), f"https://a.test:{origin.port}/")


def test_ssl_cert_file_is_trusted_beside_the_upstream_ca(net, monkeypatch, tmp_path):
    origin = net.origin()
    monkeypatch.setenv("SSL_CERT_FILE", str(net.authority.path))
    (tmp_path / "other").mkdir()
    served = net.proxy(origin, upstream_ca=OriginAuthority(tmp_path / "other").path)
    assert served.curl(origin.url()).stdout == b"hello"


def test_a_refused_connection_is_an_upstream_error(net):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        destination = f"a.test:{unused.getsockname()[1]}"
        served = net.proxy(f'net allow_http "{destination}"')
        assert "refused" in failure_of(served, f"https://{destination}/")


def test_an_unknown_name_is_an_upstream_error(net):
    assert "not known" in failure_of(net.proxy('net allow_http "no.test"'), "http://no.test/")


CUTS = {
    "sized, closed": ({"Content-Length": 100}, b"short", False),
    "sized, reset": ({"Content-Length": 100}, b"short", True),
    "chunked, closed": ({"Transfer-Encoding": "chunked"}, b"5\r\nshort\r\n", False),
    "unframed, reset": ({}, b"short", True),
}


@pytest.mark.parametrize("tls", [False, True], ids=["http", "https"])
@pytest.mark.parametrize("cut", CUTS)
def test_a_body_that_is_cut_short_fails_in_the_client(net, cut, tls):
    headers, body, reset = CUTS[cut]

    def break_off(handler):
        handler.begin(200, headers)
        handler.wfile.write(body)
        handler.close_connection = True
        if reset:
            handler.reset()

    origin = net.origin(tls=tls)
    origin.routes["/"] = break_off
    assert "a.test" in failure_of(net.proxy(origin), origin.url())


def test_tls_that_ends_without_notice_ends_so_for_the_client(net):
    def vanish(connection):
        read_until(connection)
        connection.sendall(b"HTTP/1.1 200 OK\r\n\r\nperhaps not all")
        connection.shutdown(socket.SHUT_WR)
        read_all(connection)
        raise ConnectionError

    origin = net.raw(vanish, net.authority.context("a.test"))
    served = net.proxy(origin)
    client = served.client_context().wrap_socket(
        served.connect("a.test", origin.port), server_hostname="a.test", suppress_ragged_eofs=False
    )
    client.sendall(b"GET / HTTP/1.1\r\nHost: a.test\r\n\r\n")
    read_until(client, b"perhaps not all")
    with pytest.raises(ssl.SSLError):
        client.recv(1)


def test_a_response_with_endless_headers_is_an_upstream_error(net):
    def babble(connection):
        read_until(connection)
        with suppress(OSError):
            connection.sendall(b"HTTP/1.1 200 OK\r\n" + b"X: y\r\n" * 1_000_000)

    origin = net.raw(babble)
    assert "longer than" in failure_of(net.proxy(origin), f"http://a.test:{origin.port}/")
