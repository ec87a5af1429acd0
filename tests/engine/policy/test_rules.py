from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from crenel.engine.policy.rules import parse_rule, rule_line
from crenel.engine.util.errors import CrenelError
from support.policies import http, policy, seeded, tcp


@pytest.mark.parametrize(
    "line",
    [
        "net allow_http a.test",
        "NET Allow_HTTP 'A.Test.'",
        '\tnet   allow_http "https://a.test/"\r\n',
        'net allow_http "a.test" * # it\'s "ours"',
    ],
)
def test_spellings_of_one_rule(line):
    assert parse_rule(line, "here").text == 'net allow_http "a.test"'


@pytest.mark.parametrize(
    ("line", "text"),
    [
        ("net deny a.test put, post /x/**", 'net deny "a.test" POST,PUT "/x/**"'),
        ("net allow_tcp [0::1]:22", 'net allow_tcp "[::1]:22"'),
        ("net allow_http *.Bücher.test:*", 'net allow_http "*.xn--bcher-kva.test:*"'),
        ("net mute_hosts a.test b.test:81", 'net mute_hosts "a.test" "b.test:81"'),
        ("net deny a.test '/a b/\"ü'", 'net deny "a.test" "/a%20b/%22%C3%BC"'),
    ],
)
def test_canonical_text(line, text):
    assert parse_rule(line, "here").text == text


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("", "not a rule"),
        ("net deny", "not a rule"),
        ('fs deny ".env"', "only a net rule"),
        ('exec deny "sudo"', "only a net rule"),
        ("net alow_http a.test", "Did you mean allow_http"),
        ("net allow a.test", "Did you mean allow_http or allow_private or allow_tcp"),
        ("net deny a.test DELTE", "Did you mean DELETE"),
        ("net deny a.test b.test", "one host"),
        ("net deny a.test /a /b", "one host"),
        ("net deny “a.test”", "not a host"),
        ('net deny "a.test', "quote"),
        ("net deny a.test\nnet deny b.test", "one line"),
        ("net deny https://a.test/admin", "word of its own"),
        ("net deny ftp://a.test", "no scheme"),
        ("net deny a*.test", "start of a name"),
        ("net deny *.10.0.0.1", "no wildcard"),
        ("net deny a.test /x?y=1", "query"),
        ("net deny a.test /x**", "whole segments"),
        ("net deny a.test /*/../x", "cannot also hold"),
        ("net allow_tcp a.test:22 GET", "no method or path"),
        pytest.param("net deny a.test /" + "x" * 20_000, "at most", id="long"),
    ],
)
def test_errors_name_the_place_and_the_cause(line, cause):
    with pytest.raises(CrenelError, match=f"^agent.yaml:7: .*{cause}"):
        parse_rule(line, "agent.yaml:7")


def test_a_password_in_a_rule_is_not_repeated():
    with pytest.raises(CrenelError) as raised:
        parse_rule("net allow_http https://me:hunter2@a.test", "here")
    assert "hunter2" not in str(raised.value)


def test_lines_for_a_request():
    request = http("api.a.test", "/a*b", "POST")
    assert rule_line(request) == 'net allow_http "api.a.test"'
    assert rule_line(request, applies_to="wildcard") == 'net allow_http "*.a.test"'
    assert rule_line(request, allow=False, applies_to="path") == (
        'net deny "api.a.test" POST "/a%2Ab"'
    )
    assert rule_line(http("[::1]:81")) == 'net allow_http "[::1]:81"'
    assert rule_line(tcp("a.test:443")) == 'net allow_tcp "a.test:443"'


@pytest.mark.parametrize(
    ("asked", "applies_to"),
    [
        (http("a.test"), "wildcard"),
        (tcp("a.test:22"), "path"),
        (http(method="*"), "path"),
        (http(path="*", method="OPTIONS"), "path"),
        (http(path="/" + "x" * 20_000), "path"),
    ],
)
def test_no_line_is_given_in_place_of_one_that_cannot_be_written(asked, applies_to):
    with pytest.raises(CrenelError):
        rule_line(asked, applies_to=applies_to)


WORDS = st.sampled_from(
    ["a.test", '"*.B.test:81"', "'[::1]'", "*", "get", "PUT,post", "/**", '"/a b/*"', "/%", "#"]
) | st.text(max_size=6)


@seeded
@given(
    st.sampled_from(["allow_http", "allow_tcp", "deny", "mute_hosts"]), st.lists(WORDS, max_size=3)
)
def test_a_line_is_refused_or_its_text_means_the_same(action, words):
    try:
        rule = parse_rule(" ".join(["net", action, *words]), "here")
    except CrenelError:
        return
    assert parse_rule(rule.text, "here") == rule
    assert rule.text.isascii() and rule.text.isprintable()


PIECES = st.sampled_from([*"/*'\" #?\\;.%aü\n", "**", "..", "%2f", "%2A", "\udcff"])


@seeded
@given(st.lists(PIECES, max_size=8).map("".join))
def test_a_path_line_covers_its_request_and_nothing_beside_it(tail):
    request = http(path=f"/{tail}")
    allowing = policy(rule_line(request, applies_to="path"))
    assert allowing.decide(request).action == "allow"
    denying = policy(rule_line(request, allow=False, applies_to="path"))
    assert denying.decide(request).action == "deny"
    others = {f"/{tail}x", f"/{tail}/", f"/{tail.replace('*', 'x')}"} - {request.path}
    for other in [*(replace(request, path=path) for path in others), http(path="/", method="PUT")]:
        assert allowing.decide(other).action == "unlisted"
