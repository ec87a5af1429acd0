"""Tells which agent a command starts, by its words alone. That proves nothing about the program."""

import os
import re
from collections.abc import Sequence
from typing import NamedTuple

from .agent import Agent
from .registry import AGENTS

# The commands that download a package and run it, each with the fragment that it needs for that.
_LAUNCHERS = {
    "toolchains/node": ("npx", "npm exec", "pnpx", "pnpm dlx", "yarn dlx", "bunx", "bun x"),
    "toolchains/python": ("uvx", "uv tool run", "pipx run"),
}
_TAKE_A_VALUE = ("-p", "--package", "--from", "--spec", "--python", "--with")
_VERSION = r"(?<=.)(?:@|==).*"


class Invocation(NamedTuple):
    agent: Agent
    words: tuple[str, ...]
    """The start of the command, up to the agent's own arguments."""
    toolchain: str = ""
    """The fragment that its launcher downloads with, if it has one."""


def recognise(command: Sequence[str]) -> Invocation | None:
    if not command:
        return None
    words = [os.path.basename(command[0]), *command[1:]]
    if agent := AGENTS.get(words[0]):
        return Invocation(agent, (command[0],))
    for toolchain, launchers in _LAUNCHERS.items():
        for launcher in map(str.split, launchers):
            if words[: len(launcher)] == launcher:
                return _launched(command, len(launcher), toolchain)
    return None


def _launched(command: Sequence[str], start: int, toolchain: str) -> Invocation | None:
    """Returns the agent that the first word after a launcher's options names, if any."""
    for index in range(start, len(command)):
        if not (command[index].startswith("-") or command[index - 1] in _TAKE_A_VALUE):
            name = re.sub(_VERSION, "", command[index])
            named = (agent for agent in AGENTS.values() if name in (agent.name, agent.package))
            return next((Invocation(a, (*command[: index + 1],), toolchain) for a in named), None)
    return None
