"""Tells the calls that an agent makes for itself from those that carry a conversation on.

A request's form decides, wherever it can. Words decide only which kind of aside a call is, and
about a call that has no tools and so looks like any script's.
"""

import re
from dataclasses import dataclass

from ...record.schema import Purpose
from ..messages import Text
from .prompts import ModelPrompt

ASIDES: tuple[Purpose, ...] = ("compaction", "background")

# Characters at the start of an instruction in which its task is looked for.
_OPENING = 800
_SUMMARY = re.compile(
    r"(?:summar|compact|distill)\w*\W+(?:\w+\W+){0,4}(?:conversation|chat history)"
    r"|(?:context|conversation) (?:\w+ )?(?:summariz|compaction)",
    re.IGNORECASE,
)
# Where no server compacts for it, Codex asks with these words in a request like any other.
_CHECKPOINT = "You are performing a CONTEXT CHECKPOINT COMPACTION."
_CHORE = re.compile(r"\btitle\b|\brouting\b|\bcommit messages?\b", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Habits:
    """Describes the form of a thread's requests, from which an aside departs."""

    persona: int
    offers_tools: bool
    caches_turn: bool

    @classmethod
    def of(cls, prompt: ModelPrompt) -> "Habits":
        return cls(prompt.persona, prompt.offers_tools, prompt.caches_turn is True)


def aside_from(habits: Habits, prompt: ModelPrompt) -> Purpose | None:
    """Returns the purpose of a request with a thread's history, unless it continues that thread."""
    if prompt.compacts or any(text.startswith(_CHECKPOINT) for text in prompt.texts(Text)):
        return "compaction"
    if habits.caches_turn and prompt.caches_turn is False:  # Nothing will follow on from it.
        return _kind(prompt)
    is_same = prompt.persona == habits.persona or prompt.continues
    named = None if is_same else _by_system_prompt(prompt)
    if named or prompt.offers_tools or prompt.continues or not habits.offers_tools:
        return named
    kind = _kind(prompt)  # The agent has taken its tools away.
    return None if is_same and kind == "background" else kind


def aside_alone(prompt: ModelPrompt, beside_agent: bool) -> Purpose | None:
    """Returns the purpose of a request with no known history, unless it begins a conversation.

    `beside_agent` tells that its program has a conversation with tools.
    """
    if prompt.compacts:
        return "compaction"
    asks_for_chore = any(_CHORE.search(text, 0, 100) for text in prompt.texts(Text))
    if prompt.is_probe or (prompt.wants_json and asks_for_chore):
        return "background"
    if prompt.offers_tools or prompt.continues:
        return None
    return _kind(prompt) if beside_agent else _by_system_prompt(prompt)


def _kind(prompt: ModelPrompt) -> Purpose:
    texts = [*prompt.system, *prompt.texts(Text)]
    is_summary = not prompt.wants_json and any(_SUMMARY.search(t, 0, _OPENING) for t in texts)
    return "compaction" if is_summary else "background"


def _by_system_prompt(prompt: ModelPrompt) -> Purpose | None:
    """Goes by the first sentences of the system prompt alone, since a person may type any words."""
    if any(_CHORE.search(text, 0, 200) for text in prompt.system):
        return "background"
    return "compaction" if any(_SUMMARY.search(text, 0, 200) for text in prompt.system) else None
