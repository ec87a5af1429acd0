"""Defines what the three model APIs' decoders share: a base class, its values, and JSON access."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, cast

import orjson

type Json = dict[str, Any]

# Commas and opening brackets in a message. Each may become an object of some 100 bytes.
VALUE_LIMIT = 1_000_000
# Bytes of tool input in one reply, as streamed and again when whole. No model may write as much.
INPUT_LIMIT = 4 << 20
# Tool calls in one reply.
CALL_LIMIT = 1024
# Some gateways put a signature of the model's thoughts into the id.
ID_LIMIT = 64 * 1024
# Larger counts do not survive JSON.
_COUNT_LIMIT = 2**53
_STRUCTURE = re.compile(rb'\\.?|["{}]', re.DOTALL)


class TooLarge(ValueError):
    pass


@dataclass(frozen=True, slots=True)
class DecodedToolCall:
    id: str
    name: str
    input: Json | str
    hosted: bool = False
    """Whether the provider runs the tool, and not the agent."""


@dataclass(frozen=True, slots=True)
class ToolResult:
    id: str
    content: object
    failed: bool = False

    @property
    def text(self) -> str:
        """The result as text, in which a part without any, such as an image, is only named."""
        if isinstance(self.content, str):
            return self.content
        return "\n".join(map(_part_text, objects(self.content) or objects([self.content])))


def _part_text(part: Json) -> str:
    texts = [str(part[name]) for name in ("text", "stdout", "stderr") if part.get(name)]
    return "\n".join(texts) or f"[{part.get('type', 'no text')}]"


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
        self.usage: dict[str, int] = {}
        """By the ends of OpenTelemetry's names. `input_tokens` includes the cached ones."""
        self.began = False
        self.generating = False
        self.finished = False
        self._partial_calls: dict[object, PartialToolCall] = {}
        self._yielded_ids: set[str] = set()
        self._size = 0

    @staticmethod
    @abstractmethod
    def accepts(request: Json) -> bool: ...

    @staticmethod
    @abstractmethod
    def results(request: Json) -> Iterator[ToolResult]:
        """Yields every tool result in the conversation so far, oldest first."""

    @abstractmethod
    def read(self, message: Json) -> Iterator[DecodedItem]:
        """Takes the whole reply or one event of it. Yields each tool call once, when whole."""

    def _identify(self, reply: Json) -> None:
        self.began = True
        self.id, self.model = reply.get("id") or self.id, reply.get("model") or self.model

    def _fail(self, message: Json) -> None:
        error = member(message, "error") or message
        self.error, self.finished = error.get("code") or error.get("type") or "error", True

    def _count(self, name: str, value: object) -> None:
        if isinstance(value, int) and 0 <= value < _COUNT_LIMIT:
            self.usage[name] = value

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
        if len(id) > ID_LIMIT:
            raise TooLarge(f"a tool call's id has over {ID_LIMIT} characters")
        if id not in self._yielded_ids:
            self._spend(len(orjson.dumps(input)))
            self._yielded_ids.add(id)
            parsed = parse(input.encode() or b"{}") if isinstance(input, str) else None
            yield DecodedToolCall(id, name, input if parsed is None else parsed, hosted)

    def _spend(self, size: int) -> None:
        self._size += size
        if (
            self._size > INPUT_LIMIT
            or len(self._partial_calls) + len(self._yielded_ids) > CALL_LIMIT
        ):
            raise TooLarge(f"a reply has over {CALL_LIMIT} tool calls or {INPUT_LIMIT >> 20} MB")


def parse(data: bytes | bytearray) -> Json | None:
    """Returns the JSON object in `data`, or None if it holds anything else."""
    if len(data) > VALUE_LIMIT and sum(map(data.count, (b",", b"[", b"{"))) > VALUE_LIMIT:
        raise TooLarge(f"a message has over {VALUE_LIMIT} values")
    try:
        value = orjson.loads(data)
    except orjson.JSONDecodeError:
        return None
    return cast(Json, value) if isinstance(value, dict) else None


def member(value: Json, name: str) -> Json:
    """Returns an object's member, or an empty object if that is missing or is not an object."""
    found = value.get(name)
    return cast(Json, found) if isinstance(found, dict) else {}


def objects(value: object) -> list[Json]:
    """Returns the objects in a list, and none for any other value."""
    items = cast(list[object], value) if isinstance(value, list) else []
    return [cast(Json, item) for item in items if isinstance(item, dict)]
