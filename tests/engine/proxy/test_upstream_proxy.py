import base64
import select
import socket

import pytest

from crenel.engine.proxy.ca import CertificateAuthority
from crenel.engine.proxy.origin import Origin
from crenel.engine.proxy.tls import TlsContexts
from crenel.engine.proxy.upstream_proxy import UpstreamProxyConfig
from crenel.engine.util.errors import CrenelError
from support.proxying import read_until

PASSWORD = "s3cr@t-word"
LOGIN = base64.b64encode(f"dev:{PASSWORD}".encode())


def company_proxy(net, tls=False):
    """Takes every name to loopback. Returns its URL and the request lines that it has seen."""
    lines = []

    def serve(client):
        head = read_until(client)
        method, where, _ = head.decode().split(maxsplit=2)
        lines.append(f"{method} {where}")
        login = b"Proxy-Authorization: Basic " + LOGIN + b"\r\n"
        if login not in head:
            client.sendall(b"HTTP/1.1 407 Who\r\nContent-Length: 0\r\n\r\n")
            return
        port = int(where.rpartition(":")[2].partition("/")[0])
        with socket.create_connection(("127.0.0.1", port)) as server:
            if method == "CONNECT":
                client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            else:
                server.sendall(head.replace(login, b""))
            while data := (ready := select.select([client, server], [], [])[0][0]).recv(1 << 16):
                (server if ready is client else client).sendall(data)

    origin = net.raw(serve, net.authority.context("a.test") if tls else None)
    scheme = "https" if tls else "http"
    return f"{scheme}://dev:s3cr%40t-word@a.test:{origin.port}", lines


@pytest.mark.parametrize("proxy_tls", [False, True], ids=["http proxy", "https proxy"])
@pytest.mark.parametrize("tls", [False, True], ids=["http", "https"])
def test_requests_go_through_it_and_its_password_goes_nowhere_else(net, tls, proxy_tls):
    origin = net.origin("far.test", tls=tls)
    url, lines = company_proxy(net, proxy_tls)
    served = net.proxy(f'net allow_http "{origin.destination}"', upstream_proxy=url)
    result = served.curl("-i", origin.url("/x"))
    assert result.stdout.endswith(b"hello")
    assert lines == [f"CONNECT {origin.destination}" if tls else f"GET {origin.url('/x')}"]
    assert "Proxy-Authorization" not in served.network()[0]["request_headers"]
    for content in (result.stdout, *(f.read_bytes() for f in served.recorder.folder.iterdir())):
        assert LOGIN not in content and b"s3cr" not in content


def test_the_hosts_variables_name_it_and_raw_tcp_uses_it_too(net, monkeypatch):
    origin = net.origin("far.test")
    url, lines = company_proxy(net)
    with monkeypatch.context() as patch:
        patch.setenv("HTTPS_PROXY", url)
        served = net.proxy(f'net allow_tcp "{origin.destination}"')
    assert served.curl(origin.url(), "--cacert", net.authority.path).stdout == b"hello"
    assert lines == [f"CONNECT {origin.destination}"]


@pytest.mark.parametrize("tls", [False, True], ids=["http", "https"])
def test_a_wrong_password_is_explained(net, tls):
    origin = net.origin("far.test", tls=tls)
    url = company_proxy(net)[0].replace("word", "wrong")
    served = net.proxy(f'net allow_http "{origin.destination}"', upstream_proxy=url)
    assert b"407; check the user and password" in served.curl(origin.url()).stdout


def test_it_hears_nothing_of_denied_added_or_loopback_destinations(net):
    origin = net.origin()
    url, lines = company_proxy(net)
    served = net.proxy(origin, f'net allow_http "127.0.0.1:{origin.port}"', upstream_proxy=url)
    assert served.curl(origin.url()).stdout == b"hello"
    assert b"blocked" in served.curl("https://far.test/").stdout
    assert b"loopback" in served.curl(f"https://127.0.0.1:{origin.port}/").stdout
    assert lines == []


@pytest.mark.parametrize(
    ("no_proxy", "host", "direct"),
    [
        ("*", "a.test", True),
        ("b.test, A.test", "x.a.test", True),
        (".a.test", "a.test", True),
        ("*.a.test", "x.a.test", True),
        ("a.test", "xa.test", False),
        ("a.test:443", "a.test", True),
        ("a.test:8443", "a.test", False),
        ("192.0.2.0/24", "192.0.2.7", True),
        ("192.0.2.0/24,<local>", "a.test", False),
        ("2001:db8::1", "2001:db8::1", True),
    ],
)
def test_no_proxy(monkeypatch, no_proxy, host, direct):
    monkeypatch.setenv("NO_PROXY", no_proxy)
    gateway = UpstreamProxyConfig("proxy.test:3128").proxy_for(
        Origin(host, 443, True), is_http=True
    )
    assert (gateway is None) == direct


@pytest.mark.parametrize("url", ["socks5://dev:hush@p.test", "http://dev:hush@", "dev:hush@p:x"])
def test_a_bad_url_is_reported_without_its_password(url):
    with pytest.raises(CrenelError, match="upstream_proxy") as caught:
        UpstreamProxyConfig(url)
    assert "hush" not in str(caught.value)


def test_a_bad_upstream_ca_is_reported(tmp_path):
    (tmp_path / "text").write_text("not a certificate")
    for name in ("text", "missing"):
        with pytest.raises(CrenelError, match="PEM"):
            TlsContexts(CertificateAuthority("test"), tmp_path / name)
