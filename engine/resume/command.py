"""Chooses the command of a resumed run, so that an agent continues its own session."""

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ..agents.recognition import Invocation, recognise
from ..cost.calls import model_calls
from ..llm import session_ids
from ..record import runs
from ..record.redaction.redactor import REDACTED
from ..record.runs import Run
from ..record.schema import Span
from ..util.errors import CrenelError
from .earlier_run import chain
from .session_files import session_in_files


class ResumedCommand(NamedTuple):
    words: tuple[str, ...]
    note: str = ""
    """A line for the banner."""


def resumed_command(run: Run, given: Sequence[str], home: Path | None) -> ResumedCommand:
    """Returns the `given` command, or else the run's, changed to continue the agent's session.

    `home` is the sandbox's home, or None if the run had one of its own that is gone.
    """
    command = tuple(given or run.metadata["command"])
    resumed = _continuing(run, command, home, is_new=bool(given))
    if not given and any(REDACTED in word for word in resumed.words):
        raise CrenelError(
            f"the command of run {run.short_id} held a secret, which Crenel does not keep. "
            f"Give it again: crenel resume {run.short_id} -- {shlex.join(resumed.words)}"
        )
    return resumed


def _continuing(
    run: Run, command: tuple[str, ...], home: Path | None, *, is_new: bool
) -> ResumedCommand:
    if not (found := recognise(command)):
        session = None if is_new else _named_session(_own_calls(run))
        return ResumedCommand(command, f"the agent's session was {session}" if session else "")
    title, sessions = found.agent.title, found.agent.sessions
    talks = ((each, _own_calls(each)) for each in chain(run) if _runs_agent(each, found))
    if not (talk := next((each for each in talks if each[1]), None)):
        return ResumedCommand(command)
    session = _named_session(talk[1])
    if home and sessions.files and not session:
        session = session_in_files(*talk, home, sessions.files)
    start, arguments = found.words, command[len(found.words) :]
    words = (*start, *(sessions.continuing if is_new else sessions.resuming)(arguments, session))
    if is_new and not home:
        return ResumedCommand(command)
    if is_new and words == command:
        joins = not session or any(session in word for word in words)
        return ResumedCommand(
            command, "" if joins else f"{title} is not given its session {session}"
        )
    if not home:
        raise CrenelError(
            f"the session of {title} went with the fresh home of run {run.short_id}. "
            f"To start a new one: crenel resume {run.short_id} -- {shlex.join(start)}"
        )
    if sessions.by_id and not session and (other := _later_run(talk[0], found)):
        raise CrenelError(
            f"{title} did not name its session in run {run.short_id}, and its latest may be "
            f"that of run {other.short_id}. Choose it yourself: crenel resume {run.short_id} -- "
            f"{shlex.join(start)} {sessions.by_id.format(id='ID')}"
        )
    return ResumedCommand(words, f"{title} continues its session: {shlex.join(words)}")


def _own_calls(run: Run) -> list[Span]:
    """Returns the calls of the agent's last conversation. `/clear` begins another."""
    calls = [call for call in model_calls(run) if call["attributes"].get("purpose") == "main"]
    calls = [call for call in calls if not call["attributes"].get("warm_up")]
    last = calls[-1]["attributes"].get("thread") if calls else None
    return [call for call in calls if call["attributes"].get("thread") == last]


def _named_session(calls: list[Span]) -> str | None:
    ids = (str(call["attributes"].get(session_ids.ATTRIBUTE, "")) for call in reversed(calls))
    return next(filter(session_ids.SESSION_ID.fullmatch, ids), None)


def _runs_agent(run: Run, invocation: Invocation) -> bool:
    """Returns whether the run's command was that agent, or one that may have started it."""
    found = recognise(run.metadata["command"])
    return not found or found.agent.name == invocation.agent.name


def _later_run(run: Run, invocation: Invocation) -> Run | None:
    """Returns another run of the agent in the folder that may have left a newer session."""
    began = run.metadata["started_at"]
    for other in runs.all_runs():
        about = other.metadata
        is_beside = other.id != run.id and about["cwd"] == run.metadata["cwd"]
        is_later = is_beside and (about["ended_at"] or began) >= began
        if is_later and _runs_agent(other, invocation) and _own_calls(other):
            return other
    return None
