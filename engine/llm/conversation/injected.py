"""Separates what an agent put into a user's turn from what the person typed.

Agents wrap their additions in elements of their own, such as `<system-reminder>`. HTML and most
pasted XML have other names: one word in lower case.
"""

import re

from ..messages import Context, Text

# Elements that are looked at in one text. The rest counts as typed.
ELEMENT_LIMIT = 64

_NAME = r"[a-z]{1,30}(?:[-_][a-z]{1,30}){1,6}|[A-Z][A-Z_]{7,40}"
_OPENING = re.compile(rf"[ \t]*<({_NAME})(?: [^<>\n]{{0,200}})?>")
_AT_LINE_START = re.compile(rf"^{_OPENING.pattern}", re.MULTILINE)
# Some agents wrap the person's own words too.
_TYPED = re.compile(r"user[-_](?:query|message|input|request|prompt)")
_HEADING = re.compile(r"# [^\n]*\n+")


def split_injected(text: str) -> list[Text | Context]:
    """Splits a user's text at each of an agent's elements that begins a line."""
    parts: list[Text | Context] = []
    done = position = 0
    for _ in range(ELEMENT_LIMIT):
        if not (opening := _OPENING.match(text, position) or _AT_LINE_START.search(text, position)):
            break
        closing, position = f"</{opening[1]}>", opening.end()
        if (end := text.find(closing, position)) < 0 or text.count("```", done, position) % 2:
            continue
        start, position = opening.start(), end + len(closing)
        if _HEADING.fullmatch(text, 0, start) and not text[position:].strip():
            start = 0
        parts.append(Text(text[done:start]))
        is_typed = _TYPED.fullmatch(opening[1])
        parts.append(Text(text[opening.end() : end]) if is_typed else Context(text[start:position]))
        done = position
    if not parts:
        return [Text(text)]
    parts.append(Text(text[done:]))
    return [type(part)(words) for part in parts if (words := part.text.strip())]
