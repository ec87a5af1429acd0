import pytest
from hypothesis import given
from hypothesis import strategies as st

from crenel.engine.policy.hosts import normalise, split_destination, wildcard_for
from crenel.engine.util.errors import CrenelError
from support.policies import seeded


@pytest.mark.parametrize(
    ("text", "host"),
    [
        ("A.TEST", "a.test"),
        ("a.test.", "a.test"),
        ("BÜCHER.test", "xn--bcher-kva.test"),
        ("XN--bcher-kva.test.", "xn--bcher-kva.test"),
        ("ａ。test", "a.test"),
        ("faß.test", "xn--fa-hia.test"),
        ("my_service", "my_service"),
        ("[2001:DB8:0:0::1]", "2001:db8::1"),
        ("::ffff:10.0.0.1", "10.0.0.1"),
        ("0x7f.1", "127.0.0.1"),
        ("2130706433", "127.0.0.1"),
        ("0177.0.0.1.", "127.0.0.1"),
        ("１２７.0.0.1", "127.0.0.1"),
    ],
)
def test_every_spelling_has_one_form(text, host):
    assert normalise(text) == host


@pytest.mark.parametrize(
    "text",
    [
        *("", ".", "a..test", "a.test..", "a b", "a.test\n", "a.test/x", "a\0.test", "*.a.test"),
        *("a.test:80", "[a.test]", "[::1", "fe80::1%eth0", "1.2.3.4.5", "256.1.1.1", "a.1"),
        *("a" * 64, "a." * 200, "\udcff", "a／b.test"),
    ],
)
def test_what_is_no_host_is_refused(text):
    with pytest.raises(CrenelError):
        normalise(text)


@pytest.mark.parametrize(
    ("text", "parts"),
    [("A.test:81", ("a.test", 81)), ("::1", ("::1", None)), ("[::1]:22", ("::1", 22))],
)
def test_destinations(text, parts):
    assert split_destination(text) == parts


@pytest.mark.parametrize("port", ["", "0", "65536", "-1", "http", "８０", "9" * 5000])
def test_bad_ports(port):
    with pytest.raises(CrenelError, match="not a port"):
        split_destination(f"a.test:{port}")


@pytest.mark.parametrize(
    ("host", "wildcard"),
    [
        ("api.a.test", "*.a.test"),
        ("www.example.co.uk", "*.example.co.uk"),
        ("a.test", None),
        ("example.co.uk", None),
        ("someone.github.io", None),
        ("shop.anything.ck", None),
        ("a.xn--55qx5d.cn", None),
        ("sts.amazonaws.com", None),
        ("10.1.2.3", None),
        ("2001:db8::1", None),
    ],
)
def test_no_wildcard_covers_a_public_suffix(host, wildcard):
    assert wildcard_for(host) == wildcard


@seeded
@given(st.text() | st.text("aB0x9.:[]f-_ü", max_size=12) | st.ip_addresses().map(str))
def test_normalising_refuses_or_reaches_a_fixed_point(text):
    try:
        host = normalise(text)
    except CrenelError:
        return
    assert host.isascii()
    assert normalise(host) == normalise(host.upper()) == host
