"""Makes text from a sandbox or a user safe to show. All such text passes through here."""

import re
from collections.abc import Collection, Mapping
from itertools import islice

from .patterns import lazy_pattern

# C0 and C1 controls, lone surrogates, line separators, and the marks that reorder text.
_ACTIVE = lazy_pattern(
    "[\x00-\x1f\x7f-\x9f\ud800-\udfff\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069]"
)
_SGR = r"\x1b\[[0-9;:]{0,64}+m"
_COLOUR = lazy_pattern(f"({_SGR})")
# A colour, its text and the colour that ends it. One match costs less than two.
_COLOURED = lazy_pattern(f"{_SGR}([^\x1b]*+)(?:{_SGR}|)")
# ECMA-48: a control sequence, a control string with its terminator, or a short escape.
_SEQUENCE = lazy_pattern(
    r"\x1b(?:\[[0-?]*+[ -/]*+[@-~]|[\]PX^_][^\x07\x1b]*+(?:\x07|\x1b\\)|[()][0B]|[78=>])"
)
# Full-screen programs move the cursor along the line in place of writing spaces.
_SKIP = lazy_pattern(r"\x1b\[\d{0,4}[CG]")
_PLAIN_ASCII = b"\n" + bytes(range(0x20, 0x7F))
_TAB = 8
_NAME_LIMIT = 100
# Back to the first column.
_REDRAW = lazy_pattern(r"\r|\x1b\[[01]?G")
# More than space, and the Braille patterns of a spinner.
_SAYS = lazy_pattern(r"[^\s\u2800-\u28ff]")


def escape_controls(text: str) -> str:
    """Returns one line in which every control character is spelled out, as in `\\x1b`."""
    if text.isprintable():
        return text
    return _ACTIVE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def escape_json_controls(lines: str) -> str:
    """Escapes every control character in lines of JSON, which keep their meaning."""
    return _ACTIVE.sub(lambda match: "\n" if match[0] == "\n" else f"\\u{ord(match[0]):04x}", lines)


def console_line(text: str) -> str:
    """Makes a line of a program's output safe to show: colour (SGR) stays, other controls do not.

    Of a line that redraws itself, such as a progress bar, the last state is shown. Sequences that
    only move, erase or retitle are dropped. Colour is not reset at the end.
    """
    if text.isprintable() or _COLOUR.sub("", text).isprintable():
        return text
    parts = _COLOUR.split(_SKIP.sub(" ", _last_state(text)))
    column = 0
    for index in range(0, len(parts), 2):
        indent = column % _TAB
        shown = (" " * indent + _SEQUENCE.sub("", parts[index])).expandtabs(_TAB)[indent:]
        parts[index] = escape_controls(shown)
        column += len(parts[index])
    return "".join(parts)


def plain_line(text: str) -> str:
    """Returns `console_line` without the colour."""
    if text.isprintable():
        return text
    bare = _COLOUR.sub("", text)
    return bare if bare.isprintable() else _COLOUR.sub("", console_line(text))


def plain_text(text: str) -> str:
    """Applies `plain_line` to each line of a text, but takes the colour out of all at once."""
    bare = "".join(_COLOURED.split(text))
    unusual = bare.encode(errors="surrogatepass").translate(None, _PLAIN_ASCII)
    if unusual.decode(errors="surrogatepass").isprintable():
        return bare
    return "\n".join(map(plain_line, text.split("\n")))


def without_sequences(text: str) -> str:
    """Removes a terminal's escape sequences. Other controls stay."""
    return _SEQUENCE.sub("", text)


def counted(count: int, one: str, many: str = "") -> str:
    """Returns `1 entry` or `1,200 entries`. `many` is for a plural that is formed otherwise."""
    many = many or re.sub("(?<=[^aeiou])y$", "ie", one) + "s"
    return f"{count:,} {one if count == 1 else many}"


def clip(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[: limit - 1]}…"


def first_few(names: Collection[str], most: int = 5) -> str:
    """Returns the first few names in one line that is safe to show, and how many more there are."""
    shown = ", ".join(clip(escape_controls(name), _NAME_LIMIT) for name in islice(names, most))
    return shown + f" and {len(names) - most} more" * (len(names) > most)


def headed_lists(named: Mapping[str, Collection[str]], most: int = 5) -> list[str]:
    """Returns a line for each heading that has names, with the first few of them."""
    return [f"{heading}: {first_few(names, most)}" for heading, names in named.items() if names]


def first_lines(lines: list[str], most: int | None) -> list[str]:
    """Returns the first `most` lines, or all, and then one that says how many more there are."""
    shown = lines[:most]
    return shown + [f"and {len(lines) - len(shown)} more"] * (len(lines) > len(shown))


def _last_state(text: str) -> str:
    states = _REDRAW.split(text)
    shown = (state for state in reversed(states) if _SAYS.search(_SEQUENCE.sub("", state)))
    return next(shown, states[-1])
