"""Asks before a run whether to accept `agent.yaml`, and whether to set an agent up."""

from ..engine.agents.recognition import recognise
from ..engine.config.project_file import ProjectFile
from ..engine.util.errors import CrenelError
from .messages import can_ask, confirm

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
