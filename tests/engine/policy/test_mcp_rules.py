"""`mcp` rules are parsed, written back, and decide a tool whatever their order."""

from itertools import permutations

import pytest

from crenel.engine.config.policy_lines import statement_from
from crenel.engine.policy.mcp_tool_use import McpToolUse
from crenel.engine.policy.policy import Policy
from crenel.engine.policy.rules import REMEMBERED, Request, split_words
from crenel.engine.util.errors import CrenelError


def rule(line, origin="test"):
    return statement_from(split_words(line), origin)


def decided(rules, tool, host="a.test", port=443):
    return Policy(rules).decide(Request(host, port, topic=McpToolUse(tool, tool))).action


@pytest.mark.parametrize(
    ("rules", "verdicts"),
    [
        (["deny del*"], {"delete": "deny", "DELETE": "deny", "undelete": "allow"}),
        (["deny del*", "allow delete"], {"delete": "deny", "get": "unlisted"}),
        (["ask *", "allow get_*"], {"get_x": "allow", "GET_x": "ask", "put": "ask"}),
        (["ask del*", "allow del_x"], {"del_x": "allow", "del_y": "ask", "get": "allow"}),
        (["ask del*", "allow *"], {"delete": "ask", "get": "allow"}),
        (["ask *_key", "allow get_*"], {"get_key": "ask", "get_x": "allow", "put": "unlisted"}),
        (["deny admin.*"], {"admin.drop": "deny", "admins": "allow"}),
    ],
)
def test_the_verdict(rules, verdicts):
    parsed = [rule("mcp {} a.test {}".format(*line.split())) for line in rules]
    for ordered in permutations(parsed):
        assert {tool: decided(ordered, tool) for tool in verdicts} == verdicts


def test_an_answer_lifts_the_question_and_makes_no_list():
    rules = [rule("mcp ask a.test del*"), rule("mcp allow a.test delete", REMEMBERED)]
    assert [decided(rules, tool) for tool in ("delete", "del", "get")] == ["allow", "ask", "allow"]


def test_a_rule_holds_for_its_hosts_and_allows_no_request():
    rules = [rule('mcp deny "*.a.test" "*"'), rule('mcp allow "b.test" "*"')]
    places = ("x.a.test", 443), ("x.a.test", 8443), ("a.test", 443)
    assert [decided(rules, "get", *each) for each in places] == ["deny", "deny", "allow"]
    assert decided([rule("mcp deny a.test:443 *")], "get", port=8443) == "allow"
    with_ssh = Policy([*rules, rule("net allow_tcp x.a.test:*")])
    raw = [with_ssh.decide(Request("x.a.test", port, "tcp")).action for port in (22, 8443)]
    assert raw == ["allow", "deny"]
    assert Policy(rules).decide(Request("b.test", 443, "http", "POST", "/")).action == "unlisted"


def test_a_rule_reads_back():
    assert rule("MCP Deny https://A.test:8443/ 'a\"b*'").text == 'mcp deny "a.test:8443" \'a"b*\''


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("mcp deny a.test", "one host and one tool"),
        ("mcp block a.test x", "action"),
        ("mcp deny * x", "Name the server's host"),
        ("mcp deny https://a.test/mcp x", "Leave out the path"),
        ("mcp deny a.test ''", "printable"),
        *(
            (f"mcp deny a.test {tools}", "names one tool")
            for tools in ("'a, b'", "a|b", "delete_.*", ".*", "“a”", "{a,b}_c", "a;", "a?")
        ),
        ("mcp deny a.test mcp__tracker__delete_issue", "the server's: delete_issue"),
    ],
)
def test_a_slip_is_an_error(line, message):
    with pytest.raises(CrenelError, match=message):
        rule(line)


@pytest.mark.parametrize("tool", ["*", "a*", "a,b", "\"'"])
def test_no_answer_becomes_a_wider_rule(tool):
    policy, request = Policy([rule("mcp ask a.test *")]), Request("a.test", 443)
    assert McpToolUse(tool, tool).allow_lines(policy, request) == []
