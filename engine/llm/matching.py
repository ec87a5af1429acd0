"""Tells, by pure functions, whether a process or a request is what a tool call asked for."""

import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import dropwhile, islice, pairwise
from typing import cast
from urllib.parse import urlsplit

from ..util.patterns import lazy_pattern
from .messages import Json, objects

# No argument of a process is longer, so neither is a command that can be found in one.
COMMAND_LIMIT = 128 * 1024
# Strings of one input that are tried as commands. Together they are within the limit above.
STRINGS_TRIED = 64
# A shorter command, such as `true`, is part of too many scripts to prove anything there.
SHORTEST_PART = 12

_COMMAND_KEYS = ("command", "cmd", "commands")
_TASK_KEYS = ("prompt", "message", "task", "instructions", "objective", "query", "request")
_SHELL = lazy_pattern(r"-?(?:a|ba|da|fi|k|z)?sh")
_SCRIPT_FLAG = lazy_pattern(r"-[a-z]{0,3}c[a-z]?")
_EVAL = lazy_pattern(r"""\beval ((?:'[^']*+'|"(?:[^"\\]|\\.)*+"|\\.|[^\s'"\\;&|])++)""", re.DOTALL)
# Gemini CLI runs the command in a subshell, after a line of options and a trap.
_SUBSHELL = lazy_pattern(r"[^\n]*+\n\(\n +trap [^\n]*+\n(.*)\n\)\n", re.DOTALL)
_QUOTING = lazy_pattern(r"""['"\\]""")
# Claude Code may put this into a pipeline.
_NO_INPUT = lazy_pattern(r"< ?/dev/null")
_BLANKS = lazy_pattern(r"[ \t]+")
_OPERATOR = lazy_pattern(r" ?([;&|<>(){}\n]) ?")
_BEFORE, _AFTER = tuple(";&|({\n"), tuple(";&|)}<>\n")
# A comment is matched so that a quote in it opens no string.
_JS_STRING = lazy_pattern(
    r"""//[^\n]*+|(?P<key>\b(?:cmd|command)\s{0,8}:\s{0,8})?"""
    r"""(?P<quote>["'`])(?P<text>(?:(?!(?P=quote))[^\\]|\\.)*+)(?P=quote)?""",
    re.DOTALL,
)
_JS_KEY = lazy_pattern(r"""["'](cmd|command)["'](?=\s{0,8}:)""")
_JS_ESCAPE = lazy_pattern(r"\\(?:x([0-9a-fA-F]{2})|u([0-9a-fA-F]{4})|(.))", re.DOTALL)
_JS_LETTERS = {"n": "\n", "t": "\t", "r": "\r", "\n": ""}


@dataclass(frozen=True, slots=True)
class ToolCommand:
    text: str
    bare: str
    stated: bool
    """False for a string that only may be a command, which counts only if it is all that runs."""


@dataclass(frozen=True, slots=True)
class Launch:
    """Holds a process's arguments, in the forms that are compared."""

    whole: frozenset[str]
    scripts: tuple[str, ...]


def commands_in(input: Json | str) -> list[ToolCommand]:
    """Returns what a tool's input asks to run. Free text is a command, or Codex's JavaScript."""
    if isinstance(input, str):
        found = _strings(input[:COMMAND_LIMIT]) if "tools." in input else [(input, False)]
    else:
        found = [(text, True) for key in _COMMAND_KEYS for text in _texts(key, input.get(key))]
    if sum(len(text) for text, _ in found) > COMMAND_LIMIT:
        return []
    return [
        ToolCommand(text, _bare(text), stated) for text, stated in found[:STRINGS_TRIED] if text
    ]


def tasks_in(input: Json | str) -> list[str]:
    """Returns what a tool's input may give a subagent to do, also in a list of several tasks."""
    if isinstance(input, str):
        return []
    holders = [input, *(each for value in input.values() for each in objects(value))]
    found = (holder.get(key) for holder in holders for key in _TASK_KEYS)
    return [*islice((text for text in found if isinstance(text, str)), STRINGS_TRIED)]


def launch_of(argv: Sequence[str]) -> Launch:
    """Extracts a process's commands and scripts. A script is the first operand after a shell's `-c`
    or `-lc`, also behind a wrapper."""
    shell = dropwhile(lambda word: not _SHELL.fullmatch(os.path.basename(word)), argv)
    options = dropwhile(lambda word: not _SCRIPT_FLAG.fullmatch(word), shell)
    scripts = list(islice(dropwhile(lambda word: word.startswith("-"), options), 1))
    evaluated = [word for script in scripts for word in _EVAL.findall(script)]
    evaluated += [found[1] for found in map(_SUBSHELL.match, scripts) if found]
    direct = [" ".join(argv), " ".join([os.path.basename(argv[0]), *argv[1:]])] if argv else []
    bare = {text: _bare(text) for text in {*direct, *scripts, *evaluated}}
    return Launch(frozenset(bare.values()) - {""}, tuple(bare[it] for it in evaluated or scripts))


def runs_exactly(launch: Launch, command: ToolCommand) -> bool:
    return command.bare in launch.whole


def runs_among_others(launch: Launch, command: ToolCommand) -> bool:
    """Returns whether the command is a whole statement of a script, as in `cd app && COMMAND`."""
    if not command.stated or len(command.bare) < SHORTEST_PART:
        return False
    return any(
        before.endswith(_BEFORE) and after.startswith(_AFTER)
        for script in launch.scripts
        for before, after in pairwise(f";{script};".split(command.bare))
    )


def page_of(url: object) -> str | None:
    """Returns a URL without what fetch tools change: scheme, default port and fragment."""
    if not isinstance(url, str) or len(url) > COMMAND_LIMIT:
        return None
    try:
        parts = urlsplit(url)
        port = "" if parts.port in (None, 80, 443) else parts.port
    except ValueError:
        return None
    return parts.hostname and f"{parts.hostname}:{port}{parts.path or '/'}?{parts.query}"


def _bare(command: str) -> str:
    """Normalises a command, so that it is the same however it was quoted or split into words."""
    words = _BLANKS.sub(" ", _NO_INPUT.sub("", _QUOTING.sub("", command)))
    return _OPERATOR.sub(r"\1", words).strip()


def _texts(key: str, value: object) -> list[str]:
    if not isinstance(value, list):
        return [value] if isinstance(value, str) else []
    words = list(map(str, cast(list[object], value)))
    return words if key == "commands" else [shlex.join(words)]


def _strings(program: str) -> list[tuple[str, bool]]:
    """Returns a program's string literals, with those first that follow `cmd:` or `command:`."""
    matches = (each for each in _JS_STRING.finditer(_JS_KEY.sub(r"\1", program)) if each["quote"])
    found = [(_JS_ESCAPE.sub(_unescape, each["text"]), bool(each["key"])) for each in matches]
    return sorted(found, key=lambda each: not each[1])


def _unescape(escape: re.Match[str]) -> str:
    digits = escape[1] or escape[2]
    return chr(int(digits, 16)) if digits else _JS_LETTERS.get(escape[3], escape[3])
