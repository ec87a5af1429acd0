"""The one sanitiser: text from a sandbox or a user passes through here before it is shown."""

import re

# C0 and C1 controls, lone surrogates, line separators, and the marks that reorder text.
_ACTIVE = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff\u2028-\u202e\u2066-\u2069]")


def inert(text: str) -> str:
    """One line in which every control character is spelled out, as in `\\x1b`."""
    return _ACTIVE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)
