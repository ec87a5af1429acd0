"""Finds what only BuildKit understands in a Dockerfile.

Docker's classic builder refuses some of it late, and builds an empty file from a heredoc.
"""

import re
from collections.abc import Iterator

_ESCAPE_DIRECTIVE = re.compile(r"(?:#.*\n)*?#\s*escape\s*=\s*`", re.IGNORECASE)
_INSTRUCTION = re.compile(r"(?:onbuild\s+)?(run|copy|add)\s+((?:--\S+\s+)*)(.*)", re.IGNORECASE)
_CLASSIC_FLAGS = ("--from", "--chown")
# A `<<` starts no heredoc after a backslash, in quotes, in arithmetic or in a shell's comment.
_LITERAL = re.compile(r"""\\.|'[^']*'|"(?:\\.|[^"\\])*"|\(\(.*?\)\)|\s#.*""")
_HEREDOC = re.compile(r"(?<!<)<<-?\s*[^\s<=]")


def first_use(text: str) -> tuple[int, str] | None:
    """Returns the line of the first instruction that needs BuildKit, and what in it does."""
    for number, line in _instructions(text):
        if not (match := _INSTRUCTION.match(line)):
            continue
        for flag in re.findall(r"(?<!\S)--[\w-]+", match[2]):
            if flag not in _CLASSIC_FLAGS:
                return number, f"{match[1].upper()} {flag}"
        if _HEREDOC.search(_LITERAL.sub("_", match[3])):
            return number, "a heredoc"
    return None


def _instructions(text: str) -> Iterator[tuple[int, str]]:
    """Yields each instruction as one line, with the number of the line on which it starts."""
    escape = "`" if _ESCAPE_DIRECTIVE.match(text) else "\\"
    start, joined = 0, ""
    for number, line in enumerate(map(str.rstrip, text.split("\n")), 1):
        if not line or line.lstrip().startswith("#"):
            continue
        start, joined = start or number, joined + line.removesuffix(escape)
        if not line.endswith(escape):
            yield start, joined.lstrip()
            start, joined = 0, ""
    yield start, joined.lstrip()
