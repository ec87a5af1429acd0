import asyncio
import sys
from dataclasses import replace

import pytest

from crenel.engine.config.policy_lines import statement_from
from crenel.engine.config.remembered_rules import RememberedRules
from crenel.engine.model.cause import Cause
from crenel.engine.model.secret_name import SecretName
from crenel.engine.policy.rules import split_words
from crenel.engine.proxy.http.error_responses import denial
from crenel.engine.record.redaction.redactor import Redactor
from crenel.engine.util.errors import CrenelError
from support.gates import SECRET, get, until

KEY, PASSWORD = SecretName("STRIPE_KEY", ".env"), SecretName("DB_PASSWORD", ".env")
POST = replace(get(method="POST"), cause=Cause("s", 7, "curl -d @.env", ("Bash: ./report.sh",)))


def carry(b, *secrets, request=POST, can_mask=True):
    return b.gate.secrets.decide(request, secrets, "body", can_mask=can_mask)


@pytest.mark.parametrize("scope", ["once", "run", "always"])
@pytest.mark.parametrize(
    ("answer", "action", "outcome"),
    [
        ({}, "allow", "sent"),
        ({"mask": True}, "mask", "masked"),
        ({"allow": False}, "deny", "denied"),
    ],
)
async def test_one_answer_settles_the_secrets_of_a_request(bench, scope, answer, action, outcome):
    b = bench('net allow_http "a.test"')
    held = carry(b, KEY, PASSWORD)
    assert b.question["secrets"] == [PASSWORD._asdict(), KEY._asdict()]
    b.answer(scope=scope, **answer)
    decision = await held
    assert decision.passes == (action != "deny")
    assert decision.masked == ({KEY, PASSWORD} if action == "mask" else set())
    assert [
        (data["name"], data["source"], data["host"], data["place"], data["cause"])
        for data in b.data(f"secret.{outcome}")
    ] == [(*secret, "a.test", "body", POST.cause.chain) for secret in (PASSWORD, KEY)]
    assert b.gate.secrets.action(POST, KEY) == (None if scope == "once" else action)
    lines = [f'secret {action} "{secret.name}" "a.test"' for secret in (PASSWORD, KEY)]
    remembered = RememberedRules(b.settings.project)
    assert [rule.text for rule in remembered.rules()] == (lines if scope == "always" else [])
    assert b.decide(POST).passes
    b.gate.undo()
    assert remembered.rules() == [] and asyncio.isfuture(carry(b, KEY))


async def test_nothing_about_the_host_releases_a_secret(bench):
    b = bench(unlisted="ask")
    held, host = carry(b, KEY), b.decide(POST)
    b.answer(b.gate.questions()[1], scope="always")
    assert (await host).passes and not held.done()
    assert b.question["secrets"] == [KEY._asdict()]


async def test_with_nobody_there_it_is_denied_and_a_later_answer_lets_the_retry_pass(bench):
    b = bench('net allow_http "*"', unlisted="allow", present=False)
    decision = carry(b, KEY, PASSWORD)
    text = denial("a.test:443", decision.trace)
    assert not decision.passes and "STRIPE_KEY from .env in its body" in text
    lines = [f'secret allow "{secret.name}" "a.test"' for secret in (PASSWORD, KEY)]
    assert text.endswith("".join(f"  {line}\n" for line in lines))
    assert [use["allow_with"] for use in b.gate.secrets.uses()] == lines
    assert [data["allow_with"] for data in b.data("secret.denied")] == lines
    b.answer(mask=True)
    assert not carry(b, KEY, SecretName("OTHER", ".env")).passes
    assert carry(b, PASSWORD, KEY).masked == {KEY, PASSWORD}
    assert not carry(b, PASSWORD, KEY).passes


@pytest.mark.parametrize("scope", ["once", "run"])
async def test_an_answer_covers_no_secret_that_was_not_shown(bench, scope):
    b = bench()
    live = SecretName("STRIPE_KEY", ".env.production")
    for number, secret in enumerate((KEY, live)):
        b.recorder.redactor.known.add(f"a-fake-value-{number}-0123456789", secret)
    shown, others = carry(b, KEY), [carry(b, KEY, PASSWORD), carry(b, live)]
    b.answer(b.gate.questions()[0], scope=scope)
    assert (await shown).passes and not any(other.done() for other in others)
    assert len(b.gate.questions()) == 2


async def test_rules_decide_their_secrets_and_the_question_is_about_the_rest(bench):
    b = bench('secret mask "DB_PASSWORD" "*.test"', 'secret allow "DB_PASSWORD" "a.test"')
    held = carry(b, KEY, PASSWORD)
    assert b.question["secrets"] == [KEY._asdict()]
    b.answer()
    assert (await held).masked == {PASSWORD}
    refused = carry(b, PASSWORD, can_mask=False)
    assert not refused.passes and "cannot be masked" in refused.trace["reason"]


async def test_a_rule_that_goes_while_the_request_waits_no_longer_sends_its_secret(bench):
    b = bench()
    carry(b, KEY)
    b.answer(scope="run")
    held = carry(b, KEY, PASSWORD)
    b.gate.undo()
    b.answer()
    assert not (await held).passes


async def test_mask_is_refused_where_it_cannot_be_done(bench):
    b = bench()
    held = [carry(b, KEY, can_mask=False), b.decide(get("b.test"))]
    for question in b.gate.questions():
        with pytest.raises(CrenelError, match="mask"):
            b.answer(question, mask=True)
    assert not any(each.done() for each in held)


@pytest.mark.parametrize("answered", [False, True])
async def test_a_client_that_gives_up_is_recorded_as_denied(bench, answered):
    b = bench()
    carry(b, KEY).cancel()
    if answered:
        b.answer()
    (data,) = await until(lambda: b.data("secret.denied"))
    assert "gave up" in data["reason"] and not b.data("secret.sent")


@pytest.mark.parametrize(("reply", "passes"), [("", False), (', "mask": true', True)])
async def test_an_approver_must_show_that_it_knows_of_secrets(bench, reply, passes):
    b = bench(approver=(sys.executable, "-c", f"""print('{{"allow": true{reply}}}')"""))
    decision = await carry(b, KEY)
    assert (decision.passes, bool(decision.masked)) == (passes, passes)


async def test_a_secret_in_a_host_name_is_not_shown(bench):
    b = bench()
    carry(b, KEY, request=get(f"x.{SECRET}.a.test"), can_mask=False)
    assert b.question["host"] == "x.[REDACTED].a.test" and SECRET not in str(b.question)


async def test_a_credential_is_one_event_and_a_count(bench):
    b = bench()
    for _ in range(3):
        b.gate.secrets.note(POST, [KEY], "credential", "headers")
    b.gate.secrets.note(POST, [KEY], "stand_in", "body")
    assert len(b.data("secret.credential")) == len(b.data("secret.stand_in")) == 1
    counts = {use["outcome"]: use["count"] for use in b.gate.secrets.uses()}
    assert counts == {"credential": 3, "stand_in": 1}


@pytest.mark.parametrize(
    "line",
    [
        'secret allow "API_TOKEN" "api.pay.test"',
        'secret mask "DB_PASSWORD" "*.pay.test:8443" from "config/.env"',
        'secret deny "*" "*:*"',
        'secret allow "AWS_SECRET_ACCESS_KEY" "vault-token:8200"',
        'net ask "db-password:8443" DELETE',
    ],
)
def test_a_rule_reads_back_and_survives_redaction(line):
    assert statement_from(split_words(line), "a test").text == line
    assert Redactor().value({"allow_with": line}) == {"allow_with": line}


@pytest.mark.parametrize(
    ("line", "error"),
    [
        ('secret allow "KEY"', "one name and one host"),
        ('secret send "KEY" "a.test"', "action"),
        ('secret deny "AWS_*" "a.test"', "whole name"),
        ('secret allow "KEY" "a.test/path"', "one host"),
    ],
)
def test_a_bad_rule_says_why(line, error):
    with pytest.raises(CrenelError, match=error):
        statement_from(split_words(line), "a test")
