"""Decodes Amazon Bedrock's Converse API, and its InvokeModel for Anthropic's models."""

from collections.abc import Iterator

import orjson

from .anthropic import AnthropicMessages
from .decoder import ApiDecoder, DecodedItem, counts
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

_MEDIA = ("image", "video", "audio", "document")


class _Bedrock(ApiDecoder):
    provider = "aws.bedrock"

    @classmethod
    def error_response(cls, text: str) -> tuple[int, dict[str, str], bytes]:
        status, headers, body = super().error_response(text)
        return status, headers | {"x-amzn-errortype": "ValidationException"}, body

    @staticmethod
    def _error(text: str) -> Json:
        """AWS's clients read `message`, and Anthropic's the rest."""
        return ApiDecoder._error(text) | {"message": text}


class BedrockInvoke(_Bedrock, AnthropicMessages):
    name = "invoke_model"

    @staticmethod
    def accepts(request: Json) -> bool:
        return "anthropic_version" in request and AnthropicMessages.accepts(request)

    def read(self, message: Json) -> Iterator[DecodedItem]:
        if _is_error(message):
            self._fail(message)
        else:
            yield from super().read(message)


class BedrockConverse(_Bedrock):
    name = "converse"

    def __init__(self) -> None:
        super().__init__()
        self._result: Json = {}
        """A hosted tool's result, while it streams."""

    @staticmethod
    def accepts(request: Json) -> bool:
        """Looks for messages, a stored prompt's variables, or a request to count the tokens of."""
        counted = member(request, "input").keys() & {"converse", "invokeModel"}
        return bool(counted or objects(request.get("messages"))) or "promptVariables" in request

    @staticmethod
    def offers_tools(request: Json) -> bool:
        return bool(member(request, "toolConfig").get("tools"))

    @staticmethod
    def system(request: Json) -> list[str]:
        return [_text(block) for block in objects(request.get("system"))]

    @staticmethod
    def history(request: Json) -> list[Json]:
        return objects(request.get("messages"))

    @staticmethod
    def message(item: Json) -> DecodedMessage:
        parts = map(_part, objects(item.get("content")))
        return DecodedMessage(role_of(item.get("role")), list(parts))

    def read(self, message: Json) -> Iterator[DecodedItem]:
        if event := member(message, "contentBlockDelta"):
            self.generating = True
            yield from self._delta(member(event, "delta"), event.get("contentBlockIndex"))
        elif event := member(message, "contentBlockStart"):
            self._start(member(event, "start"), event.get("contentBlockIndex"))
        elif event := member(message, "contentBlockStop"):
            yield from self._complete(event.get("contentBlockIndex"))
            if self._result:
                yield from self._add(_result(self._result))
                self._result = {}
        elif "messageStart" in message:
            self.began = True
        elif event := member(message, "messageStop"):
            self.stop_reason = event.get("stopReason")
        elif event := member(message, "metadata"):
            self._finish(event)
        elif said := member(member(message, "output"), "message"):
            self.stop_reason = message.get("stopReason")
            self._finish(message)
            for part in self.message(said).parts:
                yield from self._add(part)
        elif _is_error(message):
            self._fail(message)

    def _start(self, block: Json, index: object) -> None:
        if isinstance(call := _part(block), DecodedToolCall):
            self._begin_partial(index, call.id, call.name, call.hosted)
        elif result := member(block, "toolResult"):
            self._result = result | {"content": []}

    def _delta(self, delta: Json, index: object) -> Iterator[DecodedItem]:
        self._say(delta.get("text"))
        self._think(member(delta, "reasoningContent").get("text"))
        if piece := string(member(delta, "toolUse"), "input"):
            yield from self._extend(index, piece)
        elif self._result and (content := objects(delta.get("toolResult"))):
            self._spend(len(orjson.dumps(content)))
            self._result["content"] += content

    def _finish(self, about: Json) -> None:
        """Notes the usage, whose `inputTokens` leaves out the cached ones, and a router's model."""
        routed = string(member(member(about, "trace"), "promptRouter"), "invokedModelId")
        self._identify({"model": routed.rpartition("/")[2]})
        self._note_terms({"service_tier": member(about, "serviceTier").get("type")})
        usage = member(about, "usage")
        read, written = usage.get("cacheReadInputTokens"), usage.get("cacheWriteInputTokens")
        self.usage = counts(
            {
                "input_tokens": usage.get("inputTokens"),
                "cache_read.input_tokens": read,
                "cache_creation.input_tokens": written,
            }
        )
        if self.usage:
            self._count("input_tokens", sum(self.usage.values()))
        self._count("output_tokens", usage.get("outputTokens"))
        for detail in objects(usage.get("cacheDetails")):
            if detail.get("ttl") == "1h":
                self._count("cache_creation_1h.input_tokens", detail.get("inputTokens"))
        self.finished = True


def _is_error(message: Json) -> bool:
    """Looks for a stream's exception, or the body of a failed request, which is only a text."""
    return message.get("type") == "error" or bool(string(message, "message"))


def _part(block: Json) -> DecodedPart:
    if call := member(block, "toolUse"):
        id, name = string(call, "toolUseId"), string(call, "name")
        hosted = call.get("type") == "server_tool_use"
        return DecodedToolCall(id, name, member(call, "input"), hosted)
    if result := member(block, "toolResult"):
        return _result(result)
    if thinking := member(block, "reasoningContent"):
        return Thinking(string(member(thinking, "reasoningText"), "text"))
    for medium in _MEDIA:
        if file := member(block, medium):
            media_type = f"{medium}/{string(file, 'format')}"
            return Media.encoded(media_type, member(file, "source").get("bytes"))
    return Text(_text(block))


def _text(block: Json) -> str:
    """Returns a block's text, also if that is marked for a guardrail or has citations."""
    guarded = member(member(block, "guardContent"), "text")
    cited = objects(member(block, "citationsContent").get("content"))
    return "".join(string(each, "text") for each in (block, guarded, *cited))


def _result(result: Json) -> ToolResult:
    content = [
        {"text": orjson.dumps(block["json"]).decode()}
        if "json" in block
        else {"type": next(iter(block), "text")} | block
        for block in objects(result.get("content"))
    ]
    return ToolResult(string(result, "toolUseId"), content, result.get("status") == "error")
