from itertools import permutations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from crenel.engine.policy.rules import parse_rule
from crenel.engine.policy.suggest import suggested_rules
from support.policies import http, policy, seeded, tcp


@pytest.mark.parametrize(
    ("target", "covered", "others"),
    [
        ("a.test", ["A.TEST.", "a.test:80"], ["a.test:81", "xa.test", "x.a.test", "a.test.b"]),
        ("a.test:81", ["a.test:81"], ["a.test"]),
        ("a.test:*", ["a.test:81", "a.test"], ["b.test"]),
        ("*.a.test", ["x.a.test", "x.y.a.test"], ["a.test", "xa.test"]),
        ("bücher.test", ["xn--bcher-kva.test"], ["bucher.test"]),
        ("[2001:db8:0::1]:81", ["[2001:DB8::0001]:81"], ["[2001:db8::2]:81"]),
        ("*", ["a.test", "203.0.113.1"], ["a.test:22"]),
    ],
)
def test_hosts_and_ports(target, covered, others):
    rules = policy(f"net allow_http {target}")
    assert [one for one in covered + others if rules.decide(http(one)).action == "allow"] == covered


def test_no_rules_allow_nothing():
    assert policy().decide(http()).action == policy().decide(tcp("a.test:22")).action == "unlisted"


def test_deny_wins_and_allow_lifts_a_mute_in_any_order():
    lines = ["net allow_http x.a.test GET", "net mute_hosts *.a.test", "net deny *.a.test /admin"]
    asked = [http("x.a.test"), http("x.a.test", "/admin"), http("x.a.test", method="POST")]
    for order in permutations(lines):
        rules = policy(*order)
        assert [rules.decide(one).action for one in asked] == ["allow", "deny", "mute"]


def test_the_verdict_names_the_first_rule_that_decides():
    rules = policy("net deny b.test", "net allow_http * /x/**", "net allow_http a.test")
    assert rules.decide(http(path="/x/y")).rule.origin == "test:2"


def test_adding_rules_leaves_the_policy_as_it_was():
    before = policy()
    after = before.with_rules([parse_rule("net allow_http a.test", "answer")])
    assert (before.decide(http()).action, after.decide(http()).action) == ("unlisted", "allow")


def test_an_earlier_verdict_never_stands_for_another_path_or_method():
    rules = policy("net allow_http *.test", "net deny a.test /admin/**", "net deny b.test DELETE")
    asked = [http(path="/"), http(path="/admin/x"), http("b.test"), http("b.test", method="DELETE")]
    assert [rules.decide(each).action for each in asked * 2] == ["allow", "deny"] * 4


def test_each_kind_of_allow_rule_covers_its_own_kind():
    rules = policy("net allow_tcp a.test:443", "net allow_http b.test", "net allow_private c.test")
    assert rules.decide(tcp("a.test:443")).action == "allow"
    for other in (http("a.test"), tcp("b.test:443"), http("c.test"), tcp("c.test:443")):
        assert rules.decide(other).action == "unlisted"


@pytest.mark.parametrize("denial", ["a.test", "a.test DELETE", "a.test /admin/**", "* POST /x"])
@pytest.mark.parametrize("allowance", [[], ["net allow_tcp a.test:443"]])
def test_a_raw_connection_is_no_way_around_a_deny_rule(denial, allowance):
    rules = policy(f"net deny {denial}", *allowance, "net allow_tcp a.test:22")
    assert rules.decide(tcp("a.test:443")).action == "deny"
    assert rules.decide(tcp("a.test:22")).action == "allow"


def test_a_method_in_lower_case_is_denied_too():
    assert policy("net deny a.test DELETE").decide(http(method="delete")).action == "deny"


def test_thousands_of_rules():
    hosts = [f"net allow_http h{n}.test" for n in range(3000)]
    rules = policy(*hosts, *(f"net allow_http a.test /p{n}/**" for n in range(3000)))
    assert rules.decide(http("h2999.test")).rule.origin == "test:3000"
    assert rules.decide(http(path="/p299/9")).rule.origin == "test:3300"
    assert rules.decide(http(path="/p3000")).action == "unlisted"


NAMES = st.lists(st.sampled_from(["a", "b", "ab", "c", "d"]), min_size=1, max_size=4)


@seeded
@given(NAMES, NAMES)
def test_a_wildcard_covers_what_lies_strictly_beneath_it(parent, labels):
    verdict = policy(f"net allow_http *.{'.'.join(parent)}").decide(http(".".join(labels)))
    beneath = len(labels) > len(parent) and labels[-len(parent) :] == parent
    assert (verdict.action == "allow") == beneath


def test_suggestions_are_few_and_narrow():
    asked = [http("a.test"), http("a.test:80", method="POST"), http("b.test:81"), tcp("b.test:22")]
    asked += [http(f"n{n}.cdn.c.test") for n in range(4)] + [http("deep.n1.cdn.c.test")]
    assert [rule.text for rule in suggested_rules(asked)] == [
        'net allow_http "a.test"',
        'net allow_http "b.test:81" GET,HEAD',
        'net allow_tcp "b.test:22"',
        'net allow_http "*.cdn.c.test" GET,HEAD',
    ]


def test_suggestions_put_no_wildcard_over_strangers():
    assert len(suggested_rules(http(f"user{n}.github.io") for n in range(9))) == 9


HOSTS = NAMES.map(lambda labels: ".".join([*labels[:2], "x.test"]))
PLACES = st.tuples(HOSTS, st.sampled_from([":80", ":443", ":81"])).map("".join)


@seeded
@given(st.lists(st.builds(http, PLACES, method=st.sampled_from(["GET", "PUT"])) | PLACES.map(tcp)))
def test_suggestions_cover_every_request(asked):
    rules = policy(*(rule.text for rule in suggested_rules(asked)))
    assert all(rules.decide(one).action == "allow" for one in asked)
