"""Decodes OpenAI's Responses API. Over WebSocket it has the same events."""

from collections.abc import Iterator

from .decoder import ApiDecoder, DecodedItem, Json, ToolResult, member, objects

# Where each kind of item keeps its input.
_INPUTS = ("arguments", "input", "action", "operation", "code")


class OpenAiResponses(ApiDecoder):
    provider, name = "openai", "responses"

    @staticmethod
    def accepts(request: Json) -> bool:
        return request.get("type") == "response.create" or (
            "model" in request and "input" in request
        )

    @staticmethod
    def results(request: Json) -> Iterator[ToolResult]:
        return (_result(item) for item in objects(request.get("input")) if _is_result(item))

    def read(self, message: Json) -> Iterator[DecodedItem]:
        kind = str(message.get("type"))
        self.generating |= kind.endswith((".delta", "output_item.done"))
        match kind:
            case "response.function_call_arguments.delta":
                yield from self._extend(message.get("item_id"), message["delta"])
            case "response.function_call_arguments.done" | "response.custom_tool_call_input.done":
                yield from self._complete(message.get("item_id"), _input_text(message))
            case "response.output_item.added":
                item = member(message, "item")
                if item.get("type") in ("function_call", "custom_tool_call"):
                    self._begin_partial(item.get("id"), item["call_id"], item["name"])
            case "response.output_item.done":
                yield from self._item(member(message, "item"))
            case "response.created":
                self._identify(member(message, "response"))
            case "response.completed" | "response.incomplete" | "response.failed":
                yield from self._whole(member(message, "response"), kind.partition(".")[2])
            case _ if message.get("object") == "response":
                yield from self._whole(message, message.get("status"))
            case _ if kind == "error" or message.get("error"):
                self._fail(message)
            case _:
                pass

    def _whole(self, response: Json, status: object) -> Iterator[DecodedItem]:
        self._identify(response)
        self._count_openai(member(response, "usage"), "input_tokens", "output_tokens")
        self.stop_reason = member(response, "incomplete_details").get("reason") or status
        for item in objects(response.get("output")):
            yield from self._item(item)
        self.finished = True
        if status == "failed":
            self._fail(response)

    def _item(self, item: Json) -> Iterator[DecodedItem]:
        """Decodes an output item. A hosted tool's has no `call_id`, and holds its own result."""
        kind = str(item.get("type"))
        if _is_result(item):
            yield _result(item)
        elif kind.endswith("_call"):
            id, hosted = item.get("call_id") or item["id"], not item.get("call_id")
            input = next((item[name] for name in _INPUTS if item.get(name)), "")
            yield from self._call(id, item.get("name") or kind[: -len("_call")], input, hosted)
            if hosted:
                yield _result(item)


def _input_text(event: Json) -> str:
    return event.get("arguments") or event.get("input") or ""


def _is_result(item: Json) -> bool:
    return str(item.get("type")).endswith("_output")


def _result(item: Json) -> ToolResult:
    id = str(item.get("call_id") or item.get("id"))
    content = item.get("output") or item.get("error") or item.get("status")
    return ToolResult(id, content, item.get("status") == "failed")
