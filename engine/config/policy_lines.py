"""Parses a line of policy as a user writes it: a rule, or `use` and a fragment's name."""

import re
from typing import NamedTuple

from ..policy.fs_exec_rules import SUBJECTS, FsExecRule
from ..policy.rules import Rule, rule_from
from ..policy.tokenizer import split_words
from ..util.errors import CrenelError
from .fs_rule_paths import resolved_rule
from .values import ValueSource


class Use(NamedTuple):
    """Holds a `use` line, which names a fragment."""

    name: str
    origin: str

    @property
    def text(self) -> str:
        return f"use {self.name}"


type Statement = Rule | FsExecRule | Use


def statement(line: str, source: ValueSource) -> Statement | None:
    """Parses one line, and returns None for a blank line or a comment."""
    words = split_words(line)
    return statement_in(words, source) if words else None


def statement_in(words: list[str], source: ValueSource) -> Statement:
    if words[0].lower() in SUBJECTS:
        return resolved_rule(words, source)
    return statement_from(words, source.origin)


def describe(line: Statement) -> str:
    return line.described if isinstance(line, FsExecRule) else line.text


def statement_from(words: list[str], origin: str) -> Statement:
    """Parses a `net` or `use` line."""
    if words[0].lower() != "use":
        return rule_from(words, origin)
    if len(words) != 2 or not re.fullmatch(r"\w[\w.-]{0,63}(/\w[\w.-]{0,63}){0,3}", words[1]):
        raise CrenelError("use takes the name of one fragment, such as agents/claude")
    return Use(words[1].lower(), origin)


def allowed_host(text: str, source: ValueSource) -> Statement:
    return statement_from(["net", "allow_http", text], source.origin)


def used_fragment(text: str, source: ValueSource) -> Statement:
    return statement_from(["use", text], source.origin)
