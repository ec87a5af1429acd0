"""Lists the config files that git would read and the hooks that it would run."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from ... import files
from ..config import HostGit, included
from ..repositories import HOOK_NAMES

# A config without these words names no other file.
_CLUES = ("include", "hookspath", "templatedir")


class ConfigSources(NamedTuple):
    """Lists the files and hook folders that some config files bring in, on whatever condition."""

    configs: list[Path]
    """The files themselves and those that they include, unresolved. They need not exist."""
    hooks_paths: list[str]
    """Each `core.hooksPath`, and the hooks of each `init.templateDir`."""

    def hook_folders(self, start: Path) -> list[Path]:
        """Returns the hook folders of a git that runs in `start`."""
        return [start / path for path in self.hooks_paths]


def sources(configs: Iterable[Path], git: HostGit, follow: bool = True) -> ConfigSources:
    """Reads config files, and with `follow` those that they include."""
    found = ConfigSources([], [])
    ahead = list(configs)
    given, read = len(ahead), set[Path]()
    for number, config in enumerate(ahead):
        found.configs.append(config)
        if (config := files.route(config.parent)[0] / config.name) in read:
            continue
        read.add(config)
        if follow or number < given:
            for key, value in git.entries(files.read(files.route(config)[0]), _CLUES):
                ahead += filter(None, [included(key, value, config)])
                if value and key == "core.hookspath":
                    found.hooks_paths.append(os.path.expanduser(value))
                elif value and key == "init.templatedir":
                    found.hooks_paths.append(str(Path("/", os.path.expanduser(value), "hooks")))
    return found


def is_husky(folder: Path) -> bool:
    """Tells whether the hooks here are husky's, which run their namesakes one folder up."""
    return folder.name == "_"


def hooks_root(folder: Path) -> Path:
    """Returns the folder that holds all that runs from a hooks folder: its parent, for husky."""
    return folder.parent if is_husky(folder) else folder


def hooks_in(folder: Path) -> list[Path]:
    """Returns the files that git may run from a hooks folder, in any spelling of their names."""
    if is_husky(folder):
        places = [(folder, ("h", "husky.sh")), (folder.parent, ())]
    else:
        places = [(folder, ("_/husky.sh",))]
    found = (f"{at}/{name}" for at, more in places for name in (*sorted(HOOK_NAMES), *more))
    return [Path(hook) for hook in found if os.access(hook, os.F_OK, follow_symlinks=False)]
