"""Checks the folders, the configuration and the signing key, and changes none of them."""

import os
import shlex
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from ..config.project_file import ProjectFile, name_in
from ..config.user import user_config, user_layer
from ..config.zones import merge_with_zones
from ..model.project import Project
from ..record.chain.signing_key import KEY_VARIABLE, default_key_file, signing_key
from ..util import paths
from ..util.disk_usage import size
from ..util.errors import CrenelError
from ..util.text import counted

# Less than a talkative run records in a few minutes.
LOW_SPACE = 100_000_000


@dataclass(frozen=True)
class Finding:
    """Holds the result of one check."""

    status: Literal["ok", "warn", "fail", "skip"]
    subject: str
    detail: str
    fix: str | None = None
    """None where nothing is wrong, or `detail` is an error that names its own fix."""


def folders() -> list[Finding]:
    places = {"Config": paths.config_dir(), "State": paths.state_dir(), "Runs": paths.runs_dir()}
    return [_folder(subject, folder) for subject, folder in places.items()]


def configuration() -> list[Finding]:
    files = "correct the file, or move it away"
    return [
        _attempt("config.yaml", _user_file, files),
        _attempt(name_in(Path()), _project_file, files),
        _attempt("Signing key", _key, "restore the key, or name another in config.yaml"),
    ]


def _folder(subject: str, folder: Path) -> Finding:
    nearest = next(each for each in (folder, *folder.parents) if os.path.exists(each))
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        fix = f"make {nearest} a folder that you can write to, or set CRENEL_HOME"
        return Finding("fail", subject, f"{folder} cannot be written", fix)
    if (free := shutil.disk_usage(nearest).free) < LOW_SPACE:
        fix = "make room, for one with `crenel clean`"
        return Finding("warn", subject, f"{folder} has only {size(free)} free", fix)
    return Finding("ok", subject, str(folder))


def _attempt(subject: str, check: Callable[[str], Finding], fix: str) -> Finding:
    try:
        return check(subject)
    except (CrenelError, OSError) as error:
        return Finding("fail", subject, str(error), fix)


def _user_file(subject: str) -> Finding:
    layer = user_layer(Path.cwd())
    merge_with_zones(Project.at(Path.cwd()), [layer], [layer])
    detail = f"sets {counted(len(layer), 'key')}" if layer else "none, so the defaults"
    return Finding("ok", subject, detail)


def _project_file(subject: str) -> Finding:
    project = Project.at(Path.cwd())
    file = ProjectFile.read(project.workspace)
    if not file.is_trusted:
        return Finding("warn", subject, "not trusted as it is now", "review it with `crenel trust`")
    if file.is_foreign:
        return Finding("ok", subject, "another tool's, so it is not read")
    merge_with_zones(project, [file.layer], [])
    return Finding("ok", subject, "valid and trusted" if file.digest else "none in this folder")


def _key(subject: str) -> Finding:
    if os.environ.get(KEY_VARIABLE):
        signing_key()
        return Finding("ok", subject, f"from ${KEY_VARIABLE}")
    try:
        named = user_config().signing_key
    except CrenelError:
        return Finding("skip", subject, "not checked, since config.yaml may name it")
    file = named or default_key_file()
    if not (named or file.exists()):
        return Finding("ok", subject, f"the first run makes {file}")
    signing_key(file)
    if file.stat().st_mode & 0o077:
        fix = shlex.join(["chmod", "600", str(file)])
        return Finding("warn", subject, f"{file} is open to other users", fix)
    return Finding("ok", subject, str(file))
