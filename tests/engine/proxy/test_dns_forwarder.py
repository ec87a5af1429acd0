"""The host's DNS server is a real one on loopback. Only the reading of resolv.conf is a mock."""

import queue
import socketserver
import threading

import pytest
from dns import message, rcode, rrset
from dns.asyncresolver import Resolver

from crenel.engine.proxy import dns_client

SEED = "_mongodb._tcp.c0.db.example.test"
CLUSTER = 'net allow_tcp "*.db.example.test:27017"'
ZONE = {
    (SEED, "SRV"): ["0 0 27017 s0.db.example.test."],
    ("c0.db.example.test", "TXT"): ['"replicaSet=rs"'],
    ("example.test", "MX"): ["10 mail.other.test."],
    ("long.example.test", "TXT"): [f'"{number:0200}"' for number in range(8)],
    ("huge.example.test", "TXT"): [f'"{number:0200}"' for number in range(30)],
}


@pytest.fixture(autouse=True)
def seen(monkeypatch):
    """The queries that have reached the host's DNS server."""
    queries = []

    def serve(request, asker, _):
        query = message.from_wire(request[0])
        (question,), reply = query.question, message.make_response(query)
        queries.append(key := (question.name.to_text(True), question.rdtype.name))
        if key in ZONE:
            reply.answer = [rrset.from_text_list(question.name, 60, "IN", key[1], ZONE[key])]
        else:
            reply.set_rcode(rcode.SERVFAIL if key[0].startswith("broken") else rcode.NXDOMAIN)
        request[1].sendto(reply.to_wire(max_size=65535), asker)

    def resolver():
        made = Resolver(configure=False)
        made.port, made.nameservers = server.server_address[1], ["127.0.0.1"]
        return made

    monkeypatch.setattr(dns_client, "Resolver", resolver)
    with socketserver.UDPServer(("127.0.0.1", 0), serve) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield queries
        server.shutdown()


def ask(served, name, record_type):
    query, replies = message.make_query(name, record_type, use_edns=0), queue.Queue()
    served.call(served.proxy.resolve, query.to_wire(), replies.put)
    reply = message.from_wire(replies.get(timeout=60))
    assert query.is_response(reply)
    return reply.rcode().name, sorted(str(record) for found in reply.answer for record in found)


def test_the_summarys_line_makes_a_mongodb_seed_list_work(net, seen):
    before = net.proxy()
    assert [ask(before, SEED, "SRV") for _ in range(2)] == [("REFUSED", [])] * 2
    assert before.proxy.warnings() == [
        f"DNS query for SRV {SEED} got no answer; allow with: {CLUSTER}"
    ]
    assert seen == []
    after = net.proxy(CLUSTER)
    for key in ((SEED, "SRV"), ("c0.db.example.test", "TXT")):
        assert ask(after, *key) == ("NOERROR", ZONE[key])
    assert after.proxy.warnings() == []


def test_the_summarys_line_makes_any_other_query_work(net, seen):
    before = net.proxy()
    ask(before, "example.test", "MX")
    line = before.proxy.warnings()[0].partition("allow with: ")[2]
    assert ask(net.proxy(line), "EXample.test", "MX") == ("NOERROR", ["10 mail.other.test."])
    assert seen == [("example.test", "MX")]


@pytest.mark.parametrize(
    ("rules", "unlisted", "name", "record_type"),
    [
        ([], "ask", "example.test", "TXT"),
        (["net allow_private example.test"], "auto", "example.test", "TXT"),
        (["net allow_http example.test"], "auto", "data.example.test", "TXT"),
        (["net allow_http example.test"], "auto", "_data._tcp.example.test", "TXT"),
        (["net allow_http example.test"], "auto", "_a._tcp._b._tcp.example.test", "SRV"),
        (["net allow_tcp *:*", "net deny example.test"], "auto", "example.test", "MX"),
        ([CLUSTER, "net deny c0.db.example.test:27017"], "allow", SEED, "SRV"),
        (["net deny c0.db.example.test"], "allow", SEED, "SRV"),
        (["net deny example.test:25"], "allow", "example.test", "MX"),
        (["net mute_hosts example.test"], "allow", "example.test", "MX"),
    ],
)
def test_no_query_leaves_for_a_host_that_is_held_or_denied(
    net, seen, rules, unlisted, name, record_type
):
    served = net.proxy(*rules, unlisted=unlisted)
    assert (ask(served, name, record_type), seen) == (("REFUSED", []), [])
    assert len(served.proxy.warnings()) == ("mute" not in str(rules))


def test_addresses_added_hosts_and_optional_records_stay_local(net, seen):
    served = net.proxy("net allow_tcp *:*")
    for asked in (
        *("example.test AAAA", "example.test HTTPS", "example.test ANY", "app.localhost TXT"),
        *("a.test TXT", "_ldap._tcp.a.test SRV", "_http._tcp.example.test SRV"),
    ):
        assert ask(served, *asked.split()) == ("NOERROR", [])
    assert (seen, served.proxy.warnings()) == ([], [])


def test_a_missing_name_is_an_answer_and_a_failure_is_reported(net):
    served = net.proxy(unlisted="allow")
    assert ask(served, "none.example.test", "TXT") == ("NXDOMAIN", [])
    assert ask(served, "long.example.test", "TXT")[1] == ZONE["long.example.test", "TXT"]
    for name in ("broken.example.test", "huge.example.test"):
        assert ask(served, name, "TXT") == ("SERVFAIL", [])
    assert [line.partition("; ")[2] for line in served.proxy.warnings()] == [
        "the host's DNS servers failed or refused it",
        "the records take over 4096 bytes",
    ]


def test_a_query_that_cannot_be_written_down_does_not_leave(net, seen):
    served = net.proxy(CLUSTER)
    served.call(lambda: (served.recorder.flush(), setattr(served.recorder._appender, "_max_mb", 0)))
    assert (ask(served, SEED, "SRV"), seen) == (("SERVFAIL", []), [])
