"""Real clients and a scripted model, with the real proxy and recorder between them."""

import asyncio
import json
import time

import aiohttp
import pytest

from crenel.engine.llm import framing
from crenel.engine.llm.anthropic import AnthropicMessages
from crenel.engine.llm.tap import LlmTap
from crenel.engine.llm.tool_calls import ToolCalls
from crenel.engine.util.decompress import zstd
from support import records
from support.model_runs import final_spans, named
from support.model_server import APIS, HOST, ModelServer, Reply, message, message_events, sse
from support.proxying import eventually

LONG = "a long history " * 20_000
ASKED = {"model": "asked-for", "messages": [{"role": "user", "content": LONG}], "input": LONG}
HELLO = {"model": "m", "messages": [{"role": "user", "content": "hello"}], "input": "hello"}
STREAMED = [*(f"/v1/{api}" for api in APIS), "/api/chat"]
STREAMED += ["/v1beta/models/m:streamGenerateContent"]


def serve(net, *turns, **fields):
    replies = iter(turns)
    model = net.stack.enter_context(ModelServer(net.authority, lambda _: next(replies, [])))
    rules = [] if fields else [f'net allow_http "{model.destination}"']
    return model, net.proxy(*rules, add_hosts={HOST: "127.0.0.1"}, **fields)


def spans(proxy):
    return final_spans(proxy.call(records.read, proxy.recorder, "traces.jsonl"))


def ended(proxy, name, count):
    def enough():
        found = [span for span in named(spans(proxy), name) if span["end"]]
        return len(found) >= count and found

    return eventually(enough)


def post(proxy, url, body, *options):
    data = body if isinstance(body, bytes) else json.dumps(body).encode()
    return proxy.curl("--compressed", "--data-binary", "@-", *options, url, input=data).stdout


def answering(id, output):
    """A request that holds the result in the form of all three APIs."""
    block = {"type": "tool_result", "tool_use_id": id, "content": output}
    replies = [{"role": "user", "content": [block]}]
    replies += [{"role": "tool", "tool_call_id": id, "content": output}]
    item = {"type": "function_call_output", "call_id": id, "output": output}
    return ASKED | {"messages": ASKED["messages"] + replies, "input": [item]}


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("path", APIS)
def test_a_conversation_is_decoded_far_past_the_cut(net, path, stream):
    model, proxy = serve(net, [("Write", {"content": LONG[:20_000]}), ("Bash", {"command": "ls"})])
    url = f"{model.url}/v1/{path}?beta=true"
    post(proxy, url, ASKED | {"stream": stream})
    (first,) = ended(proxy, "model/call", 1)
    about = first["attributes"]
    assert (about["gen_ai.request.model"], about["gen_ai.response.model"]) == (
        "asked-for",
        "scripted-1",
    )
    assert (about["gen_ai.usage.input_tokens"], about["gen_ai.usage.output_tokens"]) == (100, 20)
    assert ("gen_ai.response.time_to_first_chunk" in about) == stream and first["status"] == "ok"
    assert first["parent_span_id"] == proxy.network()[0]["span_id"]
    (call,) = (
        s for s in named(spans(proxy), "tool/call") if s["attributes"]["summary"] == "Bash: ls"
    )
    assert call["parent_span_id"] == first["span_id"] and call["end"] is None
    for _ in range(2):
        post(proxy, url, answering(call["attributes"]["gen_ai.tool.call.id"], "a.txt"))
    ended(proxy, "model/call", 3)
    (event,) = proxy.events("tool.call")
    assert (event["data"]["input"], event["data"]["output"]) == ('{"command":"ls"}', "a.txt")


def test_a_compressed_request_is_decoded_and_arrives_whole(net):
    model, proxy = serve(net)
    packed = zstd.compress(json.dumps(ASKED).encode())
    post(proxy, f"{model.url}/v1/responses", packed, "-H", "Content-Encoding: zstd")
    assert ended(proxy, "model/call", 1)[0]["attributes"]["gen_ai.request.model"] == "asked-for"
    assert model.requests == [ASKED]


@pytest.mark.parametrize("compress", [0, 15])
async def test_each_call_on_a_websocket_has_its_span(net, compress):
    model, proxy = serve(net, [], [("exec", "tools.exec_command({cmd: 'ls'})")])

    async def turn(socket, request):
        await socket.send_json(request | {"type": "response.create"})
        while (event := await socket.receive_json())["type"] != "response.completed":
            pass
        return event["response"]

    route = {"proxy": proxy.url, "ssl": proxy.client_context(), "compress": compress}
    async with (
        aiohttp.ClientSession() as session,
        session.ws_connect(f"{model.url}/v1/responses", **route) as socket,
    ):
        assert socket.compress == compress
        await turn(socket, ASKED | {"generate": False})
        reply = await turn(socket, ASKED)
        await turn(socket, answering(reply["output"][1]["call_id"], "a.txt"))
        calls = await asyncio.to_thread(ended, proxy, "model/call", 3)
    assert {call["parent_span_id"] for call in calls} == {proxy.network()[0]["span_id"]}
    assert sum("warm_up" in call["attributes"] for call in calls) == 1
    (event,) = proxy.events("tool.call")
    assert (event["msg"], event["data"]["output"]) == ("exec: ls", "a.txt")


def test_a_tool_call_is_known_mid_stream_and_a_broken_stream_fails_its_call(net):
    model, proxy = serve(net, [("Bash", {"command": "ls"})])
    model.before_last.clear()
    body = json.dumps({"model": "m", "messages": [], "stream": True})
    with proxy.start_curl("-N", "-d", body, f"{model.url}/v1/messages") as curl:
        next(line for line in curl.stdout if b"message_delta" in line)
        models = proxy.proxy._tracker.models
        assert proxy.call(lambda: models.link_process(["ls"], time.time(), ())).chain == (
            "Bash: ls",
        )
        curl.kill()
    (call,) = ended(proxy, "model/call", 1)
    assert (call["status"], call["attributes"]["error.type"]) == ("error", "cut_short")


def test_a_call_from_a_broken_reply_gives_way_to_its_repeat(net):
    *early, _ = map(sse, message_events(message([("Bash", {"command": "ls"})])))
    origin, proxy = canned(net, b"".join(early))
    post(proxy, origin.url("/v1/messages"), ASKED)
    ended(proxy, "model/call", 1)
    repeat = json.dumps(message([("Bash", {"command": "ls"})])).encode()
    origin.routes["/v1/messages"] = lambda handler: handler.reply(repeat)
    post(proxy, origin.url("/v1/messages"), ASKED)
    (whole,) = (call for call in ended(proxy, "model/call", 2) if call["status"] == "ok")
    link = proxy.call(proxy.proxy._tracker.models.link_process, ["ls"], time.time(), ())
    assert spans(proxy)[link.span]["parent_span_id"] == whole["span_id"]


@pytest.mark.parametrize("allow", [True, False])
def test_a_held_request_is_a_model_call_only_once_it_passes(net, allow):
    model, proxy = serve(net, unlisted="ask")
    with proxy.start_curl(
        "-d", '{"model": "m", "messages": []}', f"{model.url}/v1/messages"
    ) as curl:
        proxy.answer(allow)
        curl.communicate()
    proxy.network()
    assert len(named(spans(proxy), "model/call")) == allow


def canned(net, reply, status=200):
    origin = net.origin("a.test")
    origin.routes["/v1/messages"] = lambda handler: handler.reply(reply, status)
    return origin, net.proxy(origin)


@pytest.mark.parametrize("body", [b"", b"text=hi", b"[1]", b'{"to": "someone"}', b'{"model": "m"'])
def test_other_traffic_to_such_a_path_leaves_no_trace(net, body):
    origin, proxy = canned(net, b"sent")
    assert post(proxy, origin.url("/v1/messages"), body) == b"sent"
    proxy.network()
    assert not named(spans(proxy), "model/call") and not proxy.events("diag.model_undecoded")


def test_a_refusal_by_the_provider_fails_the_call(net):
    origin, proxy = canned(net, b"<html>Bad gateway</html>", 502)
    post(proxy, origin.url("/v1/messages"), ASKED)
    assert ended(proxy, "model/call", 1)[0]["attributes"]["error.type"] == "502"


@pytest.mark.parametrize("trouble", ["fault", "size", "shape", "types"])
def test_what_cannot_be_decoded_passes_untouched(net, monkeypatch, trouble):
    reply = b"".join(map(sse, message_events(message([]))))
    if trouble == "fault":
        monkeypatch.setattr(AnthropicMessages, "read", lambda *_: 1 / 0)
    elif trouble == "size":
        monkeypatch.setattr(framing, "MESSAGE_LIMIT", 1000)
    elif trouble == "shape":
        reply = sse({"type": "content_block_stop"}) + reply
    else:
        reply = b"".join(map(sse, message_events(message([(None, 3)]) | {"model": {}})))
    origin, proxy = canned(net, reply)
    assert post(proxy, origin.url("/v1/messages"), ASKED) == reply
    assert json.loads(origin.requests[0].body) == ASKED and proxy.network()[0]["error"] is None
    assert len(proxy.events("diag.model_undecoded")) == 1
    assert all(span["end"] for span in spans(proxy).values())
    assert proxy.proxy._tracker.models.budget.left == framing.HELD_LIMIT


@pytest.mark.parametrize("path", STREAMED)
def test_a_secret_that_a_stream_splits_is_in_no_body(net, path):
    known, shaped = "vq7Lm2Xc9RtB4nWz8Hd2kPq0", "ghp_" + "Zm7xLs3K9" * 4
    said = f"the keys {known} and {shaped} work"
    model, proxy = serve(net, Reply([("Bash", {"command": said})], said, said))
    proxy.recorder.redactor.known.add(known)
    post(proxy, model.url + path, {**HELLO, "stream": True})
    ended(proxy, "network/request", 1)
    (entry,) = proxy.call(records.read, proxy.recorder, "network.jsonl")
    body = entry["response_body"]
    assert "the key" in body and "[REDACTED]" in body
    assert not [at for at in range(20) if known[at : at + 4] in body or shaped[at : at + 4] in body]


def test_no_word_of_a_conversation_that_is_turned_off_is_recorded(net):
    call = ("Write", {"file_path": "a.py", "content": "private"})
    model, proxy = serve(net, Reply([call], "private", "private"))
    proxy.recorder.keeps_conversation = False
    asked = {"model": "m", "messages": [{"role": "user", "content": "private"}]}
    reply = json.loads(post(proxy, f"{model.url}/v1/messages", asked))
    post(proxy, f"{model.url}/v1/messages/count_tokens", asked)
    post(proxy, f"{model.url}/v1/messages", answering(reply["content"][-1]["id"], "private"))
    ended(proxy, "network/request", 3)
    assert ended(proxy, "tool/call", 1)[0]["attributes"]["summary"] == "Write: a.py"
    assert not [f for f in proxy.recorder.folder.iterdir() if b"private" in f.read_bytes()]


def test_a_call_can_hold_even_a_reply_that_came_while_the_proxy_was_not_running(net, monkeypatch):
    """Otherwise the agent's next tool would run during the checkpoint of its last."""
    order, forwarded, responded = [], LlmTap.forwarded, LlmTap.responded

    def stall(tap):
        forwarded(tap)
        time.sleep(0.3)

    monkeypatch.setattr(LlmTap, "forwarded", stall)
    monkeypatch.setattr(LlmTap, "responded", lambda *a: (order.append("reply"), responded(*a)))
    monkeypatch.setattr(ToolCalls, "model_called", lambda *_: order.append("call"))
    model, proxy = serve(net)
    post(proxy, f"{model.url}/v1/messages", HELLO | {"system": "long " * 10_000})
    assert order == ["call", "reply"]
