"""Decodes OpenAI's Chat Completions API, which many other servers speak too."""

from collections.abc import Iterator

from .decoder import ApiDecoder, DecodedItem, DecodedToolCall, Json, ToolResult, member, objects


class ChatCompletions(ApiDecoder):
    provider, name = "openai", "chat_completions"

    @staticmethod
    def accepts(request: Json) -> bool:
        return isinstance(request.get("messages"), list)

    @staticmethod
    def results(request: Json) -> Iterator[ToolResult]:
        for message in objects(request["messages"]):
            if message.get("role") == "tool":
                yield ToolResult(str(message.get("tool_call_id")), message.get("content"))

    def read(self, message: Json) -> Iterator[DecodedItem]:
        if message.get("error"):
            self._fail(message)
        elif "choices" in message:
            self._identify(message)
            if usage := member(message, "usage"):
                self._count_openai(usage, "prompt_tokens", "completion_tokens")
            for choice in objects(message["choices"]):
                yield from self._choice(choice)

    def _choice(self, choice: Json) -> Iterator[DecodedToolCall]:
        delta, number = member(choice, "delta"), choice.get("index")
        self.generating |= any(value for name, value in delta.items() if name != "role")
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


def _tool(call: Json) -> tuple[str, str]:
    tool = member(call, "function") or member(call, "custom")
    return tool.get("name") or "", tool.get("arguments") or tool.get("input") or ""
