"""Parses a line of policy as a user writes it: a rule, or `use` and a fragment or a file."""

import os
import re
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from ..policy.fs_exec_rules import SUBJECTS, FsExecRule, split_at_star
from ..policy.mcp_rules import McpRule
from ..policy.rules import Rule, rule_from, split_words
from ..policy.secret_rules import SecretRule
from ..util.errors import CrenelError
from . import values
from .values import ValueSource

_PATH_STARTS = ("./", "../", "/", "~/")


class Use(NamedTuple):
    """Holds a `use` line, which names a fragment or a file."""

    name: str
    origin: str
    path: Path | None = None
    """The file. No link in the written path is resolved."""

    @property
    def text(self) -> str:
        return f"use {self.name}"


type Statement = Rule | SecretRule | McpRule | FsExecRule | Use


def statement(line: str, source: ValueSource) -> Statement | None:
    """Parses one line, and returns None for a blank line or a comment."""
    words = split_words(line)
    return statement_in(words, source) if words else None


def statement_in(words: list[str], source: ValueSource) -> Statement:
    if words[0].lower() in SUBJECTS:
        return _resolved_rule(words, source)
    if words[0].lower() == "use" and len(words) == 2 and words[1].startswith(_PATH_STARTS):
        return _used_file(words[1], source)
    return statement_from(words, source.origin)


def _used_file(text: str, source: ValueSource) -> Use:
    if not text.isprintable():
        raise CrenelError("a path has only printable characters")
    parts = Path(os.path.expanduser(text)).parts
    up = [*takewhile("..".__eq__, parts)]
    start = Path(os.path.realpath(source.folder.joinpath(*up)))
    return Use(text, source.origin, start.joinpath(*parts[len(up) :]))


def _resolved_rule(words: list[str], source: ValueSource) -> FsExecRule:
    """Parses an `fs` or `exec` rule. In any file, a relative path starts from the workspace."""
    rule = FsExecRule.parse(words, source.origin)
    if rule.subject == "exec":
        return rule
    workspace = source.unreviewed or source.folder
    fixed = os.path.expanduser(split_at_star(rule.word)[0])
    if fixed.startswith("~") and rule.word.startswith("~"):
        raise CrenelError(f"there is no such user. For a name that starts with ~, write ./{fixed}")
    if rule.action == "deny":  # Wherever a link leads, hiding that gives nothing away.
        return rule._replace(base=Path(os.path.realpath(workspace / fixed)))
    base = values.path(fixed, source._replace(folder=workspace))
    written = Path("/", os.path.normpath(workspace / fixed).lstrip("/"))
    return rule._replace(base=base, place=base if written.is_relative_to(workspace) else written)


def describe(line: Statement) -> str:
    return line.described if isinstance(line, FsExecRule) else line.text


def statement_from(words: list[str], origin: str) -> Statement:
    """Parses a `net`, `secret`, `mcp` or `use` line."""
    if words[0].lower() == "secret":
        return SecretRule.parse(words, origin)
    if words[0].lower() == "mcp":
        return McpRule.parse(words, origin)
    if words[0].lower() != "use":
        return rule_from(words, origin)
    if len(words) != 2 or not re.fullmatch(r"\w[\w.-]{0,63}(/\w[\w.-]{0,63}){0,3}", words[1]):
        raise CrenelError(
            "use takes the name of one fragment, such as agents/claude, or a file, as ./team.rules"
        )
    return Use(words[1].lower(), origin)


def allowed_host(text: str, source: ValueSource) -> Statement:
    return statement_from(["net", "allow_http", text], source.origin)


def used_fragment(text: str, source: ValueSource) -> Statement:
    return statement_in(["use", text], source)
