import asyncio

import pytest

from crenel.engine.approvals import session_rules
from crenel.engine.config.remembered_rules import RememberedRules
from crenel.engine.model.project import Project
from crenel.engine.policy.rules import Request
from crenel.engine.util.errors import CrenelError
from support.gates import SECRET, Bench, get


def remembered(b):
    return [rule.text for rule in RememberedRules(b.settings.project).rules()]


@pytest.mark.parametrize("scope", ["run", "always"])
@pytest.mark.parametrize("allow", [True, False])
async def test_a_lasting_answer_adds_a_rule_and_undo_removes_it(bench, workspace, allow, scope):
    b = bench()
    line = 'net allow_http "a.test"' if allow else 'net deny "a.test"'
    held = b.decide(get())
    assert line in b.answer(allow=allow, scope=scope)
    for decision in (await held, b.decide(get(path="/next"))):
        assert decision.passes == allow
        assert (decision.trace["rule"], decision.trace["origin"]) == (line, "answer by test")
        assert "allow_with" not in decision.trace
    assert remembered(b) == ([line] if scope == "always" else [])
    assert list(workspace.iterdir()) == []
    (data,) = b.data("net.approved" if allow else "net.approval_refused")
    assert (data["scope"], data["applies_to"], data["by"]) == (scope, "host", "test")

    assert ("cannot be recalled" in b.gate.undo()) == allow
    assert [question["state"] for question in b.gate.questions()] == ([] if allow else ["denied"])
    assert remembered(b) == []
    assert b.data("net.approval_undone")[0]["rule"] == line
    assert asyncio.isfuture(b.decide(get()))
    with pytest.raises(CrenelError, match="no answer to undo"):
        b.gate.undo()


async def test_undo_withdraws_an_unused_pass(bench):
    b = bench(unlisted="deny")
    b.decide(get())
    b.answer()
    assert b.gate.undo() == "undone: allowed a.test:443 once"
    assert not b.decide(get()).passes
    b.answer()
    assert b.decide(get()).passes
    assert "1 sent request cannot be recalled" in b.gate.undo()


async def test_undo_keeps_a_rule_that_another_run_remembered(bench):
    first, second = bench(), bench()
    for b in (first, second):
        b.gate.answer({"allow": True, "scope": "always", "by": "test", "destination": "a.test"})
    second.gate.undo()
    assert remembered(first) == ['net allow_http "a.test"']
    assert second.decide(get()).passes


@pytest.mark.parametrize("allow", [True, False])
async def test_every_run_of_the_project_follows_an_answer_and_its_undo(bench, tmp_path, allow):
    first, second, stranger = bench(), bench(), Bench(tmp_path / "other")
    first.decide(get())
    held, unrelated = second.decide(get()), second.decide(get("b.test"))
    first.answer(scope="always", allow=allow)
    decision = await asyncio.wait_for(held, 60)
    assert (decision.passes, decision.trace["origin"]) == (allow, "remembered")
    assert second.question["host"] == "b.test" and not unrelated.done()
    assert asyncio.isfuture(stranger.decide(get()))
    stranger.close()

    first.gate.undo()
    assert asyncio.isfuture(second.decide(get())) and asyncio.isfuture(first.decide(get()))
    line = [decision.trace["rule"]]
    changes = [(data["added"], data["removed"]) for data in second.data("net.rules_changed")]
    assert changes == [(line, []), ([], line)] and not first.data("net.rules_changed")


async def test_a_forgotten_rule_ends_in_the_run_that_gave_it_but_no_other_rule_does(bench, crenel):
    b = bench('net allow_http "c.test"')
    for host, scope in [("a.test", "always"), ("b.test", "run"), ("c.test", "always")]:
        b.gate.answer({"allow": True, "scope": scope, "by": "test", "destination": host})
    for host in ("a.test", "c.test"):
        assert "also in runs that are running" in crenel("policy", "forget", host).stderr
    assert asyncio.isfuture(b.decide(get()))
    assert b.decide(get("b.test")).passes and b.decide(get("c.test")).passes


async def test_a_deny_reaches_a_run_in_a_folder_below(bench, workspace):
    below = Bench(workspace / "below", 'net allow_http "a.test"')
    assert below.decide(get()).passes
    bench().gate.answer({"allow": False, "scope": "always", "by": "test", "destination": "a.test"})
    assert not below.decide(get()).passes
    below.close()


def test_a_real_run_follows_from_its_next_request(crenel, bubblewrap, workspace, site):
    """The server forgets the rule before it answers the first request."""
    RememberedRules(Project.at(workspace)).add(f"net allow_http {site.destination}")
    site.routes["/"] = lambda asked: (crenel("policy", "forget", "a.test"), asked.reply(b""))
    twice = ["curl", "-s", "-w%{http_code} ", site.url(), site.url()]
    output = crenel("run", *bubblewrap, *site.known, "--", *twice).stdout
    assert output.startswith("200 ") and output.endswith("403 ") and len(site.requests) == 1


async def test_a_wildcard_settles_the_other_questions_it_covers(bench):
    b = bench()
    one, two, apex = (b.decide(get(host)) for host in ("x.a.test", "y.a.test", "a.test"))
    question = b.gate.questions()[0]
    assert question["wildcard"] == "*.a.test"
    assert "2 requests let through" in b.answer(question, scope="run", applies_to="wildcard")
    assert (await one).passes
    assert (await two).passes
    assert not apex.done()
    assert [data["host"] for data in b.data("net.approved")] == ["x.a.test", "y.a.test"]


@pytest.mark.parametrize("host", ["a.test", "me.github.io", "shop.co.uk"])
async def test_no_wildcard_over_a_public_suffix(bench, host):
    b = bench()
    held = b.decide(get(host))
    assert b.question["wildcard"] is None
    with pytest.raises(CrenelError, match="no wildcard"):
        b.answer(scope="run", applies_to="wildcard")
    assert not held.done()


@pytest.mark.parametrize("scope", ["once", "run"])
@pytest.mark.parametrize("allow", [True, False])
async def test_a_path_answer_leaves_the_rest_as_a_question(bench, allow, scope):
    b = bench()
    requests = [get(path="/a*"), get(path="/a*", method="POST"), get(path="/ab"), get(path="/a*")]
    held = [b.decide(request) for request in requests]
    b.answer(allow=allow, scope=scope, applies_to="path")
    assert [each.done() for each in held] == [True, False, False, True]
    assert held[0].result().passes == allow
    assert (b.question["method"], b.question["count"]) == ("POST", 2)


async def test_a_raw_connection_is_answered_for_its_port(bench):
    b = bench()
    held = b.decide(Request("a.test", 22, "tcp"))
    with pytest.raises(CrenelError, match="no path"):
        b.answer(scope="run", applies_to="path")
    b.answer(scope="run")
    assert (await held).trace["rule"] == 'net allow_tcp "a.test:22"'


async def test_a_secret_in_a_path_is_matched_but_never_written(bench, crenel_home):
    b = bench()
    request = get(path=f"/hook/{SECRET}")
    held = b.decide(request)
    with pytest.raises(CrenelError, match="would hold a secret"):
        b.answer(scope="always", applies_to="path")
    said = [b.answer(scope="run", applies_to="path"), await held, b.decide(request)]
    assert said[2].passes
    assert asyncio.isfuture(b.decide(get(path="/hook/[REDACTED]")))
    said.append(b.gate.undo())
    assert SECRET not in repr(said)
    b.recorder.checkpoint()
    files = [file for file in crenel_home.rglob("*") if file.is_file()]
    assert files
    assert not any(SECRET.encode() in file.read_bytes() for file in files)


@pytest.mark.parametrize("host", ["token.a.test", "a.secret", "password", "api-key.test"])
async def test_a_host_that_only_sounds_secret_is_remembered(bench, host):
    b = bench()
    b.decide(get(host, port=8443))
    b.answer(scope="always")
    assert remembered(b) == [f'net allow_http "{host}:8443"']


async def test_a_destination_can_be_answered_ahead(bench):
    b = bench('net deny "bad.test"')
    ahead = {"allow": True, "scope": "run", "by": "test"}
    b.gate.answer(ahead | {"destination": "A.TEST.:81"})
    assert b.decide(get(port=81)).passes
    assert b.data("net.approved")[0]["released"] == 0
    with pytest.raises(CrenelError, match="a deny rule wins"):
        b.gate.answer(ahead | {"destination": "bad.test", "scope": "always"})
    assert remembered(b) == []


async def test_an_answer_that_cannot_be_stored_changes_nothing(bench):
    b = bench()
    held = b.decide(get())
    b.settings.project.state.parent.write_text("a file where a folder belongs")
    with pytest.raises(CrenelError, match="cannot be remembered"):
        b.answer(scope="always")
    assert not held.done()
    assert b.gate.policy.rules == ()


async def test_rules_from_answers_are_bounded(bench, monkeypatch):
    monkeypatch.setattr(session_rules, "RULE_LIMIT", 1)
    b = bench()
    b.decide(get())
    b.answer(scope="run")
    held = b.decide(get("b.test"))
    with pytest.raises(CrenelError, match="Answer once"):
        b.answer(scope="run")
    b.answer()
    assert (await held).passes


@pytest.mark.parametrize(
    "fields",
    [
        {"allow": "false"},
        {"allow": 1},
        {"allow": None},
        {"scope": "forever"},
        {"scope": ["run"]},
        {"applies_to": "everything"},
        {"question": True},
        {"question": "1"},
        {"question": 99},
        {"newest": None},
        {"newest": 0},
        {"by": {}},
        {"reference": "x" * 257},
        {"destination": "a.test"},
        {"destination": 'a.test" GET', "scope": "run"},
        {"destination": "*.test", "scope": "run"},
    ],
)
async def test_a_bad_answer_changes_nothing(bench, fields):
    b = bench()
    held = b.decide(get())
    before = b.question
    with pytest.raises(CrenelError):
        b.answer(**fields)
    assert (b.question, held.done(), b.gate.policy.rules) == (before, False, ())


@pytest.mark.parametrize("answer", [None, [], "yes", {}])
async def test_an_answer_must_be_an_object_with_its_fields(bench, answer):
    with pytest.raises(CrenelError, match="an answer"):
        bench().gate.answer(answer)
