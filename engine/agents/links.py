"""Follows the links in a user's settings for `--bring`, but none that a sandbox may have made.

A folder of dotfiles may have been a workspace, and a link written there could lead to any file.
"""

import os
from collections.abc import Sequence
from pathlib import Path

from ..model.project import former_workspace
from ..model.trusted_exec import LINK_LIMIT


def follow(path: Path, writable: Sequence[Path], *, linked: bool) -> tuple[Path, bool] | None:
    """Returns where a path leads and whether a link led there, or None if a link is in doubt.

    The path's folder is a real one. `linked` says whether a link led to that: the first link is
    in the agent's own folder, and so is the user's.
    """
    links: list[Path] = []
    target, waiting = path.parent, [path.name]
    while waiting:
        target = Path(os.path.normpath(target / waiting.pop(0)))
        if target.is_symlink():
            links.append(target)
            if len(links) > LINK_LIMIT:
                return None
            waiting[:0] = target.readlink().parts
            target = target.parent
    later = links if linked else links[1:]
    if all(_is_harmless(link, target, writable) for link in later):
        return target, linked or bool(links)
    return None


def _is_harmless(link: Path, target: Path, writable: Sequence[Path]) -> bool:
    """Judges a link by where it lies, and by what it gives away in the end."""
    is_instructions = target.suffix == ".md" or os.path.isfile(target / "SKILL.md")
    around = (folder for folder in writable if link.is_relative_to(folder))
    if workspace := next(around, None) or former_workspace(link):
        return is_instructions and target.is_relative_to(workspace)
    # Crenel does not remember the folders that earlier runs mounted, so keys stay out of reach.
    beyond = target.relative_to(os.path.commonpath([link, target]))
    return is_instructions or not any(part.startswith(".") for part in beyond.parts)
