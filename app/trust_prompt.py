"""Shows the user what `agent.yaml` grants, and asks them to accept it."""

from ..engine.config.trust import FILE_NAME, ProjectFile
from ..engine.util.errors import CrenelError
from .messages import can_ask, confirm

ANY_VERSION = "any"


def status(file: ProjectFile) -> str:
    if file.is_trusted:
        return f"{FILE_NAME} is trusted"
    if file.digest is None:
        return f"{FILE_NAME} was removed after you trusted it"
    if file.was_trusted:
        return f"{FILE_NAME}, or something that it names, has changed since you trusted it"
    return f"{FILE_NAME} is new here, and not trusted yet"


def review(file: ProjectFile) -> str:
    return "\n".join([f"{status(file)}:", *(file.review() or ["  it sets nothing"])])


def require_trust(file: ProjectFile, pin: str | None) -> None:
    """Raises unless the file is trusted, or is accepted now by the user or by `pin`, the value of
    `--trust`. A wrong hash fails even if the file is trusted."""
    if pin not in (None, ANY_VERSION) and pin.lower().removeprefix("sha256:") != file.digest:
        found = f"its hash is {file.digest}" if file.digest else "there is none"
        raise CrenelError(
            f"{FILE_NAME} is not the version that --trust names: {found}. See `crenel trust`"
        )
    if file.is_trusted:
        return
    if pin is None and not can_ask():
        pinned = f"--trust={file.digest}" if file.digest else "--trust"
        raise CrenelError(f"{review(file)}\nAccept it with `crenel trust`, or pass {pinned}")
    if pin is None and not confirm(review(file), "Accept this?", default=False):
        raise CrenelError(f"{FILE_NAME} was not accepted, so nothing was done")
    file.trust()
