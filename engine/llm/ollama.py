"""Decodes Ollama's own API: a chat, and the completion of one prompt."""

from collections.abc import Iterator
from typing import cast

from .decoder import ApiDecoder, DecodedItem, tool_call
from .messages import (
    DecodedMessage,
    DecodedPart,
    DecodedToolCall,
    Json,
    Media,
    Text,
    Thinking,
    ToolResult,
    member,
    objects,
    role_of,
    string,
)


class OllamaChat(ApiDecoder):
    provider, name = "ollama", "chat"

    @staticmethod
    def accepts(request: Json) -> bool:
        """Looks for a model and messages. Without messages, a request only loads the model."""
        messages = objects(request.get("messages"))
        return bool(string(request, "model")) and any("content" in each for each in messages)

    @staticmethod
    def history(request: Json) -> list[Json]:
        return objects(request["messages"])

    @staticmethod
    def message(item: Json) -> DecodedMessage:
        if item.get("role") == "tool":
            id, name = string(item, "tool_call_id"), string(item, "tool_name", "name")
            return DecodedMessage("tool", [ToolResult(id, string(item, "content"), name=name)])
        parts: list[DecodedPart] = [
            Thinking(string(item, "thinking")),
            Text(string(item, "content")),
        ]
        if isinstance(images := item.get("images"), list):
            parts += [Media.encoded("image", each) for each in cast(list[object], images)]
        parts += map(_call, objects(item.get("tool_calls")))
        return DecodedMessage(role_of(item.get("role")), parts)

    @staticmethod
    def _error(text: str) -> Json:
        return {"error": text}

    def read(self, message: Json) -> Iterator[DecodedItem]:
        """An error has only a text, so it is just called `error`."""
        if message.get("error"):
            self._fail({"message": message["error"]})
        elif "done" in message:
            self._identify(message)
            said = member(message, "message") or message | {"content": message.get("response")}
            for part in self.message(said).parts:
                yield from self._add(part)
            self.finished = message["done"] is True
            self.generating |= not self.finished
            self.stop_reason = message.get("done_reason")
            self._count("input_tokens", message.get("prompt_eval_count"))
            self._count("cache_read.input_tokens", message.get("prompt_eval_cached_count"))
            self._count("output_tokens", message.get("eval_count"))


class OllamaGenerate(OllamaChat):
    name = "generate"

    @staticmethod
    def accepts(request: Json) -> bool:
        return bool(string(request, "model") and string(request, "prompt"))

    @staticmethod
    def system(request: Json) -> list[str]:
        return [string(request, "system")]

    @staticmethod
    def history(request: Json) -> list[Json]:
        return [{"role": "user", "content": request["prompt"], "images": request.get("images")}]


def _call(call: Json) -> DecodedToolCall:
    function = member(call, "function")
    arguments = member(function, "arguments") or string(function, "arguments")
    return tool_call(string(call, "id"), string(function, "name"), arguments)
