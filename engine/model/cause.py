"""Names the process behind something that the sandbox did. It is all the sandbox's own claim."""

from collections.abc import Sequence
from typing import NamedTuple, TypedDict

# Begins the chain of whatever the user has started in a live sandbox.
USER_STEP = "crenel exec"

_QUOTES = str.maketrans("", "", "'\"")
_SHELL = ("sh -c ", "bash -c ", "bash -lc ", "zsh -c ", "zsh -lc ")


class ProcessName(TypedDict):
    pid: int
    """As the sandbox sees it."""
    command: str
    span_id: str


class Cause(NamedTuple):
    span: str
    """The id of the process's span."""
    pid: int
    command: str
    """Short, redacted and safe to show, such as `pip install foo`."""
    tool_calls: tuple[str, ...] = ()
    """Those that led to the process, outermost first, worded alike. Its children inherit them."""
    by_user: bool = False
    """Whether it comes from `crenel exec`. Then no tool call is behind it."""

    @property
    def chain(self) -> list[str]:
        return [*[USER_STEP] * self.by_user, *self.tool_calls, self.command]

    @property
    def process(self) -> ProcessName:
        return {"pid": self.pid, "command": self.command, "span_id": self.span}


def without_repeats(chain: Sequence[str]) -> list[str]:
    """Shortens a `Cause.chain` for people, where the last tool call spells out the command.

    A command with which the call begins is left out. Of a later one only the program is kept.
    """
    if len(chain) < 2:
        return list(chain)
    *calls, command = chain
    asked, run = _words(calls[-1].partition(": ")[2]), _words(command)
    if run.startswith(_SHELL):
        run = run.partition("c ")[2]
    if not (asked and run):
        return list(chain)
    if asked.startswith(run) or (calls[-1].endswith("…") and run.startswith(asked)):
        return calls
    return [*calls, run.partition(" ")[0] if f" {run}" in asked else command]


def _words(line: str) -> str:
    """Returns a command line without quotes. It ends in a space, unless it has been cut."""
    words = " ".join(line.translate(_QUOTES).replace(";", " ;").split())
    return words.removesuffix("…") if words.endswith("…") else words and f"{words} "


def chain_text(chain: Sequence[str]) -> str:
    return " → ".join(without_repeats(chain))
