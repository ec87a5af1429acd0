"""Which requests are model calls, and what the proxy records for Gemini, Bedrock and Ollama."""

import json

import pytest

from crenel.engine.llm.routes import api_at, api_beside
from support import records
from support.model_apis.requests import OTHER_APIS
from support.model_runs import final_spans, named
from support.model_server import HOST, ModelServer, Reply, Usage
from support.proxying import eventually

REPLY = Reply([("Bash", {"command": "ls"})], thinking="Hm.", usage=Usage(reasoning=5))


def test_each_api_gives_the_same_facts_through_the_proxy(net):
    model = net.stack.enter_context(ModelServer(net.authority, lambda _: REPLY))
    proxy = net.proxy(f'net allow_http "{model.destination}"', add_hosts={HOST: "127.0.0.1"})

    def spans(name):
        return named(final_spans(proxy.call(records.read, proxy.recorder, "traces.jsonl")), name)

    for path, request in OTHER_APIS.items():
        proxy.curl("--compressed", "--json", json.dumps(request("Go.")), model.url + path)
    eventually(lambda: sum(bool(span["end"]) for span in spans("model/call")) == len(OTHER_APIS))
    tools = {span["parent_span_id"]: span["attributes"]["summary"] for span in spans("tool/call")}
    for path, call in zip(OTHER_APIS, spans("model/call"), strict=True):
        about, names = call["attributes"], ("input", "cache_read.input", "output")
        assert (call["status"], about["gen_ai.request.model"]) == ("ok", "asked:0"), path
        assert [about[f"gen_ai.usage.{name}_tokens"] for name in names] == [100, 80, 20], path
        streams = "stream" in path.lower() or path in ("/api/chat", "/api/generate")
        assert ("gen_ai.response.time_to_first_chunk" in about) == streams, path
        assert tools.get(call["span_id"]) == (None if path == "/api/generate" else "Bash: ls")
    assert not proxy.events("diag.model_undecoded")


@pytest.mark.parametrize(
    ("method", "path"),
    [("GET", "/api/chat"), ("POST", "/tools/invoke"), ("POST", "/v1internal:loadCodeAssist")],
)
def test_other_requests_have_no_api(method, path):
    assert not api_beside(method, path)


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/api/chat", {"messages": [{"role": "user", "content": "A site's own chat."}]}),
        ("/api/chat", {"model": "only loaded", "messages": []}),
        ("/api/generate", {"model": "only unloaded", "keep_alive": 0}),
        ("/model/m/invoke", {"inputText": "An embedding."}),
        ("/models/m:generateContent", {"contents": "A file."}),
    ],
)
def test_other_bodies_are_no_calls(path, body):
    assert not api_at("POST", path).accepts(body)


def test_anthropic_on_vertex_has_its_model_in_the_path():
    path = "/v1/projects/p/locations/l/publishers/anthropic/models/claude-x@2027:streamRawPredict"
    assert api_at("POST", path).requested_model({}, path) == "claude-x@2027"
    counting = path.replace("claude-x@2027:streamRaw", "count-tokens:raw")
    assert api_beside("POST", counting) and not api_at("POST", counting)


@pytest.mark.parametrize(
    "path", ["/messages", "/responses", "/model/m/invoke", "/api/chat", ":generateContent"]
)
def test_a_refusal_holds_its_text_and_is_not_worth_a_retry(path):
    status, _, body = api_at("POST", path).error_response("Spent.")
    error = json.loads(body).get("error") or json.loads(body)
    assert status == 400 and (error if path == "/api/chat" else error["message"]) == "Spent."


def test_a_refusal_on_a_websocket_ends_the_call_in_its_lane():
    api = api_at("GET", "/responses")()
    event = json.loads(api.error_event("Spent.", {"stream_id": "b"}))
    assert not list(api.read(event)) and api.finished and api.error and event["stream_id"] == "b"
