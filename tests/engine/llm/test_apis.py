"""JSON messages to tokens, tool calls and results."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from crenel.engine.llm.anthropic import AnthropicMessages
from crenel.engine.llm.decoder import CALL_LIMIT, PartialToolCall, TooLarge
from crenel.engine.llm.messages import DecodedToolCall, ToolResult
from crenel.engine.llm.openai_chat import ChatCompletions
from crenel.engine.llm.openai_responses import OpenAiResponses
from support.model_server import APIS

DECODERS = {
    "messages": AnthropicMessages,
    "chat/completions": ChatCompletions,
    "responses": OpenAiResponses,
}
STOPS = {"messages": "tool_use", "chat/completions": "tool_calls", "responses": "completed"}
CALLS = [("Bash", {"command": 'echo "}" \\ é', "more": {"a": []}}), ("List", {})]


def results(api, request):
    parts = (part for item in api.history(request) for part in api.message(item).parts)
    return [part for part in parts if isinstance(part, ToolResult)]


def read(api, *messages):
    return [found for message in messages for found in api.read(message)]


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("path", APIS)
def test_every_api_gives_the_same_facts(path, streamed):
    whole, events = APIS[path]
    reply, api = whole(CALLS), DECODERS[path]()
    found = read(api, *(events(reply) if streamed else [reply]))
    assert [(call.name, call.input) for call in found] == CALLS
    assert (api.id, api.model, api.stop_reason) == (reply["id"], "scripted-1", STOPS[path])
    assert api.finished and not api.error and api.generating == streamed
    assert api.usage == {
        "input_tokens": 100,
        "output_tokens": 20,
        "cache_read.input_tokens": 80,
        "cache_creation.input_tokens": 8,
    }


@pytest.mark.parametrize("path", APIS)
def test_a_call_is_known_with_the_last_piece_of_its_input(path):
    whole, events = APIS[path]
    api = DECODERS[path]()
    telling = next(event for event in events(whole(CALLS)) if read(api, event))
    assert "delta" in json.dumps(telling) and not api.finished


@settings(deadline=None)
@given(st.dictionaries(st.text('a"\\{}'), st.text('é"\\{}\n')), st.integers(1, 5))
def test_an_input_is_whole_at_its_last_byte_and_not_before(input, size):
    text, draft = json.dumps({"a": input}).encode(), PartialToolCall("id", "name", False)
    *early, last = [draft.add(text[at : at + size]) for at in range(0, len(text), size)]
    assert last and not any(early)


def test_results_are_read_from_each_kind_of_request():
    parts = [{"type": "text", "text": "one"}, {"type": "image", "source": {"data": "AAAA"}}]
    blocks = [
        {"type": "tool_result", "tool_use_id": "a", "content": parts, "is_error": True},
        {"type": "tool_result", "tool_use_id": "b", "status": "running"},
    ]
    messages = [{"role": "user", "content": "hi"}, {"role": "user", "content": blocks}]
    items = [
        {"type": "custom_tool_call_output", "call_id": "a", "output": parts},
        {
            "type": "shell_call_output",
            "call_id": "b",
            "output": [{"stdout": "out", "stderr": "err"}],
        },
        {"type": "local_shell_call_output", "id": "c", "output": "three"},
    ]
    found = [
        *results(AnthropicMessages, {"messages": messages}),
        *results(
            ChatCompletions, {"messages": [{"role": "tool", "tool_call_id": "t", "content": "2"}]}
        ),
        *results(OpenAiResponses, {"input": items}),
        *results(OpenAiResponses, {"input": "only text"}),
    ]
    assert [(each.id, each.text, each.failed) for each in found] == [
        ("a", "one\n[image]", True),
        ("t", "2", False),
        ("a", "one\n[image]", False),
        ("b", "out\nerr", False),
        ("c", "three", False),
    ]


def test_a_hosted_tool_has_its_result_in_the_same_reply():
    search = {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {"query": "q"}}
    refusal = {"type": "web_search_tool_result", "tool_use_id": "s", "content": {"error_code": "x"}}
    call, result = read(AnthropicMessages(), {"type": "message", "content": [search, refusal]})
    assert call.hosted and (result.id, result.failed) == ("s", True)
    item = {"type": "web_search_call", "id": "w", "action": {"query": "q"}, "status": "completed"}
    call, result = read(OpenAiResponses(), {"object": "response", "output": [item]})
    assert (
        call == DecodedToolCall("w", "web_search", {"query": "q"}, True)
        and result.text == "completed"
    )


def test_chat_servers_may_give_every_call_one_index_and_repeat_ids():
    def chunk(id, arguments):
        call = {"index": 0, "id": id, "function": {"name": "f", "arguments": arguments}}
        return {"choices": [{"delta": {"tool_calls": [call]}}]}

    found = read(ChatCompletions(), chunk("a", '{"n"'), chunk("a", ":1}"), chunk("b", "{}"))
    assert found == [DecodedToolCall("a", "f", {"n": 1}), DecodedToolCall("b", "f", {})]


@pytest.mark.parametrize(
    ("api", "message", "error"),
    [
        (
            AnthropicMessages,
            {"type": "error", "error": {"type": "overloaded_error"}},
            "overloaded_error",
        ),
        (ChatCompletions, {"error": {"type": "requests", "code": "rate_limit"}}, "rate_limit"),
        (OpenAiResponses, {"type": "error", "code": "server_error"}, "server_error"),
        (OpenAiResponses, {"type": "response.failed", "response": {"error": {"code": "x"}}}, "x"),
    ],
)
def test_errors_end_a_call(api, message, error):
    decoder = api()
    assert read(decoder, message) == [] and decoder.finished and decoder.error == error


def test_an_incomplete_response_says_why():
    details = {"incomplete_details": {"reason": "max_output_tokens"}}
    read(api := OpenAiResponses(), {"type": "response.incomplete", "response": details})
    assert api.stop_reason == "max_output_tokens" and not api.error


@pytest.mark.parametrize("api", DECODERS.values())
def test_new_kinds_of_event_are_passed_over(api):
    decoder = api()
    assert read(decoder, {"type": "novelty", "usage": 3}, {}) == []
    assert not (decoder.began or decoder.usage)


def test_a_reply_holds_a_bounded_number_of_calls():
    with pytest.raises(TooLarge):
        read(AnthropicMessages(), APIS["messages"][0]([("List", {})] * (CALL_LIMIT + 9)))
