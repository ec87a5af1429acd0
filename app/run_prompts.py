"""Asks before a run whether to accept `agent.yaml`, to set an agent up, and to isolate the run."""

from pathlib import Path

from ..engine.agents.recognition import recognise
from ..engine.config.project_file import ProjectFile
from ..engine.model.project import Project
from ..engine.record.runs import live_runs
from ..engine.util.errors import CrenelError
from ..engine.util.text import first_few
from .messages import can_ask, confirm
from .terminal.attachment import interactive

ANY_VERSION = "any"


def review(file: ProjectFile) -> str:
    lines = file.review() or ["  it sets nothing"]
    found = recognise(file.layer.get("command", ()))
    if found and "agent_setup" not in file.layer:
        lines.append(f"  Its command is {found.agent.title}, which gets its rules and stored grant")
    return "\n".join([f"{file.status}:", *lines])


def require_trust(file: ProjectFile, pin: str | None) -> None:
    """Raises unless the file is trusted, or is accepted now by the user or by `pin`, the value of
    `--trust`. A wrong hash fails even if the file is trusted."""
    if pin not in (None, ANY_VERSION) and pin.lower().removeprefix("sha256:") != file.digest:
        found = f"its hash is {file.digest}" if file.digest else "there is none"
        raise CrenelError(
            f"{file.name} is not the version that --trust names: {found}. See `crenel trust`"
        )
    if file.is_trusted:
        file.keep_trust()
        return
    if pin is None and not can_ask():
        pinned = f"--trust={file.digest}" if file.digest else "--trust"
        raise CrenelError(f"{review(file)}\nAccept it with `crenel trust`, or pass {pinned}")
    if pin is None and not confirm(review(file), "Accept this?", default=False):
        raise CrenelError(f"{file.name} was not accepted, so nothing was done")
    file.trust()


def offer(explanation: str) -> bool | None:
    """Asks whether a program may have an agent's rights. Returns None if nobody can answer."""
    return confirm(explanation, "Allow that in this project?", default=False) if can_ask() else None


def offer_isolation(project: Project) -> bool:
    """Asks whether to isolate a run, if another works in its folder and a person can answer."""
    if not (can_ask() and interactive() and (sharing := _sharing(project))):
        return False
    return confirm(sharing, "Give this run a private copy (--isolate)?", default=True)


def sharing_notes(project: Project) -> list[str]:
    """Returns the banner's line about other runs that work in the folder, if there are any."""
    sharing = _sharing(project)
    return [f"{sharing}; --isolate gives a run a private copy"] if sharing else []


def _sharing(project: Project) -> str:
    here = project.workspace
    shared = (
        (run, Path(run.metadata["cwd"])) for run in live_runs() if "copy_id" not in run.metadata
    )
    names = [run.label for run, at in shared if at.is_relative_to(here) or here.is_relative_to(at)]
    if not names:
        return ""
    who = f"run {names[0]} works" if len(names) == 1 else f"runs {first_few(names)} work"
    return f"{who} in this folder too, so the runs may overwrite each other's edits"
