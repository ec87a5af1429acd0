import asyncio
import os
import subprocess
import sys

import pytest

from crenel.engine.approvals import decision_log
from crenel.engine.policy.policy import Policy
from crenel.engine.policy.rules import Request, parse_rule
from crenel.engine.record.schema import EVENTS
from crenel.engine.util.errors import CrenelError
from support.gates import get

RULES = ('net allow_http "ok.test"', 'net deny "bad.test"', 'net mute_hosts "noise.test"')


@pytest.mark.parametrize("mode", ["auto", "ask", "deny", "allow"])
async def test_rules_hold_in_every_mode(bench, mode):
    b = bench(*RULES, unlisted=mode)
    decisions = [b.decide(get(host)) for host in ("ok.test", "bad.test", "noise.test")]
    assert [each.outcome for each in decisions] == ["allowed", "denied", "muted"]
    assert [each.trace["rule"] for each in decisions] == list(RULES)
    assert all(each.trace["origin"] == "a test" for each in decisions)
    assert not any("allow_with" in each.trace for each in decisions)
    assert b.gate.questions() == []
    assert [event["level"] for event in b.events("net.muted")] == ["debug"]
    assert [row["destination"] for row in b.gate.blocked()] == ["bad.test:443"]
    assert len(b.events("audit.decision")) == (3 if mode == "allow" else 0)


@pytest.mark.parametrize(
    ("mode", "present", "expected"),
    [
        ("auto", True, "held"),
        ("auto", False, "denied"),
        ("ask", False, "held"),
        ("deny", True, "denied"),
        ("allow", False, "allowed"),
    ],
)
async def test_unlisted_modes(bench, mode, present, expected):
    decision = bench(unlisted=mode, present=present).decide(get())
    assert ("held" if asyncio.isfuture(decision) else decision.outcome) == expected


async def test_a_denial_is_recorded_with_its_fields(bench):
    b = bench(present=False)
    b.decide(get(path="/x"))
    (event,) = b.events("net.denied")
    assert (event["level"], event["source"], event["category"]) == ("warn", "proxy", "net")
    assert event["msg"] == "blocked a.test:443"
    assert event["data"].pop("reason")
    assert event["data"] == {
        "operation": "network-outbound",
        "host": "a.test",
        "port": 443,
        "method": "GET",
        "path": "/x",
        "allow_with": 'net allow_http "a.test"',
    }


async def test_allow_mode_totals_its_decisions_once(bench):
    b = bench(*RULES, unlisted="allow")
    for host in ("a.test", "a.test", "ok.test", "bad.test"):
        b.decide(get(host))
    b.gate.close()
    b.gate.close()
    assert b.data("audit.decision")[0]["allow_with"] == 'net allow_http "a.test"'
    assert b.data("audit.completed") == [
        {"decisions": 4, "allow": 1, "deny": 1, "mute": 0, "unlisted": 2}
    ]


@pytest.mark.parametrize(
    "request_", [get(port=8443), get(port=80), Request("a.test", 22, "tcp"), get("8.8.8.8")]
)
async def test_the_hint_really_allows(bench, request_):
    line = bench(unlisted="deny").decide(request_).trace["allow_with"]
    assert Policy([parse_rule(line, "hint")]).decide(request_).action == "allow"


@pytest.mark.parametrize("host", ["127.0.0.1", "::1", "localhost", "10.0.0.1"])
async def test_no_hint_where_the_address_guard_would_still_refuse(bench, host):
    assert "allow_with" not in bench(unlisted="deny").decide(get(host)).trace


async def test_the_summary_counts_by_destination(bench, monkeypatch):
    monkeypatch.setattr(decision_log, "BLOCKED_LIMIT", 2)
    b = bench(unlisted="deny")
    assert b.gate.refuse(get("b.test"), "host", "a mismatch").trace["guards"] == ["host"]
    for host in ("a.test", "a.test", "c.test", "c.test"):
        b.decide(get(host))
    assert [(row["destination"], row["count"], row["allow_with"]) for row in b.gate.blocked()] == [
        ("a.test:443", 2, 'net allow_http "a.test"'),
        ("b.test:443", 1, None),
    ]
    assert b.gate.blocked_totals() == {"requests": 5, "destinations": 3}
    b.answer(b.gate.questions()[0], allow=False, scope="always")
    assert b.gate.blocked()[0]["allow_with"] is None


async def test_a_failed_record_denies_new_and_waiting_requests(bench):
    b = bench(*RULES)
    held = b.decide(get())
    with open("/dev/full", "wb") as full_disk:
        os.dup2(full_disk.fileno(), b.recorder._appender._files[EVENTS].descriptor)
    b.recorder.flush()
    with pytest.raises(CrenelError, match="No space left"):
        b.answer()
    for decision in (await held, b.decide(get("ok.test"))):
        assert decision.outcome == "denied"
        assert "No space left" in decision.trace["reason"]
        assert "allow_with" not in decision.trace


async def test_a_fault_in_the_policy_denies_and_is_recorded(bench, monkeypatch):
    b = bench(*RULES, unlisted="allow")
    monkeypatch.setattr(Policy, "decide", lambda *_: 1 / 0)
    assert b.decide(get("ok.test")).outcome == "denied"
    assert "ZeroDivisionError" in b.data("net.denied")[0]["reason"]


async def test_a_fault_in_a_viewer_decides_nothing(bench):
    b = bench()
    b.gate.on_change = b.gate.on_question = lambda *_: 1 / 0
    held = b.decide(get())
    b.answer()
    assert (await held).passes
    assert b.events("diag.viewer_failed")


async def test_closing_denies_what_waits_and_what_comes_later(bench):
    b = bench(*RULES)
    held, left = b.decide(get()), b.decide(get())
    left.cancel()
    b.gate.close()
    assert len(b.events("net.denied")) == 2
    assert "run ended" in (await held).trace["reason"]
    assert not b.decide(get("ok.test")).passes


def test_importing_the_gate_is_light():
    code = "import sys, crenel.engine.approvals.authorizer; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-I", "-c", code], text=True).split()
    assert not {"mitmproxy", "textual", "idna", "publicsuffixlist", "ruamel.yaml"} & set(loaded)
