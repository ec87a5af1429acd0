"""Tells another tool's `agent.yaml` from one of Crenel's that has a mistake in it.

It reads lines and not YAML, since other tools allow templates, aliases and several documents.
"""

import re
from difflib import get_close_matches

from .options import OPTIONS, SHORTHANDS

_TOP_LEVEL_KEY = re.compile(r"""^["']?([\w$.-]{1,64})["']?:(?!\S)""", re.MULTILINE)
_RULE = re.compile(r"\b(?:(?:net|fs|exec) +(?:allow|deny|ask)|use +(?:agents|toolchains)/)")
# No tool has this many, and each is compared with every word of Crenel's.
_KEY_LIMIT = 200
# Two swapped letters in a word of four still match.
_LIKENESS = 0.75
_RESTRICTING = {"policy", "unlisted"}


def is_foreign(content: bytes) -> bool:
    """Says whether a file holds no rules, and over two thirds of its keys are unlike Crenel's."""
    text = content.decode("utf-8-sig", errors="replace").lower()
    # Nearly every tool has a `name`, so it counts for neither side.
    keys = set(_TOP_LEVEL_KEY.findall(text)) - {"name"}
    if len(keys) > _KEY_LIMIT or _RULE.search(text):
        return False
    words = {name.partition(".")[0] for name in OPTIONS}
    for option in (*OPTIONS.values(), *SHORTHANDS):
        words.update(re.findall(r"--([\w-]+)", option.flags))
    alike: list[str] = [
        word
        for key in keys
        for word in get_close_matches(key.partition(".")[0], list(words), 1, _LIKENESS)
    ]
    return len(keys) > 3 * len(alike) and _RESTRICTING.isdisjoint(alike)
