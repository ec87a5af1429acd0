"""Reduces a request to keys for all of its history, and the parts that may be new.

A key is a hash of what a part says, so it survives however an agent writes the part again. An item
that an earlier request had is only serialised and hashed, and not decoded.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, groupby
from typing import NamedTuple

import orjson

from ...record.redaction.redactor import REDACTED, Redactor
from ...record.schema import Role
from ...util.recent import RecentMap
from ..decoder import ApiDecoder
from ..messages import (
    STAND_IN_PREFIX,
    Context,
    DecodedPart,
    DecodedToolCall,
    Json,
    Media,
    Text,
    Thinking,
    ToolResult,
)
from .injected import split_injected
from .repeats import without_stamps

# The newest items of a history that are looked at, and the parts that are decoded of one request.
HISTORY_LIMIT = 20_000
# Items whose keys are remembered.
ITEMS_KEPT = 30_000
# Items at the start of a history that may be its system prompt.
_LEADING = 8

# A reply has a secret where its copy in the next request has a stand-in for each line.
_SECRETS = re.compile(rf"(?:(?:{STAND_IN_PREFIX}\w{{12}}|{re.escape(REDACTED)})(?:\s|\\n)*+)++")


class KeyedPart(NamedTuple):
    role: Role
    part: DecodedPart
    key: int
    """Stands for the role and the content. An agent may rewrite a tool call's id."""
    id_key: int | None = None
    """Stands for the id of a tool call or its result. An agent may rewrite the call's input."""

    @property
    def keys(self) -> tuple[int, ...]:
        return (self.key,) if self.id_key is None else (self.key, self.id_key)


@dataclass(frozen=True, slots=True)
class ModelPrompt:
    system: list[str]
    earlier_keys: list[int]
    """The keys of the history up to the model's last words, in order."""
    earlier: list[KeyedPart]
    """Of that history, the parts of the items that no request has had in this form."""
    turn: list[KeyedPart]
    """What follows the model's last words."""
    keys: set[int]
    continues: str | None
    offers_tools: bool
    wants_json: bool
    compacts: bool
    is_probe: bool
    caches_turn: bool | None
    """Whether the cache is to hold the turn, or only what precedes it; None if neither is said."""

    @property
    def persona(self) -> int:
        """Stands for how the system prompt begins, which tells one kind of call from another."""
        return hash(without_stamps(max(self.system, key=len, default="")[:200]))

    def texts(self, *kinds: type[Text | Context]) -> list[str]:
        """Returns the texts of these kinds in the user's turn."""
        parts = (each.part for each in self.turn if each.role == "user")
        return [part.text for part in parts if isinstance(part, kinds)]


class PromptReader:
    def __init__(self, redactor: Redactor) -> None:
        self._redactor = redactor
        self._keys_of_items = RecentMap[int, tuple[int, ...]](ITEMS_KEPT)

    def read(self, api: ApiDecoder, request: Json) -> ModelPrompt:
        system, history = api.system(request), api.history(request)
        leading = 0
        while leading < min(len(history), _LEADING):
            if (message := api.message(history[leading])).role != "system":
                break
            system += [part.text for part in message.parts if isinstance(part, Text)]
            leading += 1
        history = history[max(leading, len(history) - HISTORY_LIMIT) :]
        start, turn = self._turn(api, history)
        earlier_keys, earlier = self._earlier(api, history[:start])
        marks = [api.marks_cache(item) for item in history[max(start - 1, 0) :]]
        return ModelPrompt(
            [text for text in system[:HISTORY_LIMIT] if text and not text.isspace()],
            earlier_keys,
            earlier,
            turn,
            {*earlier_keys, *(key for each in turn for key in each.keys)},
            api.continues(request),
            api.offers_tools(request) and not api.forbids_tools(request),
            api.wants_json(request),
            api.compacts(request),
            request.get("max_tokens") == 1,
            any(marks[bool(start) :]) if any(marks) else None,
        )

    def keyed(self, role: Role, parts: Iterable[DecodedPart]) -> Iterator[KeyedPart]:
        """Yields a message's parts with their keys. Thinking has none, since agents drop it."""
        for part in _normalised(role, parts):
            match part:
                case Text(text) | Context(text) if text := text.strip():
                    said = self._without_secrets(text) if role == "assistant" else text
                    yield KeyedPart(role, part, hash((role, said)))
                case DecodedToolCall(id, name, input):
                    written = orjson.dumps(input, option=orjson.OPT_SORT_KEYS).decode()
                    key = hash(("call", name, self._without_secrets(written)))
                    yield KeyedPart(role, part, key, _id_key(id))
                case ToolResult(id):
                    yield KeyedPart("tool", part, hash(("result", part.text)), _id_key(id))
                case Media():
                    yield KeyedPart(role, part, hash((role, part)))
                case _:
                    pass

    def _turn(self, api: ApiDecoder, history: list[Json]) -> tuple[int, list[KeyedPart]]:
        """Returns where the turn starts, and its parts. Words of the model's at the very end belong
        to it: they are the start of the reply, which the agent dictates."""
        items: list[list[KeyedPart]] = []
        room, is_at_end = HISTORY_LIMIT, True
        for item in reversed(history):
            message = api.message(item)
            if room <= 0 or (message.role == "assistant" and not is_at_end):
                break
            is_at_end &= message.role in ("assistant", "system")
            items.append([*self.keyed(message.role, message.parts[:room])])
            room -= len(items[-1])
        return len(history) - len(items), [*chain.from_iterable(reversed(items))]

    def _earlier(self, api: ApiDecoder, items: list[Json]) -> tuple[list[int], list[KeyedPart]]:
        all_keys: list[int] = []
        parts: list[KeyedPart] = []
        for item in items:
            if (keys := self._keys_of_items.get(digest := hash(orjson.dumps(item)))) is None:
                message, room = api.message(item), max(HISTORY_LIMIT - len(parts), 0)
                found = [*self.keyed(message.role, message.parts[:room])]
                keys = tuple(key for each in found for key in each.keys)
                if len(keys) <= 32 and len(message.parts) <= room:
                    self._keys_of_items[digest] = keys
                parts += found
            all_keys += keys
        return all_keys, parts

    def _without_secrets(self, text: str) -> str:
        text = self._redactor.only_known(text)
        return _SECRETS.sub("\0", text) if REDACTED in text or STAND_IN_PREFIX in text else text


def _normalised(role: Role, parts: Iterable[DecodedPart]) -> Iterator[DecodedPart]:
    """Yields the parts, with a user's texts split and the model's joined, as in a reply."""
    said = (part for part in parts if not isinstance(part, Thinking))
    for is_text, run in groupby(said, lambda part: isinstance(part, Text)):
        if not is_text or role == "system":
            yield from run
            continue
        texts = [part.text for part in run if isinstance(part, Text)]
        if role == "assistant":
            yield Text("".join(texts))
        else:
            yield from chain.from_iterable(map(split_injected, texts))


def _id_key(id: str) -> int | None:
    return hash(("id", id)) if id else None
