"""Parses JSON that may have comments and trailing commas, as most agents' settings may."""

import json
import re
from typing import Any

# A string is matched first, and kept, so that nothing within one is taken for syntax.
_STRING = r'("(?:[^"\\]|\\.)*+"?)'
_COMMENT = re.compile(rf"{_STRING}|//.*|/\*[\s\S]*?(?:\*/|\Z)")
_LAST_COMMA = re.compile(rf"{_STRING}|,(?=\s*+[\]}}])")


def loads(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return json.loads(_LAST_COMMA.sub(r"\1", _COMMENT.sub(r"\1 ", text)))
