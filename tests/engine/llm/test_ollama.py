"""The messages of Ollama's own API."""

from crenel.engine.llm.messages import Media, Text, ToolResult
from crenel.engine.llm.ollama import OllamaChat, OllamaGenerate
from support.model_apis.ollama import chat, chat_events
from support.model_server import Reply


def test_a_streamed_reply_reads_as_it_does_when_sent_back():
    api, reply = OllamaChat(), chat(Reply([("ls", {"a": 1}), ("ls", {})], thinking="Let me see."))
    assert len([found for event in chat_events(reply) for found in api.read(event)]) == 2
    assert api.reply() == api.message(reply["message"]).parts and api.finished


def test_a_result_is_known_by_its_tools_name():
    message = OllamaChat.message({"role": "tool", "tool_name": "ls", "content": "a.txt"})
    assert message.parts == [ToolResult("", "a.txt", name="ls")]


def test_a_prompt_is_one_message_of_the_users():
    request = {"model": "m", "system": "Be brief.", "prompt": "What?", "images": ["AAAA"]}
    (message,) = map(OllamaGenerate.message, OllamaGenerate.history(request))
    assert (message.role, message.parts[1:]) == ("user", [Text("What?"), Media("image", 3)])
    assert OllamaGenerate.system(request) == ["Be brief."]


async def test_an_error_has_no_code_so_its_status_names_it(traffic):
    request = {"model": "m", "messages": [{"role": "user", "content": "Go."}]}
    for status in (404, 200):
        await traffic.post("/api/chat", request, {"error": "It failed."}, status=status)
    assert [call["error.type"] for call in traffic.calls()] == ["404", "error"]
