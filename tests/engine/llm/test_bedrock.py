"""The messages of Bedrock's Converse API."""

import pytest

from crenel.engine.llm.bedrock import BedrockConverse
from crenel.engine.llm.messages import Media, Text
from support.model_apis.bedrock import converse, converse_events
from support.model_apis.requests import converse_request
from support.model_server import Reply, Usage


def read(*messages):
    api = BedrockConverse()
    return api, [found for message in messages for found in api.read(message)]


def test_a_reply_reads_the_same_whole_streamed_and_sent_back():
    reply = converse(Reply([("ls", {"a": "}"}), ("ls", {})], thinking="Let me see."))
    parts = BedrockConverse.message(reply["output"]["message"]).parts
    assert read(reply)[0].reply() == read(*converse_events(reply))[0].reply() == parts
    assert len(parts) == 4


def test_results_attachments_and_guarded_text_are_read():
    image = {"image": {"format": "png", "source": {"bytes": "AAAA"}}}
    content = [{"text": "a"}, {"json": {"b": 1}}, image]
    blocks = [
        {"toolResult": {"toolUseId": "t", "content": content, "status": "error"}},
        image,
        {"guardContent": {"text": {"text": "Hi."}}},
    ]
    result, *rest = BedrockConverse.message({"role": "user", "content": blocks}).parts
    assert (result.id, result.text, result.failed) == ("t", 'a\n{"b":1}\n[image]', True)
    assert rest == [Media("image/png", 3), Text("Hi.")]


def test_what_sets_the_price_is_noted():
    details = [{"ttl": "1h", "inputTokens": 5}, {"ttl": "5m", "inputTokens": 3}]
    reply = converse(Reply(usage=Usage(extra={"cacheDetails": details})))
    routed = {"promptRouter": {"invokedModelId": "arn:aws:bedrock:::inference-profile/us.m:0"}}
    api, _ = read(reply | {"serviceTier": {"type": "flex"}, "trace": routed})
    assert (api.model, api.terms) == ("us.m:0", {"service_tier": "flex"})
    assert api.usage == {
        "input_tokens": 100,
        "output_tokens": 20,
        "cache_read.input_tokens": 80,
        "cache_creation.input_tokens": 8,
        "cache_creation_1h.input_tokens": 5,
    }


def test_a_stream_is_unfinished_until_its_usage():
    *early, _ = converse_events(converse([]))
    api, _ = read(*early)
    assert api.began and not api.finished


def test_a_hosted_tool_streams_its_result():
    use = {"toolUseId": "t", "name": "nova_grounding", "type": "server_tool_use"}
    _, (call, result) = read(
        {"contentBlockStart": {"contentBlockIndex": 0, "start": {"toolUse": use}}},
        {"contentBlockStop": {"contentBlockIndex": 0}},
        {"contentBlockStart": {"start": {"toolResult": {"toolUseId": "t"}}}},
        {"contentBlockDelta": {"delta": {"toolResult": [{"text": "Found."}]}}},
        {"contentBlockStop": {"contentBlockIndex": 1}},
    )
    assert call.hosted and (result.id, result.text) == ("t", "Found.")


@pytest.mark.parametrize("action", ["converse", "invoke"])
async def test_a_failed_request_has_its_status_and_its_text(traffic, action):
    request = converse_request("Go.") | {"anthropic_version": "2023-05-31"}
    await traffic.post(f"/model/m/{action}", request, {"message": "No access."}, status=403)
    (call,) = traffic.calls()
    assert (call["error.type"], call["error.message"]) == ("403", "No access.")
