"""Declares how an agent names its sessions, and rewrites its command to continue one."""

import re
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

CONTINUE = "Continue where you left off."
"""The prompt of a resumed agent that works without a terminal, and so cannot wait for one."""

type _Kind = Literal["option", "task", "session"]

_SUBCOMMAND = re.compile("[a-z][a-z-]*")


class Sessions(NamedTuple):
    """Describes an agent's sessions, and as much of its command line as resuming one needs.

    A list of flags or words is one text, with spaces between them.
    """

    by_id: str = ""
    """The arguments that continue the session `{id}`."""
    latest: str = ""
    """The arguments that continue the folder's latest session."""

    headers: str = ""
    """The headers of a model call that may hold the id."""
    in_system_prompt: str = ""
    """A pattern that finds the id in a model call's system prompt."""
    files: str = ""
    """A glob for the sessions' files in the home, for an agent whose calls do not name the id."""

    choosers: str = ""
    """The flags and subcommands that choose a session, or start a new one."""
    latest_flags: str = ""
    """Those of them that choose the latest."""
    headless: str = ""
    """The flags and subcommands with which it does one task and exits."""
    task_flags: str = ""
    """The flags that give the first prompt, or something that is sent with it."""
    prompt_flag: str = ""
    """The one that gives a headless agent its prompt, unless that is a plain argument."""
    prompt_argument: Literal["always", "headless", "never"] = "never"
    """When a plain argument is the prompt."""
    switches: str = ""
    """The flags that take no value. Any other takes the next word, unless that is a flag."""
    lists: str = ""
    """The flags that take all words up to the next flag."""

    def resuming(self, arguments: Sequence[str], session: str | None) -> list[str]:
        """Returns an earlier run's arguments, changed to continue a session or else the latest.

        The task is not given again.
        """
        groups = [*self._groups(arguments)]
        options = [word for kind, words in groups if kind == "option" for word in words]
        prompt = [*self.prompt_flag.split(), CONTINUE] if self._is_headless(groups) else []
        return [*options, *self._choosing(session), *prompt]

    def continuing(self, arguments: Sequence[str], session: str | None) -> list[str]:
        """Returns new arguments, changed to continue a session, and with their task kept.

        They stay as they are if they choose a session themselves, other than the latest, or if
        they look like another subcommand.
        """
        groups = [*self._groups(arguments)]
        chosen = {_flag(words[0]) for kind, words in groups if kind == "session"}
        plain = next((words[0] for _, words in groups if not words[0].startswith("-")), "")
        is_other = _SUBCOMMAND.fullmatch(plain) and not (chosen or self._is_headless(groups))
        is_latest = not chosen.isdisjoint(self.latest_flags.split()) or any(
            kind == "session" and words[-1].rpartition("=")[2] == "latest" for kind, words in groups
        )
        if is_other or (chosen and not is_latest):
            return [*arguments]
        options = [word for kind, words in groups if kind == "option" for word in words]
        task = [word for kind, words in groups if kind == "task" for word in words]
        return [*options, *self._choosing(session), *task]

    def _choosing(self, session: str | None) -> list[str]:
        return (self.by_id.format(id=session) if session else self.latest).split()

    def _is_headless(self, groups: Sequence[tuple[_Kind, list[str]]]) -> bool:
        names = (words[0] for kind, words in groups if kind == "option" or _is_flag(words[0]))
        return any(_flag(name) in self.headless.split() for name in names)

    def _groups(self, arguments: Sequence[str]) -> Iterator[tuple[_Kind, list[str]]]:
        """Yields each flag with its values, and each plain argument, with what it is for."""
        left, is_headless, has_prompt = [*arguments], False, False
        while left:
            words = [left.pop(0)]
            name = _flag(words[0])
            if name == "--":
                words, left = [*words, *left], []
            elif _is_flag(name) and name == words[0] and name not in self.switches.split():
                most = len(left) if name in self.lists.split() else 1
                while left and len(words) <= most and not _is_flag(left[0]):
                    words.append(left.pop(0))
            is_named = name != "--" and (_is_flag(name) or not has_prompt)
            if is_named and name in self.headless.split():
                is_headless = True
            if is_named and name in self.choosers.split():
                yield "session", words
            elif name in self.task_flags.split():
                yield "task", words
            elif is_named and (_is_flag(name) or name in self.headless.split()):
                yield "option", words
            elif self.prompt_argument in ("always", "headless" if is_headless else None):
                has_prompt = True
                yield "task", words
            else:
                yield "option", words


def _is_flag(word: str) -> bool:
    return word.startswith("-") and word != "-"


def _flag(word: str) -> str:
    return word.partition("=")[0] if word.startswith("--") else word
