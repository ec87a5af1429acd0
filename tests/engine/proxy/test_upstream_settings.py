"""The company's proxy and CA, through real runs."""

import base64

import pytest

from support.grants import files_holding

PASSWORD = "Wv5nTq8Lr2"
LOGIN = base64.b64encode(f"dev:{PASSWORD}".encode()).decode()


@pytest.mark.parametrize(
    ("config", "variables", "message"),
    [
        ("upstream_ca: config.yaml", {}, "PEM certificates"),
        ("upstream_proxy: http://dev:hush@p.test:port", {}, "upstream_proxy is not an HTTP"),
        ("", {"HTTPS_PROXY": "socks5://dev:hush@p.test"}, "HTTPS_PROXY names a SOCKS proxy"),
        ("", {"all_proxy": "socks5h://p.test"}, "ALL_PROXY names a SOCKS proxy"),
        ("", {"ALL_PROXY": "socks5://p.test", "NO_PROXY": "*"}, None),
        ("upstream_proxy: http://p.test", {"ALL_PROXY": "socks5://p.test"}, None),
    ],
)
def test_what_cannot_be_used_stops_the_run_before_its_command(
    crenel, bubblewrap, crenel_home, monkeypatch, config, variables, message
):
    crenel_home.mkdir()
    (crenel_home / "config.yaml").write_text(config)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    result = crenel("run", *bubblewrap, "--", "echo", "ran")
    assert (result.returncode, result.stdout) == ((125, "") if message else (0, "ran\n"))
    assert (message or "") in result.stderr and "hush" not in result.stderr


def test_the_proxys_password_is_masked_in_its_answers(net):
    gateway = net.origin(tls=False)
    gateway.routes["http://far.test/"] = lambda handler: handler.reply(
        f"{handler.headers['Proxy-Authorization']} {PASSWORD}".encode()
    )
    url = f"http://dev:{PASSWORD}@127.0.0.1:{gateway.port}"
    result = net.proxy('net allow_http "far.test"', upstream_proxy=url).curl("http://far.test/")
    assert gateway.requests[0].headers["Proxy-Authorization"] == f"Basic {LOGIN}"
    assert result.stdout.decode() == f"Basic {'*' * len(LOGIN)} {'*' * len(PASSWORD)}"


def test_the_proxys_password_is_redacted(crenel, bubblewrap, crenel_home, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", f"http://dev:{PASSWORD}@p.test")
    assert crenel("run", *bubblewrap, "--", "echo", PASSWORD, LOGIN).returncode == 0
    assert not files_holding(crenel_home, PASSWORD, LOGIN)
