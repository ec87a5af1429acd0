"""All that a call is billed for is counted, and on the right call."""

import json

import pytest

from crenel.engine.llm.anthropic import AnthropicMessages
from support.model_server import message, message_events, response, response_events

ITERATIONS = [
    {"type": "compaction", "input_tokens": 180_000, "output_tokens": 3500},
    {"type": "advisor_message", "model": "wise-1", "input_tokens": 0, "output_tokens": 500},
    {
        "type": "message",
        "input_tokens": 22_000,
        "cache_read_input_tokens": 1000,
        "output_tokens": 9,
    },
]


def used(count):
    return {"usage": {"input_tokens": count, "output_tokens": 1}}


def inputs(calls):
    return [call["gen_ai.usage.input_tokens"] for call in calls]


@pytest.mark.parametrize("streamed", [False, True])
async def test_compaction_and_advisor_iterations_are_counted(traffic, streamed):
    usage = {"input_tokens": 22_000, "cache_read_input_tokens": 1000, "output_tokens": 9}
    replies = [message([]) | {"usage": usage | {"iterations": ITERATIONS}}]
    if streamed:
        replies = list(message_events(message([]) | {"usage": usage}))
        replies[-2]["usage"] = {"output_tokens": 9, "iterations": ITERATIONS}
    await traffic.post("/v1/messages", {"model": "m", "messages": []}, *replies)
    (call,) = traffic.calls()
    assert (call["gen_ai.usage.input_tokens"], call["gen_ai.usage.output_tokens"]) == (
        203_000,
        4009,
    )
    assert [
        (each.get("model"), each["input_tokens"]) for each in call["gen_ai.usage.iterations"]
    ] == [
        (None, 180_000),
        ("wise-1", 0),
        (None, 23_000),
    ]


def test_long_cache_writes_searches_and_speed_are_read():
    usage = {
        "input_tokens": 1,
        "output_tokens": 20,
        "cache_creation_input_tokens": 30,
        "cache_creation": {"ephemeral_5m_input_tokens": 10, "ephemeral_1h_input_tokens": 20},
        "server_tool_use": {"web_search_requests": 2, "web_fetch_requests": 0},
        "speed": "fast",
    }
    api = AnthropicMessages()
    for event in message_events(message([]) | {"usage": usage}):
        list(api.read(event))
    assert api.terms == {"speed": "fast"}
    assert api.usage == {
        "input_tokens": 31,
        "output_tokens": 20,
        "cache_creation.input_tokens": 30,
        "cache_creation_1h.input_tokens": 20,
        "web_search_requests": 2,
    }


async def test_two_lanes_on_one_websocket_keep_their_own_usage(traffic):
    socket = await traffic.websocket()
    for lane in ("slow", "quick"):
        await socket.send({"type": "response.create", "model": lane, "stream_id": lane})
    slow, quick = (
        [event | {"stream_id": lane} for event in response_events(response([]) | used(count))]
        for lane, count in (("slow", 5000), ("quick", 7))
    )
    await socket.receive(slow[0], *quick, *slow[1:])
    calls = traffic.calls()
    assert [call["gen_ai.request.model"] for call in calls] == ["slow", "quick"]
    assert inputs(calls) == [5000, 7]


async def test_the_reply_to_steering_is_a_call_of_its_own(traffic):
    socket, first = await traffic.websocket(), response([]) | used(5)
    await socket.send({"type": "response.create", "model": "m", "input": "go"})
    began, *rest = response_events(first)
    await socket.receive(began)
    after = {"previous_response_id": first["id"]}
    for text in ("refused", "use tabs"):
        await socket.send({"type": "response.steer", "input": text} | after)
    failure = {"steer": {"input": "refused"} | after, "error": {"code": "invalid_input"}}
    await socket.receive({"type": "response.steer.failed"} | failure, *rest)
    await socket.receive(*response_events(response([]) | used(9) | after))
    assert inputs(traffic.calls()) == [5, 9] and "error.type" not in json.dumps(traffic.calls())
    assert [words for _, role, words in traffic.said() if role == "user"] == ["go", "use tabs"]


async def test_a_request_to_compact_is_a_call(traffic):
    old = response([("Bash", {"command": "ls"})])["output"]
    reply = {"id": "c", "object": "response.compaction", "output": old} | used(90_000)
    await traffic.post("/v1/responses/compact", {"model": "m", "input": old}, reply)
    assert inputs(traffic.calls()) == [90_000] and not traffic.spans("tool/call")
    assert traffic.purposes() == [(1, "compaction")]


async def test_usage_counts_though_the_conversation_cannot_be_read(traffic):
    deep = json.loads("[" * 300 + "]" * 300)
    history = [{"role": "assistant", "content": deep}, {"role": "user", "content": "go"}]
    await traffic.post("/v1/messages", {"model": "m", "messages": history}, message([]))
    assert inputs(traffic.calls()) == [100] and len(traffic.faults()) == 1
    traffic.faults = list


async def test_a_stored_prompt_needs_no_model(traffic):
    await traffic.post("/v1/responses", {"prompt": {"id": "pmpt_1"}}, response([]))
    (call,) = traffic.calls()
    assert (call["gen_ai.response.model"], inputs([call])) == ("scripted-1", [100])
