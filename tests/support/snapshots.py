"""Turns the dashboard's screen into text that a diff can show: its characters, then its styles."""

import re
from collections import defaultdict
from itertools import groupby

from syrupy.extensions.single_file import SingleFileSnapshotExtension, WriteMode

_EFFECTS = ("bold", "dim", "italic", "underline", "strike", "reverse")


class ScreenFile(SingleFileSnapshotExtension):
    """Has syrupy keep each screen in a text file of its own."""

    file_extension = "txt"
    _write_mode = WriteMode.TEXT


def screen_as_text(viewer):
    """Returns the numbered rows, and under each style the `rows:column` and text of its uses."""
    rows, uses = [], defaultdict(lambda: defaultdict(list))
    for y, strip in enumerate(viewer.strips, 1):
        # Hashes are salted, so they differ each time that a run is recorded.
        text, x = re.sub(r"\b[0-9a-f]{12,}\b", lambda found: "#" * len(found[0]), strip.text), 0
        rows.append(f"{y:2} {text}".rstrip())
        for style, segments in groupby(strip, lambda segment: _describe(segment.style)):
            width = sum(len(segment.text) for segment in segments)
            if shown := text[x : x + width].strip():
                uses[style][f"{text.index(shown, x) + 1} {_shorten(shown)}"].append(y)
            x += width
    for style in sorted(uses):
        rows += ["", style, *(f"  {_ranges(ys)}:{use}" for use, ys in uses[style].items())]
    return "\n".join(rows) + "\n"


def _ranges(numbers):
    """Writes 1, 2, 3, 7 as `1-3,7`."""
    firsts = [number for number in numbers if number - 1 not in numbers]
    lasts = [number for number in numbers if number + 1 not in numbers]
    return ",".join(f"{a}-{b}" if a < b else f"{a}" for a, b in zip(firsts, lasts, strict=True))


def _describe(style):
    colours = " on ".join(each.get_truecolor().hex for each in (style.color, style.bgcolor) if each)
    return " ".join([colours, *(effect for effect in _EFFECTS if getattr(style, effect))])


def _shorten(text):
    return text if len(text) <= 32 else f"{text[:20]}…{text[-11:]}"
