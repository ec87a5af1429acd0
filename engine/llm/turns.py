"""Follows where each thread of the conversation stands: with the model, its tools, or neither."""

import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from ..record.redaction.redactor import Redactor
from ..record.schema import Purpose
from ..util.patterns import lazy_pattern
from .decoder import ApiDecoder
from .messages import DecodedToolCall, Json, Text
from .tool_calls import TrackedToolCall

# Threads that are followed. Past this, the one that has been still for longest is forgotten.
TURN_LIMIT = 64
# Seconds for which an agent is taken to be about to repeat a call that the server turned away.
RETRY_WITHIN = 45
# Seconds for which a tool that waits, and does not say how long, is taken to do so.
USUAL_WAIT = 600
# Characters of a prompt or a reply that are looked at.
_READ = 8000

_TRANSIENT = lazy_pattern(r"^(?:408|429|5\d\d)$|overload|rate_limit|exhausted|unavailable", re.I)
_WAITING_TOOL = lazy_pattern(r"wait|sleep", re.IGNORECASE)
_WAITING_KEY = r"\w{0,20}(?:timeout|delay|wait|yield_time|duration|seconds)\w{0,20}"
_STATED_WAIT = lazy_pattern(rf"""{_WAITING_KEY}["']?: ?(\d{{1,9}})""", re.IGNORECASE)
_IN_BACKGROUND = lazy_pattern(r"background|detach", re.IGNORECASE)
# A line that is a heading, a code fence or a rule, and the mark of a quotation or a list's item.
_NO_PROSE = lazy_pattern(r"\s*+(?:#{1,6} |```|[-*_ ]*$)")
_LINE_MARK = lazy_pattern(r"^\s*(?:> |[-*+] )+")
# Code, a link and emphasis, each with its text as its last group.
_INLINE = lazy_pattern(
    r"`([^`]+)`|\[([^][]+)\]\([^()\s]*\)"
    r"|(?<![\w*])(\*{1,3})(?=\S)((?:`[^`]+`|[^*`])++)(?<=\S)\3(?!\w)"
)


@dataclass(frozen=True, slots=True)
class AskedTool:
    call: TrackedToolCall
    runs_command: bool
    in_background: bool
    """Whether its command is meant to go on after its result."""
    waits_until: float
    """Until when it may be under way with no process to show, as a wait for an earlier one is."""
    is_mcp: bool

    @property
    def is_open(self) -> bool:
        return self.call.end == math.inf


@dataclass(eq=False, slots=True)
class ThreadTurn:
    """Describes a thread's latest model call."""

    purpose: Purpose
    ended_at: float | None = None
    """None while the call is in flight."""
    retry_until: float = 0
    tools: list[AskedTool] = field(default_factory=list[AskedTool])

    @property
    def open_tools(self) -> list[AskedTool]:
        return [tool for tool in self.tools if tool.is_open]


class Turns:
    """Leaves out an agent that a tool call started, which is one more process of that call."""

    def __init__(self, redactor: Redactor) -> None:
        self.on_change: Callable[[], None] = lambda: None
        self.count = 0
        """How many calls have carried a conversation on."""
        self.task = self.action = self.said = ""
        """These are redacted."""
        self._redactor = redactor
        self._turns: dict[int, ThreadTurn] = {}
        self._task_thread: int | None = None

    def __iter__(self) -> Iterator[ThreadTurn]:
        return iter(self._turns.values())

    def asked(self, thread: int, purpose: Purpose, typed: str) -> ThreadTurn:
        """Notes a call's start. `typed` is what the person has said in it, if anything."""
        if purpose == "main" and typed:
            # An agent that is interrupted never answers the tool calls that it had.
            self._turns = {n: each for n, each in self._turns.items() if each.ended_at is None}
            if thread != self._task_thread:
                self._task_thread, self.task = thread, self._redactor.head(typed, _READ)
        self._turns.pop(thread, None)
        self._turns[thread] = turn = ThreadTurn(purpose)
        if len(self._turns) > TURN_LIMIT:
            del self._turns[next(iter(self._turns))]
        if purpose != "background":
            self.count, self.said = self.count + 1, ""
            self.on_change()
        return turn

    def tool_asked(self, turn: ThreadTurn, asked: DecodedToolCall, call: TrackedToolCall) -> None:
        if turn.purpose == "background":
            return
        if not asked.hosted:
            runs_command = any(command.stated for command in call.commands)
            wait = 0 if runs_command or call.page else _wait_in(asked)
            until = call.span.start + wait
            in_background, is_mcp = _is_background(asked.input), asked.name.startswith("mcp_")
            turn.tools.append(AskedTool(call, runs_command, in_background, until, is_mcp))
        self.action = call.label
        self.on_change()

    def ended(self, turn: ThreadTurn, at: float, api: ApiDecoder, error: str | None) -> None:
        turn.ended_at = at
        if turn.purpose != "background" and error and _TRANSIENT.search(error):
            turn.retry_until = at + RETRY_WITHIN
        if turn.purpose == "main" and error and error != "cut_short":
            self.said = f"the model call failed: {error}"
        elif turn.purpose == "main" and not turn.tools:
            words = "\n".join(part.text for part in api.reply() if isinstance(part, Text))
            gist = _gist(self._redactor.head(words, _READ))
            self.said = self._redactor.text(gist)  # Markdown may have stood within a secret.
        self.on_change()


def _wait_in(call: DecodedToolCall) -> float:
    """Returns the seconds for which a call asks to wait. A large number is of milliseconds."""
    given = call.input
    if not isinstance(given, str):
        given = str({key: value for key, value in given.items() if isinstance(value, int | float)})
    elif "*** Begin Patch" in given:  # A script's time is a limit, and a patch takes none.
        return 0
    if stated := [int(number) for number in _STATED_WAIT.findall(given[:_READ])]:
        return max(number / 1000 if number >= 1000 else number for number in stated)
    return USUAL_WAIT if _WAITING_TOOL.search(call.name) else 0


def _is_background(given: Json | str) -> bool:
    flags = () if isinstance(given, str) else (key for key in given if given[key] is True)
    return any(map(_IN_BACKGROUND.search, flags))


def _gist(words: str) -> str:
    """Returns a reply's last line of prose if that is a question, or else its first, unstyled."""
    lines = [line for line in words.splitlines() if not _NO_PROSE.match(line)] or [words]
    first, last = (_unstyled(_LINE_MARK.sub("", lines[n])).strip() for n in (0, -1))
    return last if last.rstrip("*_").endswith("?") else first


def _unstyled(markdown: str) -> str:
    return _INLINE.sub(lambda found: found[1] or _unstyled(found[2] or found[4]), markdown)
