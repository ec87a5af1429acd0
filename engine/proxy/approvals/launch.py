"""Starts the approver from nothing that the sandbox can write."""

import os
import re
import shutil
from pathlib import Path

from ...config.settings import Settings
from ...errors import CrenelError

# The kernel reads this much of a `#!` line, and follows this many links.
SHEBANG_LIMIT = 256
LINK_LIMIT = 40

# An absolute path within a longer text, such as `--config=/etc/a` or a line for `sh -c`.
_PATH_IN_TEXT = re.compile(r"/[^\s'\"`;:,&|<>()]*")


def launch_plan(settings: Settings) -> tuple[list[str], dict[str, str]]:
    """The arguments and environment, for a start in `/`.

    Raises if the program, its interpreter or an argument names a place that the sandbox can
    write. Such places are dropped from `PATH`, `PYTHONPATH` and every other variable.
    """
    writable = _writable(settings)
    environment = _environment(writable)
    name, *arguments = settings.approver
    located = os.path.join("/", os.path.expanduser(name)) if "/" in name else name
    program = shutil.which(located, path=environment["PATH"])
    if program is None:
        raise CrenelError(f"no program {name} outside the workspace. Give its absolute path")
    for text in (program, *arguments, _shebang(program)):
        if _names(text, writable) or _crosses(Path("/", text), writable):
            raise CrenelError(f"the sandbox can write to {text}. Move it out of the workspace")
    return [program, *arguments], environment


def _writable(settings: Settings) -> set[Path]:
    project = settings.project
    mounted = (mount.source for mount in settings.mounts if not mount.read_only)
    return {project.workspace, project.git_dir or project.workspace, project.state, *mounted}


def _environment(writable: set[Path]) -> dict[str, str]:
    environment: dict[str, str] = {}
    for name, value in os.environ.items():
        parts = value.split(os.pathsep)
        if kept := [part for part in parts if not _names(part, writable)]:
            environment[name] = os.pathsep.join(kept)
    search = environment.get("PATH", os.defpath).split(os.pathsep)
    return environment | {"PATH": os.pathsep.join(filter(os.path.isabs, search)), "PWD": "/"}


def _names(text: str, writable: set[Path]) -> bool:
    paths = (text, *_PATH_IN_TEXT.findall(text))
    return any(_crosses(Path(path), writable) for path in paths if path.startswith("/"))


def _shebang(program: str) -> str:
    if not os.access(program, os.R_OK):
        return ""
    with open(program, "rb") as file:
        line = file.readline(SHEBANG_LIMIT)
    return os.fsdecode(line[2:]).strip() if line.startswith(b"#!") else ""


def _crosses(path: Path, writable: set[Path], links: int = LINK_LIMIT) -> bool:
    """Whether any step on the way is writable: a link there could be turned elsewhere."""
    here = Path("/")
    for part in path.parts[1:]:
        step = here / part
        if os.path.islink(step) and (
            not links or _crosses(here / step.readlink(), writable, links - 1)
        ):
            return True
        here = Path(os.path.realpath(step))
        if step in writable or here in writable:
            return True
    return False
