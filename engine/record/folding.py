"""Decides which of an agent's commands and requests are its housekeeping, for every view.

An agent is a process that calls a model. A chore is a command that an agent starts by itself, with
all that runs below it, or a muted request of the agent's. Views fold a chore away unless
`_must_show` finds a reason against it.
"""

import os
from bisect import bisect_right, insort
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, field
from itertools import accumulate
from math import inf
from pathlib import Path

import orjson

from ..util.clock import epoch
from ..util.text import clip, counted, escape_controls
from .events import CommandDenied, FileDenied, StepTaken
from .line_file import BLOCK_SIZE, LineFile
from .queries import is_query
from .schema import DAMAGE, EVENTS, TRACES, Event, Span

PROGRAMS_NAMED = 4
PROGRAM_WIDTH = 30
# What lies deeper than this is shown, so that a script which re-executes itself costs little.
DEPTH_LIMIT = 64
# Seconds before a step in which its files may have changed, if no tool call bounds it.
STEP_LEAD = 11

_WANTED_EVENTS = [orjson.dumps(each.NAME) for each in (CommandDenied, FileDenied, StepTaken)]


@dataclass(slots=True, eq=False)
class _Task:
    """Holds a command that no tool call is known to have caused, or a muted request."""

    id: str
    parent: "_Task | None"
    program: str = ""
    """Empty for a request."""
    pid: int = 0
    start: float = inf
    end: float = inf
    is_query: bool = True
    is_agent: bool = False
    failed: bool = False
    kept: bool = False
    """Whether it, or something below it, made a request that was not muted or met a refusal."""
    children: "list[_Task]" = field(default_factory=list["_Task"])

    def ancestry(self) -> Iterator["_Task"]:
        task = self
        while task:
            yield task
            task = task.parent


class Folding:
    """Follows a run's spans and events. Its answers hold once `advance` has returned False."""

    def __init__(self, folder: Path) -> None:
        self._changed: set[str] = set()
        self._folder = folder
        self._files: dict[tuple[str, bool], LineFile] = {}
        self._has_model = False
        self._tasks: dict[str, _Task] = {}
        self._requesters: dict[str, _Task] = {}
        self._tool_starts: dict[str, float] = {}
        self._answered: set[str] = set()
        """The tool calls to which a command or a request is linked."""
        self._caused: set[str] = set()
        """The running commands that a tool call caused."""
        self._refused: set[str] = set()
        self._unexplained: list[tuple[float, float]] = []
        """The times in which files changed, or a tool call ran without a known command."""
        self._latest_ends: list[float] = []
        self._dirty: set[_Task] = set()
        self._all_dirty = False
        self._folded: dict[str, tuple[str, str]] = {}
        """The agent's span and the program, for each folded span."""
        self._summaries: dict[str | None, str] = {}

    def hides(self, span_id: object) -> bool:
        return span_id in self._folded

    def summary(self, agent: str | None = None) -> str:
        """Returns `12 commands (git, rg), 2 muted requests` for one agent's span, or for all."""
        if not self._summaries:
            programs: dict[str | None, Counter[str]] = {None: Counter()}
            for (owner, program), count in Counter(self._folded.values()).items():
                programs[None][program] += count
                programs.setdefault(owner, Counter())[program] = count
            self._summaries = {owner: _summary(found) for owner, found in programs.items()}
        return self._summaries.get(agent, "")

    def advance(self) -> bool:
        """Reads one block, and returns whether there may be more. Until the run has a model call,
        nothing is parsed."""
        if not self._has_model:
            block = self._next_block(TRACES, scouting=True)
            self._has_model = b'"model/call"' in block
            return self._has_model or len(block) >= BLOCK_SIZE
        if block := self._next_block(TRACES):
            for line in block.splitlines():
                with suppress(*DAMAGE):
                    self._add_span(orjson.loads(line))
        elif block := self._next_block(EVENTS):
            for line in block.splitlines():
                with suppress(*DAMAGE):
                    if any(name in line for name in _WANTED_EVENTS):
                        self._add_event(orjson.loads(line))
        else:
            self._settle()
        return bool(block)

    def take_changed(self) -> set[str]:
        """Returns the spans that were folded or unfolded since the last call."""
        changed, self._changed = self._changed, set()
        return changed

    def close(self) -> None:
        for file in self._files.values():
            file.close()

    def _next_block(self, name: str, scouting: bool = False) -> bytes:
        if (name, scouting) not in self._files:
            try:
                self._files[name, scouting] = LineFile(self._folder / name)
            except FileNotFoundError:
                return b""
        return self._files[name, scouting].newer()[1]

    def _add_span(self, span: Span) -> None:
        id, above = span["span_id"], span["parent_span_id"] or ""
        if is_linked := above in self._tool_starts:
            self._answered.add(above)
        match span["name"]:
            case "process/exec" if is_linked or above in self._caused or id in self._caused:
                (self._caused.discard if span["end"] else self._caused.add)(id)
            case "process/exec":
                self._add_command(span)
            case "network/request" if parent := self._tasks.get(above):
                self._add_request(span, parent)
            case "model/call" if (agent := self._requesters.get(above)) and not agent.is_agent:
                # An agent may be several processes of one program.
                for task in agent.ancestry():
                    task.is_agent |= task.program == agent.program
                self._all_dirty = True
            case "tool/call":
                start = self._tool_starts[id] = epoch(span["start"])
                if span["end"] and id not in self._answered:
                    self._add_unexplained(start, epoch(span["end"]))
            case _:
                pass

    def _add_request(self, span: Span, parent: _Task) -> None:
        if span["attributes"].get("decision") == "muted":
            self._add_task(_Task(span["span_id"], parent))
            return
        self._keep(parent)
        self._requesters[span["span_id"]] = parent
        if span["end"]:
            del self._requesters[span["span_id"]]

    def _add_command(self, span: Span) -> None:
        id, about = span["span_id"], span["attributes"]
        if not (task := self._tasks.get(id)):
            argv: list[str] = about["argv"] or [""]
            program = os.path.basename(argv[0] or about["program"]) or "?"
            parent = self._tasks.get(span["parent_span_id"] or "")
            task = _Task(id, parent, program, about["pid"], epoch(span["start"]))
            task.is_query = is_query(argv)
            self._add_task(task)
        if any(child.pid == task.pid for child in task.children[-1:]):
            return  # It has replaced its program, and goes on in that child's span.
        end = epoch(span["end"]) if span["end"] else inf
        for each in task.ancestry():
            if each.pid == task.pid:
                each.end, each.is_query = end, task.is_query
                each.failed = bool(about.get("exit_code"))
        self._dirty.add(task)

    def _add_task(self, task: _Task) -> None:
        if task.parent and sum(1 for _ in task.ancestry()) > DEPTH_LIMIT:
            self._keep(task.parent)
            task.parent = None
        if task.parent:
            task.parent.children.append(task)
        self._tasks[task.id] = task
        self._dirty.add(task)
        if task.id in self._refused:
            self._keep(task)

    def _add_event(self, event: Event) -> None:
        data = event["data"]
        if event["event"] == StepTaken.NAME:
            end = epoch(event["ts"])
            starts = (self._tool_starts.get(call["span_id"], 0) for call in data["tool_calls"])
            self._add_unexplained(min(filter(None, starts), default=end - STEP_LEAD), end)
        elif event["event"] in (CommandDenied.NAME, FileDenied.NAME) and "process" in data:
            self._refused.add(id := data["process"]["span_id"])
            if task := self._tasks.get(id):
                self._keep(task)

    def _add_unexplained(self, start: float, end: float) -> None:
        insort(self._unexplained, (start, end))
        self._all_dirty = True

    def _keep(self, task: _Task) -> None:
        for each in task.ancestry():
            if each.kept:
                break
            each.kept = True
            self._dirty.add(each)

    def _settle(self) -> None:
        if self._all_dirty:
            self._latest_ends = list(accumulate((end for _, end in self._unexplained), max))
        touched = self._tasks.values() if self._all_dirty else self._dirty
        for chore in {*map(_chore_of, touched)}:
            if chore and chore.parent:
                self._mark(chore, None if self._must_show(chore) else chore.parent.id)
        self._dirty, self._all_dirty = set(), False

    def _must_show(self, chore: _Task) -> bool:
        """Returns whether a chore made a request or met a refusal. One that is no mere query also
        shows if it failed, or may have changed files or done a tool call's work."""
        if chore.kept or chore.is_query:
            return chore.kept
        begun = bisect_right(self._unexplained, (chore.end, inf))
        return chore.failed or bool(begun and self._latest_ends[begun - 1] >= chore.start)

    def _mark(self, task: _Task, agent: str | None) -> None:
        """Folds a task and those below it under `agent`, or with None unfolds them."""
        place = (agent, task.program) if agent else None
        if place != self._folded.get(task.id):
            self._changed.add(task.id)
            self._summaries = {}
            if place:
                self._folded[task.id] = place
            else:
                del self._folded[task.id]
        for child in () if task.is_agent else task.children:
            self._mark(child, agent)


def folding_of(folder: Path) -> Folding:
    """Returns the folding of a run as it stands now."""
    with closing(Folding(folder)) as folding:
        while folding.advance():
            pass
        return folding


def _chore_of(task: _Task) -> _Task | None:
    """Returns the task, or the one above it, that an agent started."""
    return next((each for each in task.ancestry() if each.parent and each.parent.is_agent), None)


def _summary(programs: Counter[str]) -> str:
    muted = programs.pop("", 0)
    commonest = sorted(programs, key=lambda name: (-programs[name], name))
    names = [escape_controls(clip(name, PROGRAM_WIDTH)) for name in commonest[:PROGRAMS_NAMED]]
    names += ["…"] * (len(commonest) > PROGRAMS_NAMED)
    commands = f"{counted(programs.total(), 'command')} ({', '.join(names)})"
    return ", ".join([commands] * bool(programs) + [counted(muted, "muted request")] * bool(muted))
