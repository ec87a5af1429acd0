"""Gemini's messages, in the forms that its clients and its three servers use."""

from crenel.engine.llm.gemini import GenerateContent
from crenel.engine.llm.messages import DecodedToolCall, Media, Text, Thinking, ToolResult


def read(*messages):
    api = GenerateContent()
    return api, [found for message in messages for found in api.read(message)]


def said(*parts, **candidate):
    return {"candidates": [{"content": {"role": "model", "parts": [*parts]}, **candidate}]}


def test_a_request_may_use_snake_case_and_lone_objects_for_lists():
    parts = [
        {"text": "Hm.", "thought": True},
        {"function_call": {"name": "ls", "args": {"a": 1}}},
        {"inline_data": {"mime_type": "image/png", "data": "AAAA"}},
    ]
    request = {
        "system_instruction": {"parts": {"text": "Be brief."}},
        "contents": {"role": "model", "parts": parts},
        "tools": [{"function_declarations": [{"name": "ls"}]}],
    }
    api = GenerateContent
    assert api.accepts(request) and api.offers_tools(request)
    assert api.system(request) == ["Be brief."]
    (message,) = map(api.message, api.history(request))
    assert (message.role, message.parts) == (
        "assistant",
        [Thinking("Hm."), DecodedToolCall("", "ls", {"a": 1}), Media("image/png", 3)],
    )


def test_a_result_loses_only_a_wrapper_that_is_around_all_of_it():
    wrapped = '<untrusted_context source="shell_remote">\na\nb\n</untrusted_context>'
    outputs = [wrapped, f"{wrapped}\nc"]
    parts = [{"functionResponse": {"name": "ls", "response": {"output": o}}} for o in outputs]
    results = GenerateContent.message({"role": "user", "parts": parts}).parts
    assert [each.text for each in results] == ["a\nb", outputs[1]]


def test_a_result_is_its_one_text_or_else_json():
    responses = [{"output": "a"}, {"name": "ls", "content": "b"}, {"error": "c"}, {"size": 4}]
    parts = [{"functionResponse": {"name": "ls", "response": each}} for each in responses]
    results = GenerateContent.message({"role": "user", "parts": parts}).parts
    assert [(each.name, each.text, each.failed) for each in results] == [
        ("ls", "a", False),
        ("ls", "b", False),
        ("ls", "c", True),
        ("ls", '{"size":4}', False),
    ]


def test_thoughts_count_as_output_and_hosted_results_as_input():
    early = {"promptTokenCount": 100, "cachedContentTokenCount": 60, "candidatesTokenCount": 1}
    late = {"candidatesTokenCount": 7, "thoughtsTokenCount": 30, "toolUsePromptTokenCount": 9}
    searched = said(finishReason="STOP", groundingMetadata={"webSearchQueries": ["a", "b"]})
    late["trafficType"] = "ON_DEMAND_FLEX"
    api, _ = read({"usageMetadata": early}, searched | {"usageMetadata": late})
    assert api.terms == {"service_tier": "flex"}
    assert api.usage == {
        "input_tokens": 109,
        "cache_read.input_tokens": 60,
        "output_tokens": 37,
        "reasoning.output_tokens": 30,
        "web_search_requests": 2,
    }


def test_two_equal_calls_without_ids_are_two_calls():
    call = {"functionCall": {"name": "ls"}}
    assert read(said(call, call))[1] == [DecodedToolCall("", "ls", {})] * 2


def test_arguments_that_vertex_streams_are_put_together():
    def piece(path, **value):
        pieces = [{"jsonPath": path, **value}]
        return said({"functionCall": {"partialArgs": pieces, "willContinue": True}})

    _, found = read(
        said({"functionCall": {"name": "run", "willContinue": True}}),
        piece("$.command", stringValue="l", willContinue=True),
        piece("$.command", stringValue="s"),
        piece("$.env[0]['a.b']", numberValue=0),
        piece("$.env[1].on", boolValue=False),
        said({"functionCall": {}}),
    )
    input = {"command": "ls", "env": [{"a.b": 0}, {"on": False}]}
    assert found == [DecodedToolCall("", "run", input)]


def test_code_that_google_runs_is_a_hosted_tool():
    ran = {"codeExecutionResult": {"outcome": "OUTCOME_FAILED", "output": "Oops"}}
    assert read(said({"executableCode": {"code": "1/0"}}, ran))[1] == [
        DecodedToolCall("", "code_execution", {"code": "1/0"}, True),
        ToolResult("", "Oops", True, "code_execution"),
    ]


def test_only_the_first_candidate_is_the_reply():
    api, _ = read(said({"text": "one"}), said({"text": "two"}, index=1))
    assert api.reply() == [Text("one")]


def test_an_error_and_a_blocked_prompt_end_the_call():
    api, _ = read({"error": {"code": 429, "status": "RESOURCE_EXHAUSTED"}})
    assert (api.finished, api.error, api.usage) == (True, "RESOURCE_EXHAUSTED", {})
    api, _ = read({"promptFeedback": {"blockReason": "SAFETY"}})
    assert (api.finished, api.error, api.stop_reason) == (True, None, "SAFETY")
