"""Describes what the scripted model answers, in no API's terms."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field

SIGNATURE = "c2lnbmVkIHRoaW5raW5n"
serial = itertools.count(1)


@dataclass(frozen=True)
class Usage:
    """Counts tokens. `input` includes the cached ones, and `output` those of thinking."""

    input: int = 100
    output: int = 20
    cache_read: int = 80
    cache_write: int = 8
    reasoning: int = 0
    extra: dict = field(default_factory=dict)
    """Members to add to the API's own usage object, such as Anthropic's `iterations`."""

    @property
    def uncached(self):
        return self.input - self.cache_read - self.cache_write


@dataclass(frozen=True)
class Reply:
    calls: Sequence[tuple[str, dict | str]] = ()
    """Each tool's name and input. An input that is text is free-form. None ends the turn."""
    text: str = "Très bien."
    thinking: str = ""
    model: str | None = "scripted-1"
    """None stands for the model that was asked for."""
    usage: Usage = Usage()


def as_reply(scripted):
    """Returns a script's answer as a `Reply`. A list is only the tool calls."""
    return scripted if isinstance(scripted, Reply) else Reply(scripted)


def pieces(text, size=7):
    return [text[start : start + size] for start in range(0, len(text), size)]
