"""The official SDK's client and server talk through the proxy, over each transport."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest
from mcp import Client
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client

from support import records
from support.fake_secrets import KEY, know_secrets
from support.mcp_server import Tracker
from support.proxying import PATIENCE, eventually

TRANSPORTS = {
    "stateless": ("/mcp", "2026-07-28"),
    "session, events": ("/mcp", "legacy"),
    "session, JSON": ("/json/mcp", "legacy"),
    "HTTP+SSE": ("/sse", "legacy"),
}
each_transport = pytest.mark.parametrize("transport", TRANSPORTS)


@pytest.fixture(scope="module")
def running():
    with Tracker() as tracker:
        yield tracker


@pytest.fixture
def tracker(running):
    running.calls.clear()
    return running


def in_session(served, tracker, transport, work):
    path, mode = TRANSPORTS[transport]

    def http(**options):
        return httpx2.AsyncClient(proxy=served.url, trust_env=False, **options)

    async def talk():
        async with http(timeout=PATIENCE) as client:
            if path == "/sse":
                way = sse_client(tracker.url(path), timeout=PATIENCE, httpx_client_factory=http)
            else:
                way = streamable_http_client(tracker.url(path), http_client=client)
            async with Client(way, mode=mode) as session:
                return await work(session)

    return asyncio.run(talk())


def call(served, tracker, transport, *calls):
    """Returns whether each call failed, and its text."""

    async def work(session):
        results = [await session.call_tool(*each) for each in calls]
        return [(each.is_error, each.content[0].text) for each in results]

    return in_session(served, tracker, transport, work)


def recorded(served, count):
    eventually(lambda: len(served.events("tool.mcp_call")) >= count)
    return [event["data"] for event in served.events("tool.mcp_call")]


@each_transport
def test_each_call_is_a_span_and_an_entry_without_any_rule(net, tracker, transport):
    served = net.proxy(tracker)
    served.recorder.redactor.known.add(KEY)
    calls = ("get_issue", {"number": 7, "note": f" {KEY}"}), ("get_issue", {"number": -1})
    assert [failed for failed, _ in call(served, tracker, transport, *calls)] == [False, True]
    good, bad = recorded(served, 2)
    assert (good["tool"], good["host"], good["result"]) == ("get_issue", "a.test", "ok")
    assert good["input"] == '{"number":7,"note":" [REDACTED]"}'
    assert good["output"] == "issue 7 is open [REDACTED]"
    assert bad["result"] == "error" and "no such issue" in bad["output"]
    spans = served.call(records.read, served.recorder, "traces.jsonl")
    ended = [span for span in spans if span["name"] == "mcp/call" and span["end"]]
    assert [(span["span_id"], span["status"]) for span in ended] == [
        (good["span_id"], "ok"),
        (bad["span_id"], "error"),
    ]


@each_transport
def test_a_denied_call_is_a_tool_error_and_the_session_goes_on(net, tracker, transport):
    rule = f'mcp deny "{tracker.destination}" "delete_*"'
    served = net.proxy(tracker, rule)
    calls = ("delete_issue", {"number": 7}), ("get_issue", {"number": 7})
    (failed, why), allowed = call(served, tracker, transport, *calls)
    assert failed and f"denied by {rule}" in why
    assert allowed == (False, "issue 7 is open")
    assert tracker.calls == [("get_issue", 7)]
    denied, passed = recorded(served, 2)
    assert (denied["result"], denied["rule"], passed["result"]) == ("denied", rule, "ok")
    assert served.proxy.warnings() == [
        f"1 MCP tool call refused:\ndelete_issue at {tracker.destination}   ×1   denied by {rule}"
    ]


@each_transport
def test_a_question_shows_the_call_and_each_answer_reaches_the_client(net, tracker, transport):
    served = net.proxy(tracker, f'mcp ask "{tracker.destination}" "delete_*"', unlisted="ask")

    def asked_about(number):
        def waiting():
            questions = served.call(served.authorizer.questions)
            return [each for each in questions if each["state"] == "waiting"]

        [question] = eventually(waiting)
        assert question["reason"] == f'calls the MCP tool delete_issue with {{"number":{number}}}'
        return {"question": question["id"], "newest": question["newest"]}

    with ThreadPoolExecutor() as pool:
        calls = [("delete_issue", {"number": number}) for number in (1, 2, 3, 4)]
        results = pool.submit(call, served, tracker, transport, *calls)
        for number, how in enumerate([{}, {"allow": False}, {"scope": "run"}], 1):
            answer = asked_about(number) | {"allow": True} | how
            assert ("delete_issue", number) not in tracker.calls
            served.call(served.authorizer.answer, answer)
        assert [failed for failed, _ in results.result()] == [False, True, False, False]
    assert [number for _, number in tracker.calls] == [1, 3, 4]
    decisions = [each["decision"] for each in recorded(served, 4)]
    assert decisions == ["approved", "denied", "approved", "allowed"]


@pytest.mark.parametrize("transport", ["stateless", "HTTP+SSE"])
@pytest.mark.parametrize("action", ["deny", "mask"])
def test_a_secret_in_an_allowed_call_is_still_decided(net, tracker, transport, action):
    host = tracker.destination
    served = net.proxy(tracker, f"mcp allow {host} get_*", f"secret {action} STRIPE_KEY {host}")
    served.call(know_secrets, served.recorder.redactor.known)
    [(failed, text)] = call(served, tracker, transport, ("get_issue", {"number": 7, "note": KEY}))
    assert (failed, len(tracker.calls)) == ((True, 0) if action == "deny" else (False, 1))
    assert ("carries STRIPE_KEY" if failed else "*" * len(KEY)) in text
    [entry] = recorded(served, 1)
    assert entry["result"] == ("denied" if failed else "ok") and KEY not in str(entry)


@pytest.mark.parametrize("transport", ["stateless", "session, events"])
def test_a_call_that_the_client_gave_up_is_not_made_by_a_late_yes(net, tracker, transport):
    served = net.proxy(tracker, f'mcp ask "{tracker.destination}" "delete_*"', unlisted="ask")

    async def give_up(session):
        calling = asyncio.create_task(session.call_tool("delete_issue", {"number": 1}))
        await asyncio.to_thread(served.question)
        calling.cancel()
        await asyncio.to_thread(eventually, lambda: served.question()["state"] == "abandoned")
        await asyncio.to_thread(served.answer)
        await session.call_tool("get_issue", {"number": 1})

    in_session(served, tracker, transport, give_up)
    assert tracker.calls == [("get_issue", 1)]
    assert [each["result"] for each in recorded(served, 2)] == ["denied", "ok"]
