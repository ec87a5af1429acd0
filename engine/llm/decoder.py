"""Defines what the model APIs' decoders share: a base class, and its limits."""

import io
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar, cast
from urllib.parse import unquote

import orjson

from ..util.patterns import lazy_pattern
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
    member,
    objects,
    string,
)

# Commas and opening brackets in a message. Each may become an object of some 100 bytes.
VALUE_LIMIT = 1_000_000
# Bytes of tool input in one reply, as streamed and again when whole. No model may write as much.
INPUT_LIMIT = 4 << 20
# Characters of text, thinking and results that are kept of one reply, and its parts.
REPLY_LIMIT = 4 << 20
PART_LIMIT = 8192
# Tool calls in one reply.
CALL_LIMIT = 1024
# Some gateways put a signature of the model's thoughts into the id.
ID_LIMIT = 64 * 1024
# Larger counts do not survive JSON.
_COUNT_LIMIT = 2**53
_FORMATS = ("response_format", "output_format", "format")
_STRUCTURE = lazy_pattern(rb'\\.?|["{}]', re.DOTALL)
# On Google's platforms, and on Bedrock.
_MODEL_IN_PATH = lazy_pattern(
    r"/(?:models|tunedModels|endpoints)/([^/:]+):\w+$|/model/(.{1,4096})/(?:converse|invoke)[a-z-]*$"
)


class TooLarge(ValueError):
    pass


@dataclass(frozen=True, slots=True)
class Iteration:
    """Holds the usage of one of the model runs that a server made for a call."""

    model: str | None
    """None for the model that was called."""
    usage: dict[str, int]


type DecodedItem = DecodedToolCall | ToolResult


class PartialToolCall:
    """Gathers a tool call whose input is still streaming."""

    def __init__(self, id: str, name: str, hosted: bool) -> None:
        self.id, self.name, self.hosted = id, name, hosted
        self.input = bytearray()
        self._depth = 0
        self._quoted = False
        self._scanned = 0

    def add(self, piece: bytes) -> bool:
        """Adds input, and returns whether it is whole JSON, which some agents run at once."""
        self.input += piece
        for mark in _STRUCTURE.finditer(self.input, self._scanned):
            if mark[0] == b"\\":  # What it escapes is still to come.
                self._scanned = mark.start()
                return False
            if mark[0] == b'"':
                self._quoted = not self._quoted
            elif not self._quoted and mark[0] in b"{}":
                self._depth += 1 if mark[0] == b"{" else -1
        self._scanned = len(self.input)
        return not (self._depth or self._quoted) and piece.rstrip().endswith(b"}")


class ApiDecoder(ABC):
    """Decodes one call. A message of an unforeseen shape is passed over, or raises."""

    provider: ClassVar[str]
    name: ClassVar[str]

    def __init__(self) -> None:
        self.id: object = None
        self.model: object = None
        self.stop_reason: object = None
        self.error: object = None
        self.error_message = ""
        self.usage: dict[str, int] = {}
        """By the ends of OpenTelemetry's names. `input_tokens` includes the cached ones."""
        self.iterations: list[Iteration] = []
        """The tokens of `usage` by model run, if the reply tells them apart."""
        self.terms: dict[str, str] = {}
        """What else sets the price: `service_tier`, `speed` and `inference_geo`."""
        self.began = False
        self.generating = False
        self.finished = False
        self._partial_calls: dict[object, PartialToolCall] = {}
        self._yielded_ids: set[str] = set()
        self._size = self._said = 0
        self._parts: list[DecodedPart | tuple[type[Text | Thinking | Context], io.StringIO]] = []

    @staticmethod
    @abstractmethod
    def accepts(request: Json) -> bool: ...

    @staticmethod
    def requested_model(request: Json, path: str) -> object:
        """Returns the model that a cloud platform's path names, or else the request."""
        if named := _MODEL_IN_PATH.search(path):
            return unquote(named[1] or named[2]).rpartition("/")[2]  # An ARN ends in it.
        return request.get("model")

    @staticmethod
    def offers_tools(request: Json) -> bool:
        return bool(request.get("tools"))

    @staticmethod
    def forbids_tools(request: Json) -> bool:
        return "none" in (request.get("tool_choice"), member(request, "tool_choice").get("type"))

    @staticmethod
    def wants_json(request: Json) -> bool:
        """Returns whether the reply is to be JSON. Each API asks for that in one of these ways."""
        holders = (request, member(request, "text"), member(request, "output_config"))
        formats = [member(each, name) for each in holders for name in _FORMATS]
        media_type = member(request, "generationConfig").get("responseMimeType")
        return "json" in str([media_type, *(each.get("type") for each in formats)])

    @staticmethod
    def marks_cache(item: Json) -> bool:
        """Returns whether the history is to be cached up to this item."""
        blocks = [item, *objects(item.get("content"))]
        return any("cache_control" in each or "cachePoint" in each for each in blocks)

    @staticmethod
    def compacts(request: Json) -> bool:
        """Returns whether the request asks the server itself for a summary of the history."""
        return False

    @staticmethod
    def continues(request: Json) -> str | None:
        """Returns the id of the reply, or of the stored conversation, that the history follows."""
        return None

    @staticmethod
    def system(request: Json) -> list[str]:
        """Returns the blocks of a system prompt that stands apart from the history."""
        return []

    @staticmethod
    @abstractmethod
    def history(request: Json) -> list[Json]:
        """Returns the conversation's items as they were sent, oldest first."""

    @staticmethod
    @abstractmethod
    def message(item: Json) -> DecodedMessage:
        """Decodes one item of the history. It is called only for items that are new."""

    @classmethod
    def error_response(cls, text: str) -> tuple[int, dict[str, str], bytes]:
        """Returns the status, headers and body with which the API would refuse a call for good.

        Some clients try again after a 402 or a 429, and take a 401 or a 403 for a bad login.
        """
        return 400, {"content-type": "application/json"}, orjson.dumps(cls._error(text))

    @classmethod
    def error_event(cls, text: str, request: Json) -> bytes:
        """Returns the same refusal as a WebSocket's message, in the request's lane."""
        lane = {"stream_id": request["stream_id"]} if "stream_id" in request else {}
        return orjson.dumps({"type": "error", "status": 400} | cls._error(text) | lane)

    @staticmethod
    def _error(text: str) -> Json:
        """Returns an error's body. This one has what OpenAI's and Anthropic's clients read.

        After an `invalid_request_error`, Claude Code would try fewer features and older models.
        """
        error = {"type": "billing_error", "code": "refused_by_crenel", "message": text}
        return {"type": "error", "error": error}

    @abstractmethod
    def read(self, message: Json) -> Iterator[DecodedItem]:
        """Takes the whole reply or one event of it. Yields each tool call once, when whole, and
        the results of hosted tools. What the reply says goes to `_say`, `_think` and `_add`."""

    def reply(self) -> list[DecodedPart]:
        """Returns what the reply has held so far."""
        return [
            part[0](part[1].getvalue()) if isinstance(part, tuple) else part for part in self._parts
        ]

    def _say(self, piece: object) -> None:
        self._write(Text, piece)

    def _think(self, piece: object) -> None:
        self._write(Thinking, piece)

    def _write(self, kind: type[Text | Thinking | Context], piece: object) -> None:
        """Adds to the reply's last part if that is of the same kind, or else begins a part."""
        if piece and isinstance(piece, str) and self._has_room(len(piece)):
            last = self._parts[-1] if self._parts else None
            if not (isinstance(last, tuple) and last[0] is kind):
                self._parts.append(last := (kind, io.StringIO(newline="")))
            last[1].write(piece)

    def _add(self, part: DecodedPart) -> Iterator[DecodedItem]:
        """Adds a whole part to the reply, and yields it if it is a tool's call or result."""
        match part:
            case Text() | Thinking() | Context():
                self._write(type(part), part.text)
            case DecodedToolCall():
                yield from self._call(part.id, part.name, part.input, part.hosted)
            case Media():
                if self._has_room(len(part.media_type)):
                    self._parts.append(part)
            case ToolResult():
                if self._has_room(len(text := part.text) + len(part.id) + len(part.name)):
                    self._parts.append(ToolResult(part.id, text, part.failed, part.name))
                    yield part

    def _has_room(self, size: int) -> bool:
        """Counts what a reply says. Past the limits it is cut, so that its usage is still read."""
        if self._said > REPLY_LIMIT:
            return False
        self._said += size
        if self._said > REPLY_LIMIT or len(self._parts) >= PART_LIMIT:
            self._said = REPLY_LIMIT + 1
            self._parts.append(Text("[the rest of this reply is too long to record]"))
        return self._said <= REPLY_LIMIT

    def _identify(self, reply: Json) -> None:
        self.began = True
        self.id, self.model = reply.get("id") or self.id, reply.get("model") or self.model

    def _fail(self, message: Json) -> None:
        error = member(message, "error") or message
        self.error_message = string(error, "message", "error")
        self.error, self.finished = error.get("code") or error.get("type") or "error", True

    def _count(self, name: str, value: object) -> None:
        self.usage |= counts({name: value})

    def _note_terms(self, holder: Json) -> None:
        for name in ("service_tier", "speed", "inference_geo"):
            if isinstance(value := holder.get(name), str):
                self.terms[name] = value

    def _count_openai(self, usage: Json, taken: str, given: str) -> None:
        cache = member(usage, f"{taken}_details")
        self._count("input_tokens", usage.get(taken))
        self._count("output_tokens", usage.get(given))
        self._count("cache_read.input_tokens", cache.get("cached_tokens"))
        self._count("cache_creation.input_tokens", cache.get("cache_write_tokens"))
        reasoning = member(usage, f"{given}_details").get("reasoning_tokens")
        self._count("reasoning.output_tokens", reasoning)

    def _begin_partial(self, key: object, id: str, name: str, hosted: bool = False) -> None:
        self._spend(len(id) + len(name) + len(str(key)))
        self._partial_calls[key] = PartialToolCall(id, name, hosted)

    def _extend(self, key: object, piece: str) -> Iterator[DecodedToolCall]:
        if partial := self._partial_calls.get(key):
            self._spend(len(data := piece.encode()))
            if partial.add(data):
                yield from self._complete(key)

    def _complete(self, key: object, whole: str | None = None) -> Iterator[DecodedToolCall]:
        if partial := self._partial_calls.pop(key, None):
            text = partial.input.decode() if whole is None else whole
            yield from self._call(partial.id, partial.name, text, partial.hosted)

    def _call(
        self, id: str, name: str, input: Json | str, hosted: bool = False
    ) -> Iterator[DecodedToolCall]:
        """Adds a whole tool call to the reply, unless its id has been seen. The id may be empty."""
        if len(id) > ID_LIMIT:
            raise TooLarge(f"a tool call's id has over {ID_LIMIT} characters")
        if id not in self._yielded_ids:
            self._spend(len(orjson.dumps(input)) + len(name))
            self._yielded_ids.add(id or f"\0{len(self._yielded_ids)}")
            self._parts.append(call := tool_call(id, name, input, hosted))
            yield call

    def _spend(self, size: int) -> None:
        self._size += size
        if (
            self._size > INPUT_LIMIT
            or len(self._partial_calls) + len(self._yielded_ids) > CALL_LIMIT
        ):
            raise TooLarge(f"a reply has over {CALL_LIMIT} tool calls or {INPUT_LIMIT >> 20} MB")


def check_values(data: bytes | bytearray) -> None:
    """Raises `TooLarge` for JSON that would take too much memory once it is parsed."""
    if len(data) > VALUE_LIMIT and sum(map(data.count, (b",", b"[", b"{"))) > VALUE_LIMIT:
        raise TooLarge(f"a message has over {VALUE_LIMIT} values")


def parse(data: bytes | bytearray) -> Json | None:
    """Returns the JSON object in `data`, or None if it holds anything else."""
    check_values(data)
    try:
        value = orjson.loads(data)
    except orjson.JSONDecodeError:
        return None
    return cast(Json, value) if isinstance(value, dict) else None


def tool_call(id: str, name: str, input: Json | str, hosted: bool = False) -> DecodedToolCall:
    """Returns a tool call whose input is an object, if it is one or is the JSON of one."""
    parsed = parse(input.encode() or b"{}") if isinstance(input, str) else None
    return DecodedToolCall(id, name, input if parsed is None else parsed, hosted)


def counts(values: Json) -> dict[str, int]:
    """Returns those of the values that can be counts."""
    return {
        name: value
        for name, value in values.items()
        if isinstance(value, int) and 0 <= value < _COUNT_LIMIT
    }
