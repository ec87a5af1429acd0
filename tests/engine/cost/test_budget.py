"""The real proxy, meter and pricing process, between curl or aiohttp and the scripted model."""

import asyncio
import gzip
import json
import os
import signal

import aiohttp
import pytest
from aiohttp import web

from crenel.engine.config.settings import Settings
from crenel.engine.llm.decoder import CALL_LIMIT
from crenel.engine.proxy.metering import add_meter, new_meter
from crenel.engine.util.errors import CrenelError
from support import records
from support.model_runs import final_spans, named
from support.model_server import ModelServer, Reply, Usage
from support.proxying import eventually, net  # noqa: F401

SONNET = "claude-sonnet-4-5"
# It costs $0.60 as Sonnet, and $0.40 as GPT-5.
REPLY = Reply(
    text="Hi", model=None, usage=Usage(input=0, output=40_000, cache_read=0, cache_write=0)
)
ASKED = {"model": SONNET, "max_tokens": 40_000, "messages": [{"role": "user", "content": "Hi"}]}
CREATE = {"type": "response.create", "model": "gpt-5", "input": "Hi", "max_output_tokens": 40_000}


class Scene:
    def __init__(self, network, budget, *rules, **fields):
        self.reply = REPLY
        server = ModelServer(None, lambda _: self.reply, hosts=["a.test"])
        self.model = network.stack.enter_context(server)
        self.served = served = network.proxy(self.model, *rules, **fields)
        settings = Settings(None, None, budget=budget)
        self.meter = served.call(new_meter, settings, served.recorder)
        served.call(add_meter, served.proxy, served.proxy._tracker.models, self.meter)
        network.stack.callback(served.call, self.meter.close)
        network.stack.callback(served.call, served.proxy.close)

    def start(self, asked=ASKED, path="/v1/messages", *flags):
        body = asked if isinstance(asked, str) else json.dumps(asked)
        url = self.model.url + path
        return self.served.start_curl("--data-binary", body, *flags, "-w", "\n%{http_code}", url)

    def post(self, *arguments):
        return self.outcome(self.start(*arguments))[0]

    @staticmethod
    def outcome(curl):
        body, _, status = curl.communicate()[0].rpartition(b"\n")
        return int(status), body

    def spending(self, calls):
        eventually(lambda: self.served.call(self.meter.spending)["cost"]["calls"] == calls)
        return self.served.call(self.meter.spending)

    def calls(self):
        lines = self.served.call(records.read, self.served.recorder, "traces.jsonl")
        return [span["attributes"] for span in named(final_spans(lines), "model/call")]


@pytest.fixture
def scene(net):  # noqa: F811
    return lambda *arguments, **fields: Scene(net, *arguments, **fields)


def test_each_call_is_priced_even_if_the_pricing_process_is_killed(scene):
    run = scene(None)
    run.post()
    run.spending(1)
    os.kill(run.meter.pricer._child.pid, signal.SIGKILL)
    run.post(ASKED, "/v1/messages", "-H", "anthropic-beta: oauth-2025-04-20")
    run.post(ASKED | {"model": "mystery"})
    spending = run.spending(3)
    assert spending["unpriced"] == ["mystery"] and spending["cost"]["cost_usd"] == 1.2
    marks = [(call.get("cost_usd"), call.get("subscription")) for call in run.calls()]
    assert marks == [(0.6, None), (0.6, True), (None, None)]


def test_with_nobody_there_each_api_refuses_in_its_own_words(scene):
    run = scene(1, unlisted="allow")
    assert [run.post(), run.post()] == [200, 200]
    status, body = run.outcome(run.start())
    error = json.loads(body)["error"]
    assert (status, error["type"]) == (400, "billing_error")
    assert "over the budget: $1.20 of $1.00 is spent" in error["message"]
    gemini = run.start({"contents": []}, "/v1beta/models/gemini-2.5-pro:generateContent")
    assert json.loads(run.outcome(gemini)[1])["error"]["code"] == 400
    assert len(run.model.requests) == 2
    assert run.post(ASKED, "/v1/messages/count_tokens") == 200
    assert sum(run.spending(2)["budget"]["refused"].values()) == 2
    assert [each["data"]["topic"] for each in run.served.events("net.call_denied")] == [
        "budget"
    ] * 2


def test_one_answer_extends_it_and_no_answer_about_the_host_does(scene):
    run = scene(0.5, unlisted="ask")
    served = run.served
    assert run.post() == 200
    held = run.start()
    question = served.question()
    assert (question["topic"], question["extend_to_usd"]) == ("budget", 1.1)
    with pytest.raises(CrenelError, match="only the scope once"):
        served.answer(scope="always")
    about_host = {"allow": True, "scope": "always", "applies_to": "host", "by": "test"}
    served.call(served.authorizer.answer, about_host | {"destination": run.model.destination})
    assert served.question()["state"] == "waiting" and len(run.model.requests) == 1
    served.answer()
    assert run.outcome(held)[0] == 200
    held = run.start()
    served.answer(allow=False)
    assert run.outcome(held)[0] == 400
    served.answer()  # A late yes.
    assert run.spending(2)["budget"]["limit_usd"] == 1.7
    served.call(served.authorizer.undo)
    limits = [event["data"]["limit_usd"] for event in served.events("run.budget_set")]
    assert limits == [1.1, 1.7, 1.1]


def test_parallel_calls_overshoot_by_one_call_at_most(scene):
    run = scene(1)
    run.model.before_last.clear()
    curls = [run.start(ASKED | {"stream": True}) for _ in range(6)]
    tracker = run.served.proxy._tracker
    eventually(lambda: len(run.model.requests) == 2 and len(tracker.open) == 6)
    eventually(lambda: run.served.call(run.meter.spending)["budget"]["queued"] == 4)
    waits = [event["msg"] for event in run.served.events("run.budget_wait")]
    assert len(waits) == 4 and "$1.00 of the budget is left" in waits[0]
    run.model.before_last.set()
    assert sorted(run.outcome(curl)[0] for curl in curls) == [200] * 2 + [400] * 4
    assert run.spending(2)["budget"]["queued"] == 0


def test_a_call_that_costs_nothing_gives_its_reservation_back(scene, net):  # noqa: F811
    closed = net.raw(lambda connection: None)
    run = scene(0.1, closed)
    run.reply = web.json_response({"type": "error", "error": {"type": "overloaded"}}, status=529)
    assert run.post() == 529
    url = f"https://a.test:{closed.port}/v1/messages"
    assert b"failed" in run.served.curl("-d", json.dumps(ASKED), url).stdout
    run.reply = REPLY
    assert run.post() == 200
    assert run.spending(2)["budget"]["spent_usd"] == 0.6


async def test_each_call_on_a_websocket_is_held_to_it(scene):
    run = scene(0.5)
    async with (
        aiohttp.ClientSession() as session,
        session.ws_connect(f"{run.model.url}/v1/responses", proxy=run.served.url) as socket,
        asyncio.timeout(60),
    ):
        for lane in "abc":
            await socket.send_json(CREATE | {"stream_id": lane})
        ends = {}
        while len(ends) < 3:
            if (event := await socket.receive_json())["type"] in ("response.completed", "error"):
                ends[event["stream_id"]] = event.get("status")
    assert ends == {"a": None, "b": None, "c": 400} and len(run.model.requests) == 2


async def test_a_websocket_that_is_no_longer_decoded_carries_no_more_calls(scene):
    run = scene(100)
    run.reply = Reply([("tool", {})] * (CALL_LIMIT + 1), model=None)
    async with (
        aiohttp.ClientSession() as session,
        session.ws_connect(f"{run.model.url}/v1/responses", proxy=run.served.url) as socket,
        asyncio.timeout(60),
    ):
        for last in ("response.completed", "error"):
            await socket.send_json(CREATE)
            while (event := await socket.receive_json())["type"] != last:
                pass
    assert "cannot read this call" in event["error"]["message"] and len(run.model.requests) == 1
    spending = run.spending(2)
    assert spending["cost"]["unknown_calls"] == 2 and spending["budget"]["spent_usd"] > 0.4


def test_an_unpriced_model_needs_an_answer_and_is_still_stopped_at_the_limit(scene):
    run, mystery = scene(0.5), ASKED | {"model": "mystery"}
    assert run.post(mystery) == 400 and not run.model.requests
    assert run.served.question()["reason"].endswith("no price is known for mystery")
    run.served.answer()
    assert [run.post(mystery), run.post(mystery)] == [200, 200]
    assert run.post(ASKED | {"model": "other"}) == 400
    assert [run.post(), run.post(mystery)] == [200, 400]


def test_a_gateway_that_answers_with_an_unpriced_model_is_noticed(scene):
    run = scene(100)
    run.reply = Reply(text="Hi", model="mystery", usage=REPLY.usage)
    assert run.post() == 200
    assert run.spending(1)["budget"]["spent_usd"] == pytest.approx(0.6, abs=0.001)
    assert run.post() == 400


def test_a_reply_without_usage_counts_as_an_estimate(scene):
    run = scene(0.5)
    run.reply = web.Response(text="not a reply of any API")
    assert run.post() == 200
    spending, (call,) = run.spending(1), run.calls()
    assert spending["cost"]["cost_usd"] is None and call["cost_unknown"] == "no_usage"
    assert call["cost_estimate_usd"] == spending["budget"]["spent_usd"] > 0.6
    assert run.post() == 400


def test_a_stream_that_is_cut_short_counts_what_was_said(scene):
    run = scene(100)
    chunk = {"model": SONNET, "choices": [{"index": 0, "delta": {"content": "word " * 18_000}}]}
    run.reply = web.Response(text=f"data: {json.dumps(chunk)}\n\n")
    run.post(ASKED | {"stream": True}, "/v1/chat/completions")
    assert run.spending(1)["budget"]["spent_usd"] == pytest.approx(0.45, abs=0.001)


def test_a_call_that_cannot_be_read_does_not_slip_past(scene, tmp_path):
    run, text = scene(100), json.dumps(ASKED)
    (packed := tmp_path / "packed").write_bytes(gzip.compress(text.encode()))
    unreadable = [
        (text.replace("40000", "NaN"), "/v1/messages"),
        (f"@{packed}", "/v1/messages", "-H", "Content-Encoding: unknown"),
        (ASKED, "/v1/%6Dessages"),
        (ASKED, "/v1/messages/"),
        ({"model": "text-embedding-3-small", "input": "Hi"}, "/v1/embeddings"),
        ({"requests": []}, "/v1/messages/batches"),
        ({"prompt": "Hi"}, "/model/meta.llama3-70b-instruct-v1:0/invoke"),
    ]
    assert [run.post(*each) for each in unreadable] == [400] * len(unreadable)
    assert len(run.served.events("net.call_denied")) == len(unreadable)
    assert run.post(f"@{packed}", "/v1/messages", "-H", "Content-Encoding: gzip") == 200
    assert run.post({"content": "A chat service's message"}, "/channels/1/messages") == 200


def test_a_call_that_is_not_decoded_makes_the_total_a_lower_bound(scene, net):  # noqa: F811
    other = net.origin(tls=False)
    run = scene(None, other)
    other.routes["/busy/embeddings"] = lambda handler: handler.reply(b"", status=429)
    sent = [
        ("/channels/1/messages", "--json", '{"content": "A chat message"}'),
        ("/messages/", "--json", '{"jsonrpc": "2.0", "params": {"model": "a"}}'),
        ("/busy/embeddings", "--json", "{}"),
        ("/v1/embeddings", "--json", '{"model": "text-embedding-3-small"}'),
        ("/v1/audio/transcriptions", "-F", "model=whisper-1"),
        ("/v1/messages/batches", "--json", '{"requests": []}'),
        ("/model/meta.llama3/invoke", "--json", '{"prompt": "Hi"}'),
        ("/v1/messages", "--json", json.dumps(ASKED).replace("40000", "NaN")),
        ("/v1/messages/", "--json", json.dumps(ASKED)),
    ]
    for path, *flags in sent:
        run.served.curl(*flags, other.url(path))
    run.post()
    spending = run.spending(7)
    assert (spending["cost"]["cost_usd"], spending["cost"]["unknown_calls"]) == (0.6, 6)
    unknown = [call for call in run.calls() if call.get("cost_unknown") == "no_usage"]
    names = {call.get("gen_ai.request.model") for call in unknown}
    assert names == {"text-embedding-3-small", "whisper-1", None, "meta.llama3", SONNET}
    assert len(unknown) == 6 and not spending["unpriced"]


def test_a_pricing_process_that_cannot_start_lets_no_call_pass(scene, monkeypatch):
    run = scene(100)
    monkeypatch.setattr("sys.executable", "/nonexistent")
    status, body = run.outcome(run.start())
    assert status == 400 and b"pricing process failed" in body and not run.model.requests
