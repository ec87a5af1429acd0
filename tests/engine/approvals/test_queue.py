import asyncio

import pytest

from crenel.engine.approvals import decision_log, queue
from crenel.engine.policy.rules import Request
from crenel.engine.util.errors import CrenelError
from support.gates import SECRET, get


async def test_one_question_for_a_destination(bench):
    b = bench()
    announced = []
    b.gate.on_question = announced.append
    for request in (get(path="/1"), get(path="/2"), get(port=81), Request("a.test", 443, "tcp")):
        b.decide(request)
    assert [(q["port"], q["path"], q["count"]) for q in b.gate.questions()] == [
        (443, "/1", 2),
        (81, "/", 1),
        (443, "", 1),
    ]
    assert [question["state"] for question in announced] == ["waiting"] * 3
    first, _, raw = b.data("net.approval_requested")
    assert first == {"host": "a.test", "port": 443, "method": "GET", "path": "/1"}
    assert raw == {"host": "a.test", "port": 443}


async def test_once_releases_only_what_was_counted(bench):
    b = bench()
    first = b.decide(get())
    shown = b.question
    later = b.decide(get(path="/later"))
    assert b.answer(shown, reference="T-1") == "allowed a.test:443 once; 1 request let through"
    decision = await first
    assert decision.outcome == "approved"
    assert decision.trace.pop("held_ms") >= 0
    assert decision.trace == {
        "reason": "approved by test",
        "scope": "once",
        "by": "test",
        "reference": "T-1",
    }
    assert (b.question["path"], b.question["count"]) == ("/later", 1)
    with pytest.raises(CrenelError, match="answered or has changed"):
        b.answer(shown, scope="run", applies_to="path")
    assert not later.done()


async def test_the_countdown_denies_and_the_destination_can_be_allowed_afterwards(bench):
    b = bench(ask_timeout=0.01)
    held = b.decide(get())
    shown = b.question
    assert (await held).trace["reason"] == "no answer within 0.01s"
    assert b.question["state"] == "denied"
    assert "a retry will pass" in b.answer(shown)
    assert b.decide(get()).outcome == "approved"
    assert asyncio.isfuture(b.decide(get()))


@pytest.mark.parametrize("noticed", [True, False])
async def test_the_retry_of_a_client_that_gave_up_passes_once(bench, noticed):
    b = bench()
    b.decide(get()).cancel()
    if noticed:
        await asyncio.sleep(0)
        assert b.question["state"] == "abandoned"
    b.answer()
    await asyncio.sleep(0)
    assert ["gave up" in data["reason"] for data in b.data("net.denied")] == [True]
    assert asyncio.isfuture(b.decide(get(method="POST")))
    assert b.decide(get()).outcome == "approved"
    assert asyncio.isfuture(b.decide(get()))


async def test_a_retry_that_beats_the_answer_is_released_and_leaves_no_pass(bench):
    b = bench()
    b.decide(get()).cancel()
    await asyncio.sleep(0)
    shown = b.question
    retry = b.decide(get())
    b.answer(shown)
    assert (await retry).passes
    assert asyncio.isfuture(b.decide(get()))


async def test_a_refused_request_does_not_ride_on_a_later_approval(bench):
    b = bench()
    refused = b.decide(get(path="/bad"))
    b.answer(allow=False)
    assert (await refused).trace["by"] == "test"
    assert b.question["state"] == "denied"
    b.decide(get(path="/good"))
    b.answer()
    assert asyncio.isfuture(b.decide(get(path="/bad")))


async def test_denying_a_denied_question_dismisses_it(bench):
    b = bench(present=False)
    b.decide(get())
    b.decide(get())
    assert (b.question["state"], b.question["count"]) == ("denied", 2)
    b.answer(allow=False)
    assert b.gate.questions() == []


async def test_viewers_hear_of_each_change(bench):
    b = bench()
    seen = []
    b.gate.on_change = lambda: seen.append([q["state"] for q in b.gate.questions()])
    b.decide(get()).cancel()
    await asyncio.sleep(0)
    b.answer()
    b.gate.undo()
    assert seen == [["waiting"], ["abandoned"], [], ["denied"]]


async def test_a_path_is_shown_redacted_inert_and_bounded(bench):
    b = bench()
    padding = "x/" * (decision_log.PATH_SHOWN // 2 - 8)
    b.decide(get(path=f"/\x1b{padding}{SECRET}/{'y/' * 9000}"))
    path = b.question["path"]
    assert len(path) == decision_log.PATH_SHOWN
    assert path.startswith("/\\x1b")
    assert SECRET[:8] not in path


async def test_past_the_waiting_limit_requests_are_denied_at_once(bench):
    b = bench()
    held = [b.decide(get(path=f"/{n}")) for n in range(queue.WAITING_LIMIT)]
    assert "wait for an answer already" in b.decide(get()).trace["reason"]
    held.pop().cancel()
    await asyncio.sleep(0)
    held.append(b.decide(get()))
    b.answer()
    assert all(decision.passes for decision in await asyncio.gather(*held))


async def test_questions_and_denials_are_bounded(bench):
    b = bench()
    decisions = [b.decide(get(f"h{n}.test")) for n in range(500)]
    assert sum(map(asyncio.isfuture, decisions)) == queue.QUESTION_LIMIT
    assert "questions are open already" in decisions[-1].trace["reason"]
    questions = b.gate.questions()
    assert len(questions) == queue.QUESTION_LIMIT + queue.DENIED_LIMIT
    assert questions[-1]["host"] == "h499.test"


async def test_a_flood_of_denials_earns_a_bounded_number_of_passes(bench):
    b = bench(unlisted="deny")
    requests = [get(path=f"/{n}") for n in range(200)]
    assert not any(b.decide(request).passes for request in requests)
    b.answer()
    assert sum(b.decide(request).passes for request in requests) == queue.MISSED_LIMIT
