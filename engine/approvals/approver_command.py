"""Starts the approver from nothing that the sandbox can write."""

import os
import shutil

from ..config.settings import Settings
from ..model.trusted_exec import TrustedExecutables, writable_folders
from ..util.errors import CrenelError


def launch_plan(settings: Settings) -> tuple[list[str], dict[str, str]]:
    """The arguments and environment, for a start in `/`.

    Raises if the program, its interpreter or an argument names a place that the sandbox can
    write. Such places are dropped from `PATH`, `PYTHONPATH` and every other variable.
    """
    outside = TrustedExecutables(writable_folders(settings.project, settings.mounts))
    name, *arguments = settings.approver
    located = os.path.join("/", os.path.expanduser(name)) if "/" in name else name
    program = shutil.which(located, path=outside.env["PATH"])
    if program is None:
        raise CrenelError(f"no program {name} outside the workspace. Give its absolute path")
    if text := outside.weak_spot(program, *arguments):
        raise CrenelError(f"the sandbox can write to {text}. Move it out of the workspace")
    return [program, *arguments], outside.env
