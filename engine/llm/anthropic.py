"""Decodes Anthropic's Messages API."""

from collections import Counter
from collections.abc import Iterator

from .decoder import CALL_LIMIT, ApiDecoder, DecodedItem, Iteration, counts
from .messages import (
    Context,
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

_CALLS = ("tool_use", "server_tool_use", "mcp_tool_use")
_CACHED = ("cache_read.input_tokens", "cache_creation.input_tokens")


class AnthropicMessages(ApiDecoder):
    provider, name = "anthropic", "messages"

    def __init__(self) -> None:
        super().__init__()
        self._stated: dict[str, int] = {}
        """The latest of each count, as the API states it."""

    @staticmethod
    def accepts(request: Json) -> bool:
        """Looks for messages and a model, or the version that cloud platforms take instead."""
        named = "model" in request or "anthropic_version" in request
        return named and isinstance(request.get("messages"), list)

    @staticmethod
    def system(request: Json) -> list[str]:
        return [string(block, "text") for block in blocks(request.get("system"))]

    @staticmethod
    def history(request: Json) -> list[Json]:
        return objects(request["messages"])

    @staticmethod
    def message(item: Json) -> DecodedMessage:
        parts = filter(None, map(_part, blocks(item.get("content"))))
        return DecodedMessage(role_of(item.get("role")), list(parts))

    def read(self, message: Json) -> Iterator[DecodedItem]:
        match message.get("type"):
            case "content_block_delta":
                self.generating = True
                delta = member(message, "delta")
                if piece := delta.get("partial_json"):
                    yield from self._extend(message["index"], piece)
                self._say(delta.get("text"))
                self._write(Context, delta.get("content"))
                self._think(delta.get("thinking"))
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
        if block.get("type") in _CALLS and streams_at is not None and not block.get("input"):
            self._begin_partial(streams_at, block["id"], block["name"], block["type"] != "tool_use")
        elif part := _part(block):
            yield from self._add(part)

    def _count_all(self, usage: Json) -> None:
        """Notes the counts, which are running totals. Those at the top leave out the iterations
        that compacted the context or asked an advisor, so the iterations' sum counts instead."""
        self._note_terms(usage)
        self._stated |= {
            name: count
            for name, count in _counts(usage).items()
            if count or name not in self._stated
        }
        if iterations := objects(usage.get("iterations"))[:CALL_LIMIT]:
            self.iterations = [
                Iteration(string(each, "model") or None, _with_cached(_counts(each)))
                for each in iterations
            ]
        total = Counter[str]()
        for iteration in self.iterations:
            total.update(iteration.usage)
        self.usage = counts(_with_cached(self._stated) | total)


def _counts(usage: Json) -> dict[str, int]:
    written, served = member(usage, "cache_creation"), member(usage, "server_tool_use")
    found = {
        name: usage.get(name.replace(".", "_"))
        for name in ("input_tokens", "output_tokens", *_CACHED)
    }
    rare = {
        "cache_creation_1h.input_tokens": written.get("ephemeral_1h_input_tokens"),
        "reasoning.output_tokens": member(usage, "output_tokens_details").get("thinking_tokens"),
        "web_search_requests": served.get("web_search_requests"),
        "web_fetch_requests": served.get("web_fetch_requests"),
    }
    return counts(found | {name: count for name, count in rare.items() if count})


def _with_cached(stated: dict[str, int]) -> dict[str, int]:
    """Adds the cached tokens to `input_tokens`, since the API leaves them out."""
    if "input_tokens" not in stated:
        return stated
    return stated | {"input_tokens": sum(stated.get(n, 0) for n in ("input_tokens", *_CACHED))}


def _part(block: Json) -> DecodedPart | None:
    match kind := block.get("type"):
        case "text":
            return Text(string(block, "text"))
        case "compaction":
            return Context(string(block, "content"))
        case "thinking":
            return Thinking(string(block, "thinking"))
        case "image" | "document":
            source = member(block, "source")
            return Media.encoded(source.get("media_type") or kind, source.get("data"))
        case _ if kind in _CALLS:
            id, name = string(block, "id"), string(block, "name")
            return DecodedToolCall(id, name, member(block, "input"), kind != "tool_use")
        case _ if "tool_use_id" in block and block.get("status") != "running":
            failed = block.get("is_error") is True or "error_code" in member(block, "content")
            return ToolResult(str(block["tool_use_id"]), block.get("content"), failed)
        case _:
            return None
