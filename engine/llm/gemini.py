"""Decodes the Gemini API, as AI Studio, Vertex AI and Code Assist serve it."""

import re
from collections.abc import Iterator
from functools import cache
from typing import Any

import orjson

from .decoder import ApiDecoder, DecodedItem, counts
from .gemini_arguments import StreamedArguments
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

_CODE_TOOL = "code_execution"
_COUNTS = (
    "promptTokenCount",
    "toolUsePromptTokenCount",
    "candidatesTokenCount",
    "thoughtsTokenCount",
    "cachedContentTokenCount",
)
# Gemini CLI puts this around what a command or a server gave it.
_UNTRUSTED = re.compile(
    r'<untrusted_context(?: source="[\w-]*")?>\n(.*)\n</untrusted_context>', re.DOTALL
)
_TIERS = {"ON_DEMAND_PRIORITY": "priority", "ON_DEMAND_FLEX": "flex"}


class GenerateContent(ApiDecoder):
    provider, name = "gcp.gemini", "generate_content"

    def __init__(self) -> None:
        super().__init__()
        self._stated: dict[str, int] = {}
        """The latest of each count, as the API states it."""
        self._streamed: tuple[Json, StreamedArguments] | None = None
        """The start of a call whose arguments are still coming, and those so far."""

    @staticmethod
    def accepts(request: Json) -> bool:
        return any("parts" in content for content in GenerateContent.history(request))

    @staticmethod
    def offers_tools(request: Json) -> bool:
        return any(_field(tool, "functionDeclarations") for tool in _listed(request, "tools"))

    @staticmethod
    def system(request: Json) -> list[str]:
        contents = _listed(request, "systemInstruction")
        return [string(part, "text") for each in contents for part in _parts(each)]

    @staticmethod
    def history(request: Json) -> list[Json]:
        return _listed(request, "contents")

    @staticmethod
    def message(item: Json) -> DecodedMessage:
        return DecodedMessage(role_of(item.get("role")), [*filter(None, map(_part, _parts(item)))])

    @staticmethod
    def _error(text: str) -> Json:
        return {"error": {"code": 400, "message": text, "status": "FAILED_PRECONDITION"}}

    def read(self, message: Json) -> Iterator[DecodedItem]:
        if error := member(message, "error"):
            self._fail(error | {"code": error.get("status") or error.get("code")})
        reply = member(message, "response") or message
        if not reply.keys() & {"candidates", "usageMetadata", "promptFeedback"}:
            return
        id = reply.get("responseId") or message.get("traceId")
        self._identify({"id": id, "model": reply.get("modelVersion")})
        self._count_all(member(reply, "usageMetadata"))
        if reason := member(reply, "promptFeedback").get("blockReason"):
            self.stop_reason, self.finished = reason, True
        for candidate in objects(reply.get("candidates")):
            if not candidate.get("index"):
                yield from self._candidate(candidate)

    def _candidate(self, candidate: Json) -> Iterator[DecodedItem]:
        parts = _parts(member(candidate, "content"))
        if reason := candidate.get("finishReason"):
            self.stop_reason, self.finished = reason, True
        self.generating |= bool(parts) and not self.finished
        if queries := member(candidate, "groundingMetadata").get("webSearchQueries"):
            self._count("web_search_requests", len(queries))
        for each in parts:
            if part := _part(self._whole(each)):
                yield from self._add(part)

    def _whole(self, part: Json) -> Json:
        """Returns a part, or nothing while it is a call whose arguments Vertex AI still streams."""
        call = member(part, "functionCall")
        if call.get("name") and (call.get("willContinue") or "partialArgs" in call):
            self._streamed = call, StreamedArguments()
        if not (self._streamed and "functionCall" in part):
            return part
        (start, arguments), pieces = self._streamed, objects(call.get("partialArgs"))
        self._spend(len(orjson.dumps(pieces)))
        arguments.add(pieces)
        if call.get("willContinue"):
            return {}
        self._streamed = None
        return {"functionCall": start | {"args": arguments.whole()}}

    def _count_all(self, usage: Json) -> None:
        """Notes the counts, which are running totals. The API tells thoughts apart from the output,
        and the results of its own tools from the prompt."""
        self._note_terms({"service_tier": _TIERS.get(string(usage, "trafficType"))})
        self._note_terms({"service_tier": usage.get("serviceTier")})
        stated = self._stated = self._stated | counts({n: usage.get(n) for n in _COUNTS})
        if stated:
            prompt, results, said, thought, _ = (stated.get(name, 0) for name in _COUNTS)
            self._count("input_tokens", prompt + results)
            self._count("output_tokens", said + thought)
            self._count("cache_read.input_tokens", stated.get("cachedContentTokenCount"))
            self._count("reasoning.output_tokens", stated.get("thoughtsTokenCount"))


def _part(part: Json) -> DecodedPart | None:
    if "text" in part:
        return (Thinking if part.get("thought") else Text)(string(part, "text"))
    if call := _member(part, "functionCall"):
        return DecodedToolCall(string(call, "id"), string(call, "name"), member(call, "args"))
    if result := _member(part, "functionResponse"):
        return _result(result, string(result, "name"))
    if file := _member(part, "inlineData") or _member(part, "fileData"):
        return Media.encoded(_field(file, "mimeType"), file.get("data"))
    if code := _member(part, "executableCode"):
        return DecodedToolCall(string(code, "id"), _CODE_TOOL, {"code": code.get("code")}, True)
    if ran := _member(part, "codeExecutionResult"):
        failed = ran.get("outcome") != "OUTCOME_OK"
        return ToolResult(string(ran, "id"), string(ran, "output"), failed, _CODE_TOOL)
    if call := _member(part, "toolCall"):
        return DecodedToolCall(string(call, "id"), _hosted_name(call), member(call, "args"), True)
    if result := _member(part, "toolResponse"):
        return _result(result, _hosted_name(result))
    return None


def _hosted_name(holder: Json) -> str:
    return str(_field(holder, "toolType")).lower()


def _result(result: Json, name: str) -> ToolResult:
    """Decodes a tool's result. It is any object, but most clients wrap one text in it."""
    response = member(result, "response")
    values = [value for key, value in response.items() if (key, value) != ("name", name)]
    is_text = len(values) == 1 and isinstance(values[0], str)
    text = values[0] if is_text else orjson.dumps(response).decode()
    text = wrapped[1] if (wrapped := _UNTRUSTED.fullmatch(text)) else text
    return ToolResult(string(result, "id"), text, bool(response.get("error")), name)


def _listed(request: Json, name: str) -> list[Json]:
    """Returns a request's member as a list. Code Assist and a count of tokens wrap it all."""
    inner = _member(request, "request") or _member(request, "generateContentRequest") or request
    return _one_or_many(_field(inner, name))


def _parts(content: Json) -> list[Json]:
    return _one_or_many(content.get("parts"))


def _one_or_many(value: object) -> list[Json]:
    return objects(value) or objects([value])


def _member(holder: Json, name: str) -> Json:
    return member(holder, name) or member(holder, _in_snake_case(name))


def _field(holder: Json, name: str) -> Any:
    """Returns a member that a request may name in camel case or in snake case."""
    return holder.get(name) or holder.get(_in_snake_case(name))


@cache
def _in_snake_case(name: str) -> str:
    return re.sub("(?=[A-Z])", "_", name).lower()
