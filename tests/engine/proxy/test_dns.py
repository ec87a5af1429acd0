from ipaddress import IPv4Address, IPv4Network

from hypothesis import given, settings
from hypothesis import strategies as st
from mitmproxy.dns import DNSMessage

from crenel.engine.proxy import dns
from crenel.engine.proxy.dns import SYNTHETIC, FakeIpResolver
from support.proxying import dns_query

AAAA = 28


def ask(names, name, kind=1):
    reply = DNSMessage.unpack(names.answer(dns_query(name, kind)))
    assert (reply.id, reply.query, reply.questions[0].name) == (int.from_bytes(b"id"), False, name)
    return reply.response_code, [record.ipv4_address for record in reply.answers]


def test_each_name_keeps_an_address_of_its_own():
    names = FakeIpResolver()
    (_, [first]), (_, [second]) = ask(names, "a.test"), ask(names, "b.test")
    assert SYNTHETIC[255] < first < second and second in SYNTHETIC
    assert SYNTHETIC.is_global  # Or a program's own check against private addresses refuses it.
    assert ask(names, "A.Test") == (0, [first])
    assert (names.name_of(str(first)), names.name_of("192.0.2.1")) == ("a.test", "192.0.2.1")


def test_other_types_have_no_records_and_bad_names_do_not_exist():
    assert ask(FakeIpResolver(), "a.test", AAAA) == (0, [])
    assert ask(FakeIpResolver(), "a b.test") == (3, [])
    assert ask(FakeIpResolver(), "a.invalid") == (3, [])


def test_localhost_is_the_sandboxs_own():
    assert ask(FakeIpResolver(), "app.localhost") == (0, [IPv4Address("127.0.0.1")])


def test_when_addresses_run_out_none_is_given_twice(monkeypatch):
    monkeypatch.setattr(dns, "SYNTHETIC", IPv4Network("198.18.0.0/23"))
    names = FakeIpResolver()
    replies = [ask(names, f"n{number}.test") for number in range(300)]
    assert len({addresses[0] for _, addresses in replies[:255]}) == 255
    assert replies[255:] == [(2, [])] * 45 and ask(names, "n0.test") == replies[0]


@settings(derandomize=True, deadline=None, database=None)
@given(st.binary(max_size=40), st.integers(0, 24))
def test_any_datagram_gets_a_reply_or_none(noise, kept):
    query = dns_query("a.test")[:kept] + noise
    reply = FakeIpResolver().answer(query)
    assert reply is None or (reply[:2] == query[:2] and FakeIpResolver().answer(reply) is None)
