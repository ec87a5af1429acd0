"""Puts together the arguments of a function call that Vertex AI streams value by value."""

import re
from typing import Any, cast

from .messages import Json, string

_STEP = re.compile(r"""\.([^.\[]+)|\[(\d{1,9})]|\['([^']*)']|\["([^"]*)"]""")
_DEPTH_LIMIT = 64


class StreamedArguments:
    def __init__(self) -> None:
        self._pieces: dict[str, list[Json]] = {}
        """By the JSON path of their value. A string may have many."""

    def add(self, pieces: list[Json]) -> None:
        for piece in pieces:
            self._pieces.setdefault(string(piece, "jsonPath"), []).append(piece)

    def whole(self) -> Json:
        root: Json = {}
        for path, pieces in self._pieces.items():
            found = _STEP.findall(path)[:_DEPTH_LIMIT]
            steps = [int(step[1]) if step[1] else "".join(step) for step in found]
            holder: Any = root
            for step, following in zip(steps, [*steps[1:], None], strict=False):
                empty: Any = [] if isinstance(following, int) else {}
                holder = _set_default(holder, step, _value(pieces) if following is None else empty)
        return root


def _set_default(holder: Any, step: str | int, value: object) -> object:
    if isinstance(step, str):
        return holder.setdefault(step, value)
    items = cast(list[object], holder)
    if step == len(items):
        items.append(value)
    return items[step]


def _value(pieces: list[Json]) -> object:
    if any("stringValue" in piece for piece in pieces):
        return "".join(string(piece, "stringValue") for piece in pieces)
    return pieces[-1].get("numberValue", pieces[-1].get("boolValue"))
