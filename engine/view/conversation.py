"""Reads a run's files into the outline of its conversation, and an item's text back from them."""

import re
from contextlib import ExitStack, closing, suppress
from functools import lru_cache
from io import BytesIO

import orjson

from ..record.conversation import parse
from ..record.folding import Folding
from ..record.line_file import LineFile
from ..record.runs import Run
from ..record.schema import CONVERSATION, DAMAGE, EVENTS, TRACES, ConversationMessage, Event, Span
from ..transcript.transcript import ToolUse
from .items import Item
from .late_prices import LatePrices
from .outline import Outline, words_of

# A screen or two of messages stay parsed.
PARSED = 64

_WANTED_EVENT = re.compile(rb'"event":"(?:fs\.|exec\.denied|net\.call_denied)')


class Conversation(Outline):
    def __init__(self, run: Run) -> None:
        super().__init__()
        with ExitStack() as opened:
            self._messages, self._spans, self._events = (
                opened.enter_context(closing(LineFile(run.folder / name)))
                for name in (CONVERSATION, TRACES, EVENTS)
            )
            self._folding = opened.enter_context(closing(Folding(run.folder)))
            self.close = opened.pop_all().close
        self.has_read_messages = False
        """Whether they have once been read to their end."""
        self._parsed = lru_cache(PARSED)(self._parse)
        self.prices = LatePrices(run)
        self._run = run

    @property
    def is_empty(self) -> bool:
        return not (self._messages.high or self.root.count("open") or self.root.count("calls"))

    def advance(self) -> bool:
        """Reads a block of the first file that has one. Returns whether there may be more."""
        if self._read_messages():
            return True
        self.has_read_messages = True
        if self._read_spans() or self._read_events() or self._read_chores():
            return True
        self.sort_chores(self._folding)
        while self.prices.found:
            self.set_cost(self.prices.found.popleft())
        return False

    def message(self, item: Item) -> ConversationMessage:
        return self._parsed(item.message)

    def text(self, item: Item) -> str:
        """Returns the item's words, which have `item.lines` lines."""
        return words_of(self.message(item)["parts"][item.part])

    def tool(self, item: Item) -> ToolUse | None:
        """Returns the call of a `tool` or `input`, or None if only its span is known."""
        part = None if item.message is None else self.message(item)["parts"][item.part]
        if part and part["type"] == "tool_call":
            return ToolUse(part, folder=self._run.metadata["cwd"])
        return None

    def span(self, item: Item | None) -> Span | None:
        if item is None or item.span is None:
            return None
        return orjson.loads(self._spans.lines(item.span, item.span))

    def event(self, item: Item) -> Event:
        assert item.event is not None
        return orjson.loads(self._events.lines(item.event, item.event))

    def _parse(self, offset: int) -> ConversationMessage:
        (message,) = parse(self._messages.lines(offset, offset))
        return message

    def _read_messages(self) -> bool:
        offset, data = self._messages.newer()
        for line, message in zip(BytesIO(data), parse(data), strict=True):
            with suppress(*DAMAGE):
                self.add_message(message, offset)
            offset += len(line)
        return bool(data)

    def _read_spans(self) -> bool:
        offset, data = self._spans.newer()
        for line in BytesIO(data):
            with suppress(*DAMAGE):
                self.add_span(span := orjson.loads(line), offset)
                self.prices.note(span)
            offset += len(line)
        return bool(data)

    def _read_chores(self) -> bool:
        return not self.root.count("tools") and self._folding.advance()

    def _read_events(self) -> bool:
        offset, data = self._events.newer()
        for found in _WANTED_EVENT.finditer(data):
            start, end = data.rfind(b"\n", 0, found.start()) + 1, data.index(b"\n", found.end())
            with suppress(*DAMAGE):
                self.add_event(orjson.loads(data[start:end]), offset + start)
        return bool(data)
