"""Decodes Anthropic's Messages API."""

from collections.abc import Iterator

from .decoder import ApiDecoder, DecodedItem, Json, ToolResult, member, objects

_CALLS = ("tool_use", "server_tool_use", "mcp_tool_use")
_CACHED = ("cache_read.input_tokens", "cache_creation.input_tokens")


class AnthropicMessages(ApiDecoder):
    provider, name = "anthropic", "messages"
    _uncached: object = None

    @staticmethod
    def accepts(request: Json) -> bool:
        """Looks for messages and a model, or the version that cloud platforms take instead."""
        named = "model" in request or "anthropic_version" in request
        return named and isinstance(request.get("messages"), list)

    @staticmethod
    def results(request: Json) -> Iterator[ToolResult]:
        for message in objects(request["messages"]):
            for block in objects(message.get("content")):
                if block.get("type") == "tool_result" and block.get("status") != "running":
                    yield _result(block)

    def read(self, message: Json) -> Iterator[DecodedItem]:
        match message.get("type"):
            case "content_block_delta":
                self.generating = True
                if piece := member(message, "delta").get("partial_json"):
                    yield from self._extend(message["index"], piece)
            case "content_block_start":
                yield from self._block(member(message, "content_block"), message["index"])
            case "content_block_stop":
                yield from self._complete(message["index"])
            case "message_start":
                yield from self._message(member(message, "message"))
            case "message_delta":
                self.stop_reason = member(message, "delta").get("stop_reason")
                self._count_all(member(message, "usage"))
            case "message":
                yield from self._message(message)
                self.finished = True
            case "message_stop":
                self.finished = True
            case "error":
                self._fail(message)
            case _:
                pass

    def _message(self, message: Json) -> Iterator[DecodedItem]:
        self._identify(message)
        self.stop_reason = message.get("stop_reason")
        self._count_all(member(message, "usage"))
        for block in objects(message.get("content")):
            yield from self._block(block, None)

    def _block(self, block: Json, streams_at: int | None) -> Iterator[DecodedItem]:
        if block.get("type") in _CALLS:
            hosted = block["type"] != "tool_use"
            if streams_at is None or block.get("input"):
                yield from self._call(block["id"], block["name"], block["input"], hosted)
            else:
                self._begin_partial(streams_at, block["id"], block["name"], hosted)
        elif "tool_use_id" in block:
            yield _result(block)

    def _count_all(self, usage: Json) -> None:
        """Notes the token counts, which are running totals. It adds the cached tokens to
        `input_tokens`, since the API leaves them out."""
        for name in ("output_tokens", *_CACHED):
            self._count(name, usage.get(name.replace(".", "_")))
        if usage.get("input_tokens") or self._uncached is None:
            self._uncached = usage.get("input_tokens")
        if isinstance(self._uncached, int):
            cached = sum(self.usage.get(name, 0) for name in _CACHED)
            self._count("input_tokens", self._uncached + cached)


def _result(block: Json) -> ToolResult:
    failed = block.get("is_error") is True or "error_code" in member(block, "content")
    return ToolResult(str(block.get("tool_use_id")), block.get("content"), failed)
