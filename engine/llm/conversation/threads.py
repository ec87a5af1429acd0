"""Finds the thread that a request belongs to, or begins one.

A request continues the thread whose replies it holds. No header or field of any one agent is read.
"""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from ...record.schema import Purpose
from ...util.recent import RecentMap
from ..messages import Context, Text, ToolResult
from ..tool_calls import ToolCalls, TrackedToolCall
from .prompts import KeyedPart, ModelPrompt
from .purposes import ASIDES, Habits, aside_alone, aside_from

# Threads that can be continued, and the keys that they hold together.
THREAD_LIMIT = 256
KEY_LIMIT = 200_000
# Replies that a request can name by their ids.
IDS_KEPT = 4096
# Characters at the end of each of a turn's last texts in which a subagent's task is looked for.
_TASK_SEARCHED = 32_000
# Characters of a summary by which it is known again.
_QUOTE_SIZE = 80
# Parts that are remembered of earlier attempts at a turn, beyond its own.
_DROPPED = 100

type _Place = tuple[int | None, int | None]
"""Where a turn stands: the keys of the last reply before it, and of the model's last words."""


@dataclass(eq=False, slots=True)
class ConversationThread:
    number: int
    purpose: Purpose
    outer_calls: tuple[str, ...]
    habits: Habits
    started_by: str | None = None
    """The span of a subagent's tool call."""
    parent: "ConversationThread | None" = None
    """The thread whose history an aside was given."""
    keys: set[int] = field(default_factory=set[int])
    """Those of its latest request and reply."""
    replies: set[int] = field(default_factory=set[int])
    """Those of `keys` that are its own replies'."""
    quote: str = ""
    """Words of its latest summary, until its next reply."""
    running: int = 0
    is_answered: bool = False
    place: _Place = (None, None)
    sent_there: Counter[tuple[int, ...]] = field(default_factory=Counter[tuple[int, ...]])
    """The parts of the turn at `place`."""


class ConversationThreads:
    def __init__(self, tools: ToolCalls, numbers: Iterator[int]) -> None:
        self._tools = tools
        self._threads: dict[int, ConversationThread] = {}
        """By their numbers, the least recently used first."""
        self._numbers = numbers
        self._by_id = RecentMap[int, tuple[int, int | None]](IDS_KEPT)
        """For the hash of a reply's id, its thread's number and its last key."""

    def assign(
        self, prompt: ModelPrompt, outer_calls: tuple[str, ...], at: float
    ) -> tuple[ConversationThread, ConversationThread | None]:
        """Returns a request's thread, and the thread whose tool calls its results answer."""
        peers = [each for each in self._threads.values() if each.outer_calls == outer_calls]
        if not (known := self._named(prompt) or _holder(prompt, peers)):
            thread = _retried(prompt, peers) or self._unknown(prompt, peers, outer_calls, at)
            return thread, thread
        if known.purpose in ASIDES:
            parent = known.parent
            if not (parent and prompt.offers_tools) or aside_from(parent.habits, prompt):
                return known, known
            known = parent  # The agent has made the aside a part of its conversation.
        if purpose := aside_from(known.habits, prompt):
            thread = _retried(prompt, peers) or self._begin(prompt, purpose, outer_calls)
            thread.parent = known
            return thread, known
        if starter := self._forked_by(prompt, outer_calls, at):
            return self._begin(prompt, "subagent", outer_calls, starter), None
        if (again := _retried(prompt, peers)) and again.purpose == "subagent":
            return again, None
        return known, known

    def enter(self, thread: ConversationThread, prompt: ModelPrompt) -> list[KeyedPart]:
        """Notes a request, and returns the parts of its turn that no earlier attempt has had."""
        place = self._place(thread, prompt)
        if place != thread.place or len(thread.sent_there) > len(prompt.turn) + _DROPPED:
            thread.place, thread.sent_there = place, Counter()
        fresh: list[KeyedPart] = []
        sent = Counter[tuple[int, ...]]()
        for each in prompt.turn:
            sent[each.keys] += 1
            if sent[each.keys] > thread.sent_there[each.keys] and each.key not in thread.replies:
                fresh.append(each)
        thread.sent_there |= sent
        if prompt.continues and len(thread.keys) < KEY_LIMIT // 2:
            thread.keys |= prompt.keys
        else:
            thread.keys = set(prompt.keys)
            thread.replies &= prompt.keys
        if not prompt.continues:
            thread.habits = Habits.of(prompt)
        thread.running += 1
        self._threads.pop(thread.number, None)
        self._threads[thread.number] = thread
        self._forget_oldest()
        return fresh

    def leave(
        self, thread: ConversationThread, reply: list[KeyedPart], ids: list[object], is_whole: bool
    ) -> None:
        """Notes a reply, and the ids by which a later request may name it."""
        thread.running -= 1
        if is_whole:
            thread.is_answered, thread.quote = True, ""
        keys = [key for each in reply for key in each.keys]
        if is_whole and thread.place[0] in keys:  # The model said the same again.
            thread.sent_there = Counter()
        owners = [thread]
        if thread.purpose == "compaction" and thread.parent and is_whole:
            owners.append(thread.parent)
            said = "".join(each.part.text for each in reply if isinstance(each.part, Text))
            thread.parent.quote = _quote(said)
        for owner in owners:
            owner.keys.update(keys)
            owner.replies.update(keys)
        for id in ids:
            if isinstance(id, str):
                self._by_id[hash(id)] = owners[-1].number, keys[-1] if keys else hash(id)

    def _named(self, prompt: ModelPrompt) -> ConversationThread | None:
        named = self._by_id.get(hash(prompt.continues)) if prompt.continues else None
        return self._threads.get(named[0]) if named else None

    def _place(self, thread: ConversationThread, prompt: ModelPrompt) -> _Place:
        if keys := prompt.earlier_keys:
            return next((key for key in reversed(keys) if key in thread.replies), None), keys[-1]
        named = self._by_id.get(hash(prompt.continues)) if prompt.continues else None
        return (named[1], named[1]) if named else (None, None)

    def _unknown(
        self,
        prompt: ModelPrompt,
        peers: list[ConversationThread],
        outer_calls: tuple[str, ...],
        at: float,
    ) -> ConversationThread:
        """Returns the thread for a request that holds no reply of this run."""
        talks = [each for each in reversed(peers) if each.purpose not in ASIDES]
        if purpose := aside_alone(prompt, any(each.habits.offers_tools for each in talks)):
            thread = self._begin(prompt, purpose, outer_calls)
            thread.parent = next(iter(talks), None) if purpose == "compaction" else None
            return thread
        for thread in talks:
            if thread.quote and any(
                is_summary(each, thread.quote) for each in prompt.earlier + prompt.turn
            ):
                return thread
        texts = [text[-_TASK_SEARCHED:] for text in prompt.texts(Text, Context)[-8:]]
        starter = self._tools.delegation(
            lambda task: any(_gives(text, task) for text in texts), outer_calls, at
        )
        if starter or outer_calls:
            starter = starter or self._tools.behind(outer_calls)
            return self._begin(prompt, "subagent", outer_calls, starter)
        return self._begin(prompt, "main", outer_calls)

    def _forked_by(
        self, prompt: ModelPrompt, outer_calls: tuple[str, ...], at: float
    ) -> TrackedToolCall | None:
        """Returns the call behind a subagent that takes its parent's history along: the request has
        a result for that call, and ends in the call's task."""
        answered = {each.part.id for each in prompt.turn if isinstance(each.part, ToolResult)}
        if not (answered and (last := prompt.texts(Text, Context)[-1:])):
            return None
        ending = last[0].rstrip()
        return self._tools.delegation(ending.endswith, outer_calls, at, answered)

    def _begin(
        self,
        prompt: ModelPrompt,
        purpose: Purpose,
        outer_calls: tuple[str, ...],
        starter: TrackedToolCall | None = None,
    ) -> ConversationThread:
        if starter:
            starter.subagents += 1
        number, span = next(self._numbers), starter and starter.span.id
        return ConversationThread(number, purpose, outer_calls, Habits.of(prompt), span)

    def _forget_oldest(self) -> None:
        """Keeps to the limits. Of the older half, a main thread goes last."""
        threads = self._threads
        size = sum(len(each.keys) for each in threads.values())
        while len(threads) > THREAD_LIMIT or (size > KEY_LIMIT and len(threads) > 1):
            older = [*threads.values()][: len(threads) // 2]
            gone = min(older, key=lambda each: (each.purpose not in ASIDES, each.purpose == "main"))
            size -= len(threads.pop(gone.number).keys)
            gone.keys, gone.replies, gone.sent_there = set(), set(), Counter()


def is_summary(each: KeyedPart, quote: str) -> bool:
    return bool(quote) and isinstance(each.part, Text | Context) and quote in each.part.text


def _holder(prompt: ModelPrompt, threads: list[ConversationThread]) -> ConversationThread | None:
    """Returns the thread with a reply in the request. Two may have given the same reply, and then
    the one whose history is nearest counts."""
    holders = [each for each in reversed(threads) if not each.replies.isdisjoint(prompt.keys)]
    if len(holders) < 2:
        return next(iter(holders), None)
    earlier = set(prompt.earlier_keys)

    def nearness(thread: ConversationThread) -> tuple[int, bool, int]:
        return len(thread.keys & earlier), thread.purpose not in ASIDES, -len(thread.keys)

    return max(holders, key=nearness)


def _retried(prompt: ModelPrompt, threads: list[ConversationThread]) -> ConversationThread | None:
    """Returns the thread whose only calls failed, if the request has all that they had."""
    habits = Habits.of(prompt)
    failed = (each for each in reversed(threads) if not (each.is_answered or each.running))
    alike = (each for each in failed if each.habits == habits)
    return next((each for each in alike if each.keys - each.replies <= prompt.keys), None)


def _gives(text: str, task: str) -> bool:
    """Returns whether a text gives a subagent that task. A few words could be there by chance."""
    return task in text if len(task) >= 20 else text.strip() == task


def _quote(summary: str) -> str:
    """Returns words from near a summary's end, since agents drop its tags and opening notes."""
    lines = [line.strip() for line in re.split(r"\n|</?\w+>", summary[-4000:])]
    longest = max(lines[-5:], key=len)
    return longest[:_QUOTE_SIZE] if len(longest) >= 20 else ""
