"""Holds the settings that the workspace monitor needs."""

from pathlib import Path
from typing import NamedTuple

from ..agents.registry import AGENTS
from ..config.settings import Settings
from ..model.mount import Mount
from ..model.project import Project
from ..util import paths
from ..util.errors import CrenelError


class WorkspaceOptions(NamedTuple):
    """Says which folder a run works in, and how its checkpoints are taken."""

    project: Project
    checkpoints: bool
    leave_out: tuple[Path, ...]
    cap: int
    """Bytes that the checkpoint store may hold."""
    mounted: tuple[Mount, ...]
    """The user's own mounts."""
    is_agent: bool = False
    """Whether the command is known to make its changes in tool calls, even before its first."""

    @classmethod
    def of(cls, settings: Settings) -> "WorkspaceOptions":
        mounted = tuple(settings.mounts)
        cap = settings.store_cap
        leave_out = tuple(settings.project.workspace / path for path in settings.leave_out)
        is_agent = bool(settings.command) and Path(settings.command[0]).name in AGENTS
        return cls(settings.project, not settings.no_checkpoints, leave_out, cap, mounted, is_agent)


def check_workspace(workspace: Path) -> None:
    """Raises CrenelError for a folder that no sandbox may be given."""
    home = Path.home().resolve()
    if paths.identity(workspace) in map(paths.identity, (home, *home.parents)):
        raise CrenelError(
            f"the workspace would be {workspace}, which holds your whole home folder with its "
            "keys and start-up files. Run crenel from a project's folder"
        )
