"""Calls meet their results on other streams, and the model's tool calls that led to them."""

import http.client
import json
import queue
from contextlib import closing

import pytest

from crenel.engine.llm.messages import DecodedToolCall
from support.proxying import PATIENCE, eventually

EVENTS = {"Content-Type": "text/event-stream", "Transfer-Encoding": "chunked"}
RESULT = b'data: {"id":1,"result":{"content":[{"type":"text","text":"done"}]}}\n\n'


def message(name, **more):
    params = {"name": name, "arguments": {"n": 1}, **more}
    return json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params})


def send(served, origin, path, body=None, **headers):
    client = http.client.HTTPConnection(origin.destination)
    client.sock = served.connect("a.test", origin.port)
    headers |= {"Accept": "text/event-stream", "Content-Type": "application/json"}
    client.request("POST" if body else "GET", path, body, headers)
    return closing(client)


def streaming(chunks):
    def route(handler):
        handler.begin(200, EVENTS)
        for chunk in (*chunks, b""):
            handler.chunk(chunk)

    return route


def entries(served):
    return [each["data"] for each in eventually(lambda: served.events("tool.mcp_call"))]


def test_a_refusal_waits_for_the_end_of_the_servers_event(net):
    origin, chunks = net.origin(tls=False), queue.SimpleQueue()

    def stream(handler):
        handler.begin(200, EVENTS)
        while chunk := chunks.get(timeout=PATIENCE):
            handler.chunk(chunk)
        handler.chunk(b"")

    origin.routes["/sse"] = stream
    served = net.proxy(origin, f"mcp deny {origin.destination} delete")
    start = b"event: endpoint\ndata: /messages?id=1\n\ndata: half"
    chunks.put(start)
    with send(served, origin, "/sse") as listener:
        events = listener.getresponse()
        assert events.read(len(start)) == start
        with send(served, origin, "/messages?id=1", message("delete")) as client:
            assert client.getresponse().status == 202
        chunks.put(b" and half\n\n")
        chunks.put(b"")
        rest, refusal = events.read().split(b"\n\nevent: message\ndata: ")
    assert rest == b" and half" and json.loads(refusal)["result"]["isError"]


def test_a_result_is_found_on_a_resumed_stream_of_its_own_session(net):
    origin = net.origin(tls=False)
    origin.routes["/begin"] = streaming([b"id: 1\ndata: \n\n"])
    origin.routes["/other"] = streaming([RESULT.replace(b"done", b"another's")])
    origin.routes["/resume"] = streaming([RESULT])
    served = net.proxy(origin)
    steps = ("/begin", message("get"), "one"), ("/other", None, "two"), ("/resume", None, "one")
    for path, body, session in steps:
        with send(served, origin, path, body, **{"Mcp-Session-Id": session}) as client:
            client.getresponse().read()
    assert [(each["result"], each["output"]) for each in entries(served)] == [("ok", "done")]


def test_over_http2_a_denial_is_a_tool_error_and_a_failure_is_recorded(net):
    origin = net.origin(tls=False)
    served = net.proxy(origin, f"mcp deny {origin.destination} delete")
    post = (
        "--http2-prior-knowledge",
        "-p",
        "-H",
        "Content-Type: application/json",
        origin.url("/status/500"),
        "-d",
    )
    assert json.loads(served.curl(*post, message("delete")).stdout)["result"]["isError"]
    served.curl(*post[1:], message("get"))
    assert served.network(2)[0]["protocol"] == "HTTP/2"
    assert (entries(served)[1]["result"], entries(served)[1]["error"]) == ("error", "HTTP 500")


@pytest.mark.parametrize(
    ("calls", "meta", "linked"),
    [
        ([("mcp__t__get_it", {"n": 1}), ("mcp__t__get_it", {"n": 1})], {"toolUseId": "1"}, 1),
        ([("mcp__t__get_it", {"n": 2}), ("t-get.it", {"n": 1})], {}, 1),
        ([("t_get_it", {"n": "1"}), ("forget_it", {"n": 1})], {}, 0),
        ([("Bash", {}), ("exec", "await tools.mcp__t__get_it({n: 1})")], {}, 1),
        ([("mcp__t__get_it", {"n": 1}), ("mcp__u__get_it", {"n": 1})], {}, None),
    ],
)
def test_a_call_is_linked_to_the_one_tool_call_that_fits(net, calls, meta, linked):
    origin = net.origin(tls=False)
    served = net.proxy(origin)
    tools = served.proxy._tracker.models.tools
    for id, (name, input) in enumerate(calls):
        served.call(tools.begin, DecodedToolCall(str(id), name, input), "0" * 16, (), 0)
    spans = [tool.span.id for tool in served.call(tools.open_at, 1, ())]
    with send(served, origin, "/mcp", message("get.it", _meta=meta)) as client:
        client.getresponse().read()
    assert entries(served)[0].get("tool_span_id") == (None if linked is None else spans[linked])
