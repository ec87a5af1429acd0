"""Parses a file of rules. Besides statements, it may hold `env`, `note` and `registry` lines."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from ..policy.rules import quoted, split_words
from ..util.errors import CrenelError, error_context
from ..util.text_files import as_text
from . import values
from .policy_lines import Statement, describe, statement_in
from .values import ValueSource, Variable

# Real fragments nest two or three deep.
DEPTH_LIMIT = 16


class NoteLine(NamedTuple):
    text: str


class RegistryLine(NamedTuple):
    toolchain: str
    origin: str


type FragmentLine = Statement | Variable | NoteLine | RegistryLine


def parse_fragment(
    content: bytes, file: ValueSource, *, numbered: bool = True
) -> Iterator[FragmentLine]:
    # Lines end where an editor or a diff shows them to, and at no other separator of Unicode's.
    for number, line in enumerate(re.split("\r\n?|\n", as_text(content, file.origin)), 1):
        source = file._replace(origin=f"{file.origin}:{number}") if numbered else file
        with error_context(source.origin):
            if "\0" in line:
                raise CrenelError("this holds a NUL. Save the file as UTF-8")
            found = _parse_line(words, source) if (words := split_words(line)) else None
        if found:
            yield found


def _parse_line(words: list[str], source: ValueSource) -> FragmentLine:
    match [words[0].lower(), *words[1:]]:
        case ["env", text]:
            return values.variable(text, source)
        case ["note", text]:
            return NoteLine(text)
        case ["registry", toolchain]:
            return RegistryLine(toolchain, source.origin)
        case ["env" | "note" | "registry" as directive, *_]:
            raise CrenelError(f"{directive} takes one word. Put it in quotes")
        case _:
            return statement_in(words, source)


def describe_line(line: FragmentLine) -> str:
    match line:
        case Variable():
            return f"env {line}"
        case NoteLine():
            return f"note {quoted(line.text)}"
        case RegistryLine():
            return f"registry {line.toolchain}"
        case _:
            return describe(line)
