"""Decodes OpenAI's Chat Completions API, which many other servers speak too."""

from collections.abc import Iterator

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
    blocks,
    member,
    objects,
    role_of,
    string,
)

# Where other servers than OpenAI's put the model's thinking.
_THINKING = ("reasoning_content", "reasoning", "reasoning_text")


class ChatCompletions(ApiDecoder):
    provider, name = "openai", "chat_completions"

    @staticmethod
    def accepts(request: Json) -> bool:
        return isinstance(request.get("messages"), list)

    @staticmethod
    def history(request: Json) -> list[Json]:
        return objects(request["messages"])

    @staticmethod
    def message(item: Json) -> DecodedMessage:
        if item.get("role") == "tool":
            id, name = string(item, "tool_call_id"), string(item, "name")
            return DecodedMessage("tool", [ToolResult(id, item.get("content"), name=name)])
        parts = [
            Thinking(string(item, *_THINKING)),
            *map(content_part, blocks(item.get("content"))),
        ]
        parts += [Text(string(item, "refusal"))]
        parts += [tool_call(string(c, "id"), *_tool(c)) for c in objects(item.get("tool_calls"))]
        return DecodedMessage(role_of(item.get("role")), parts)

    def read(self, message: Json) -> Iterator[DecodedItem]:
        if message.get("error"):
            self._fail(message)
        elif "choices" in message:
            self._identify(message)
            self._note_terms(message)
            if usage := member(message, "usage"):
                self._count_openai(usage, "prompt_tokens", "completion_tokens")
            for choice in objects(message["choices"]):
                yield from self._choice(choice)

    def _choice(self, choice: Json) -> Iterator[DecodedToolCall]:
        delta, number = member(choice, "delta"), choice.get("index")
        self.generating |= any(value for name, value in delta.items() if name != "role")
        if not number:
            said = delta or member(choice, "message")
            self._think(string(said, *_THINKING))
            for block in blocks(said.get("content") or said.get("refusal")):
                self._say(block.get("text"))
        for call in objects(delta.get("tool_calls")):
            yield from self._piece((number, call.get("index")), call)
        for call in objects(member(choice, "message").get("tool_calls")):
            yield from self._call(call["id"], *_tool(call))
        if reason := choice.get("finish_reason"):
            self.stop_reason, self.finished = reason, True
            for key in list(self._partial_calls):
                yield from self._complete(key)

    def _piece(self, key: object, call: Json) -> Iterator[DecodedToolCall]:
        """Reads one streamed piece of a tool call. Some servers give every call the same index, and
        some repeat the id in every piece."""
        name, piece = _tool(call)
        partial = self._partial_calls.get(key)
        if (id := call.get("id")) and not (partial and partial.id == id):
            yield from self._complete(key)
            self._begin_partial(key, id, name)
        yield from self._extend(key, piece)


def content_part(block: Json) -> DecodedPart:
    """Decodes a block of a message's content, in either of OpenAI's APIs."""
    kind = string(block, "type")
    if not (medium := next((name for name in ("image", "audio", "file") if name in kind), None)):
        return Text(string(block, "text", "refusal"))
    source = member(block, kind) or block
    return Media.encoded(medium, string(source, "url", "image_url", "data", "file_data"))


def _tool(call: Json) -> tuple[str, str]:
    tool = member(call, "function") or member(call, "custom")
    return tool.get("name") or "", tool.get("arguments") or tool.get("input") or ""
