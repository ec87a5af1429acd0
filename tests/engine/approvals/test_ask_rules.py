import asyncio

import pytest

from crenel.engine.policy.rules import Request
from crenel.engine.util.errors import CrenelError
from support.gates import get

ALLOW, ASK = 'net allow_http "a.test"', 'net ask "a.test" DELETE "/repos/**"'


def delete(path="/repos/one"):
    return get(method="DELETE", path=path)


@pytest.mark.parametrize("unlisted", ["auto", "allow", "deny"])
async def test_it_holds_what_would_pass_and_each_path_is_a_question(bench, unlisted):
    b = bench(ALLOW, ASK, unlisted=unlisted)
    assert b.decide(get(path="/repos/one")).passes and b.decide(delete("/other")).passes
    first, second = b.decide(delete()), b.decide(delete("/repos/two"))
    b.answer(b.gate.questions()[0])
    assert (await first).passes and not second.done()
    assert b.question["ask_rule"] == ASK and asyncio.isfuture(b.decide(delete()))


@pytest.mark.parametrize("path", ["/REPOS/x", "//repos/x", "/repos%2fx", "/other/../repos/x"])
async def test_an_odd_spelling_is_held_too(bench, path):
    assert asyncio.isfuture(bench(ALLOW, ASK).decide(delete(path)))


async def test_deny_wins_and_with_nobody_there_it_is_denied(bench):
    b = bench(ALLOW, ASK, 'net deny "a.test" "/repos/kept"', present=False, unlisted="allow")
    assert b.decide(delete("/repos/kept")).trace["reason"].startswith("denied by")
    trace = b.decide(delete()).trace
    assert ASK in trace["reason"] and "nobody" in trace["reason"] and "allow_with" not in trace
    b.answer()
    assert b.decide(delete()).passes and not b.decide(delete()).passes


async def test_an_answer_about_the_host_does_not_release_it(bench):
    b = bench(ASK)
    host, held = b.decide(get()), b.decide(delete())
    b.answer(b.gate.questions()[0], scope="always")
    assert (await host).passes and not held.done()


async def test_run_lifts_the_rule_until_undone_and_always_is_refused(bench):
    b = bench(ASK, 'net ask "a.test" DELETE "/repos/main/**"')
    held = b.decide(delete())
    with pytest.raises(CrenelError, match="asks in every run"):
        b.answer(scope="always")
    assert 'net allow_http "a.test" DELETE "/repos/**"' in b.answer(scope="run")
    assert (await held).passes and b.decide(delete("/repos/two")).passes
    assert asyncio.isfuture(b.decide(delete("/repos/main/x"))) and asyncio.isfuture(b.decide(get()))
    b.gate.undo()
    assert asyncio.isfuture(b.decide(delete()))


async def test_a_lasting_denial_leaves_the_rest_of_the_host_alone(bench):
    b = bench(ALLOW, ASK)
    b.decide(delete())
    b.answer(allow=False, scope="always")
    assert not b.decide(delete("/repos/two")).passes and b.decide(get()).passes


async def test_a_raw_connection_cannot_slip_past_it(bench):
    b = bench('net allow_tcp "a.test:*"', ASK, 'net ask "a.test:22"')
    assert b.decide(Request("a.test", 5432, "tcp")).passes and b.decide(get()).passes
    held = [b.decide(Request("a.test", port, "tcp")) for port in (22, 443)]
    assert all(map(asyncio.isfuture, held))
    b.answer(b.gate.questions()[0], scope="run")
    assert b.decide(Request("a.test", 22, "tcp")).passes
    with pytest.raises(CrenelError, match="Answer once"):
        b.answer(scope="run")
    assert asyncio.isfuture(b.decide(delete()))
