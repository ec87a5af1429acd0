"""Decodes OpenAI's Responses API. Over WebSocket it has the same events."""

import zlib
from collections.abc import Iterator

from .decoder import ApiDecoder, DecodedItem, tool_call
from .messages import (
    Context,
    DecodedMessage,
    DecodedPart,
    Json,
    Text,
    Thinking,
    ToolResult,
    blocks,
    member,
    objects,
    role_of,
    string,
)
from .openai_chat import content_part

# Where each kind of item keeps its input.
_INPUTS = ("arguments", "input", "action", "operation", "code")
# The items that are paid for by the piece, and the names of their counts.
_BILLED = {"web_search_call": "web_search_requests", "file_search_call": "file_search_requests"}


class OpenAiResponses(ApiDecoder):
    provider, name = "openai", "responses"

    def __init__(self) -> None:
        super().__init__()
        self._streamed = False
        """Whether the current item's text has come in pieces."""
        self._items_done = 0

    @staticmethod
    def accepts(request: Json) -> bool:
        """A stored prompt can supply the model and the input, and an earlier reply the input."""
        return (
            request.get("type") == "response.create"
            or "id" in member(request, "prompt")
            or ("model" in request and ("input" in request or "previous_response_id" in request))
        )

    @staticmethod
    def offers_tools(request: Json) -> bool:
        first = objects(request.get("input"))[:2]
        return any(holder.get("tools") for holder in (request, *first))

    @staticmethod
    def compacts(request: Json) -> bool:
        return any(
            i.get("type") == "compaction_trigger" for i in objects(request.get("input"))[-1:]
        )

    @staticmethod
    def continues(request: Json) -> str | None:
        stored = string(member(request, "conversation"), "id")
        return string(request, "previous_response_id", "conversation") or stored or None

    @staticmethod
    def system(request: Json) -> list[str]:
        return [string(request, "instructions")]

    @staticmethod
    def history(request: Json) -> list[Json]:
        input = request.get("input")
        return [{"role": "user", "content": input}] if isinstance(input, str) else objects(input)

    @staticmethod
    def message(item: Json) -> DecodedMessage:
        if _is_result(item):
            return DecodedMessage("tool", [_result(item)])
        if item.get("type") == "agent_message":  # From a subagent, or to one.
            texts = (string(b, "text", "encrypted_content") for b in blocks(item.get("content")))
            return DecodedMessage("user", [*map(Context, texts)])
        return DecodedMessage(role_of(item.get("role", "assistant")), _parts(item))

    def read(self, message: Json) -> Iterator[DecodedItem]:
        kind = str(message.get("type"))
        self.generating |= kind.endswith((".delta", "output_item.done"))
        match kind:
            case "response.output_text.delta" | "response.refusal.delta":
                self._streamed = True
                self._say(message.get("delta"))
            case "response.reasoning_summary_text.delta" | "response.reasoning_text.delta":
                self._streamed = True
                self._think(message.get("delta"))
            case "response.reasoning_summary_part.added" if message.get("summary_index"):
                self._think("\n\n")
            case "response.function_call_arguments.delta":
                yield from self._extend(message.get("item_id"), message["delta"])
            case "response.function_call_arguments.done" | "response.custom_tool_call_input.done":
                yield from self._complete(message.get("item_id"), _input_text(message))
            case "response.output_item.added":
                item = member(message, "item")
                if item.get("type") in ("function_call", "custom_tool_call"):
                    self._begin_partial(item.get("id"), item["call_id"], item["name"])
            case "response.output_item.done":
                yield from self._item(member(message, "item"), said=self._streamed)
                self._streamed, self._items_done = False, self._items_done + 1
            case "response.created":
                self._identify(member(message, "response"))
            case "response.completed" | "response.incomplete" | "response.failed":
                yield from self._whole(member(message, "response"), kind.partition(".")[2])
            case _ if message.get("object") == "response":
                yield from self._whole(message, message.get("status"))
            case _ if kind == "error" or (
                message.get("error") and not kind.startswith("response.")
            ):
                self._fail(message)
            case _:
                pass

    def _whole(self, response: Json, status: object) -> Iterator[DecodedItem]:
        self._identify(response)
        self._count_openai(member(response, "usage"), "input_tokens", "output_tokens")
        self.stop_reason = member(response, "incomplete_details").get("reason") or status
        self._note_terms(response)
        for number, item in enumerate(objects(response.get("output"))):
            if number >= self._items_done:
                yield from self._item(item, said=self._streamed)
        self.finished = True
        if status == "failed":
            self._fail(response)

    def _item(self, item: Json, said: bool) -> Iterator[DecodedItem]:
        """Decodes an output item. `said` tells that its text is in the reply already."""
        for part in [_result(item)] if _is_result(item) else _parts(item):
            if not (said and isinstance(part, Text | Thinking)):
                yield from self._add(part)
        billed = _BILLED.get(str(item.get("type")))
        if billed and member(item, "action").get("type", "search") == "search":
            self._count(billed, self.usage.get(billed, 0) + 1)


class OpenAiCompaction(OpenAiResponses):
    """Decodes `/responses/compact`, whose output is old items and an encrypted summary."""

    @staticmethod
    def compacts(request: Json) -> bool:
        return True

    def read(self, message: Json) -> Iterator[DecodedItem]:
        if "usage" in message:
            summaries = [*filter(_is_summary, objects(message.get("output")))]
            return self._whole(message | {"output": summaries}, "completed")
        return super().read(message)


def _parts(item: Json) -> list[DecodedPart]:
    """Decodes any item but a result. A hosted tool's has no `call_id`, and holds its own result."""
    kind = str(item.get("type"))
    if kind == "reasoning":
        thoughts = objects(item.get("summary")) or objects(item.get("content"))
        return [Thinking("\n\n".join(string(each, "text") for each in thoughts))]
    if _is_summary(item):  # Its checksum tells it from the next.
        checksum = zlib.crc32(string(item, "encrypted_content").encode())
        return [Context(f"[encrypted summary {checksum:08x}]")]
    if not kind.endswith("_call"):
        return [content_part(block) for block in blocks(item.get("content"))]
    id, hosted = string(item, "call_id", "id"), not item.get("call_id")
    input = next((item[name] for name in _INPUTS if item.get(name)), "")
    call = tool_call(id, string(item, "name") or kind.removesuffix("_call"), input, hosted)
    return [call, _result(item)] if hosted else [call]


def _input_text(event: Json) -> str:
    return event.get("arguments") or event.get("input") or ""


def _is_summary(item: Json) -> bool:
    return item.get("type") in ("compaction", "compaction_summary")


def _is_result(item: Json) -> bool:
    return str(item.get("type")).endswith("_output")


def _result(item: Json) -> ToolResult:
    id = str(item.get("call_id") or item.get("id"))
    content = item.get("output") or item.get("error") or item.get("status")
    return ToolResult(id, content, item.get("status") == "failed")
