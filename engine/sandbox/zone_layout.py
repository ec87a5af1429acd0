"""Works out how a zone's sandbox differs from that of the run's own command."""

from pathlib import Path
from typing import TYPE_CHECKING

from ..config.settings import SandboxSettings
from ..model.mount import Mount
from ..model.zones import MAIN, workspace_code_refusal
from ..util import paths

if TYPE_CHECKING:
    from .backends.base import ImageDefaults


def zone_name(settings: SandboxSettings) -> str | None:
    """Returns None for the sandbox of the run's own command."""
    return None if settings.zone == MAIN else settings.zone


def live_folder(settings: SandboxSettings, run_id: str) -> Path:
    name = zone_name(settings)
    return paths.zones_dir(run_id) / name if name else paths.live_dir(run_id)


def host_name(settings: SandboxSettings) -> str:
    return zone_name(settings) or "crenel"


def workspace_mount(settings: SandboxSettings, files: Path) -> Mount | None:
    """Returns the mount that shows `files` as the workspace, if the sandbox has one."""
    view = settings.workspace
    return None if view == "none" else Mount(files, settings.project.workspace, view == "ro")


def host_folders(settings: SandboxSettings) -> list[Mount]:
    """Returns the workspace and the mounts that the user has given to the sandbox."""
    workspace = workspace_mount(settings, settings.project.workspace)
    return [*filter(None, [workspace]), *settings.mounts]


def is_service_image(settings: SandboxSettings) -> bool:
    """Returns whether the sandbox is a zone that starts as its image says."""
    return bool(zone_name(settings) and (settings.image or settings.dockerfile))


def command_line(settings: SandboxSettings, image: "ImageDefaults") -> list[str]:
    """Returns what to run. A zone's command follows its image's entry point, as in Compose."""
    if not zone_name(settings):
        return [*(settings.command or (*image.entrypoint, *image.command))]
    if settings.entrypoint is not None:
        return [*settings.entrypoint, *settings.command]
    return [*image.entrypoint, *(settings.command or image.command)]


def working_folder(settings: SandboxSettings, image: "ImageDefaults", home: Path | None) -> Path:
    workspace = settings.project.workspace
    if not zone_name(settings):
        return workspace
    if settings.workdir:
        return workspace / settings.workdir
    seen = workspace if settings.workspace != "none" else None
    if seen and not settings.runs_workspace_code:
        if image.folder and image.folder.is_relative_to(seen):
            raise workspace_code_refusal(f"its image starts in {image.folder}")
        seen = None  # Python, npx and many others take code from the folder that they start in.
    return image.folder or seen or home or Path("/")


def runs_as_image_user(settings: SandboxSettings) -> bool:
    """Returns whether the command has its image's user, which may be root, and not the host's.

    Only a zone that can write no folder of the host has. Its root is the host's root, and could
    leave a set-user-id program there. In a pod, the image's user is known only from `user`.
    """
    if settings.is_remote and not settings.user:
        return False
    return is_service_image(settings) and all(at.read_only for at in host_folders(settings))
