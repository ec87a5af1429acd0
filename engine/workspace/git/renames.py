"""Pairs deleted files with created ones, by git's own detection of renames."""

import tempfile
from collections.abc import Iterable
from itertools import batched
from pathlib import Path

from .command import Git, init_repository

ONLY_RENAMES = ("-z", "--name-status", "--find-renames", "--diff-filter=R")
"""The options of a diff whose output `parse_renames` reads."""
# Characters of a file's name that are kept. Git prefers a pair with the same name.
_NAME_LIMIT = 60


def parse_renames(listing: str) -> dict[str, str]:
    return {old: new for _, old, new in batched(listing.split("\0")[:-1], 3)}


def find_renames(
    program: Path, deleted: Iterable[tuple[str, bytes]], created: Iterable[tuple[str, bytes]]
) -> dict[str, str]:
    """Maps each deleted path to the created one that has most of its content. Raises GitError."""
    with tempfile.TemporaryDirectory() as name:
        folder, paths = Path(name), dict[str, str]()
        init_repository(folder / "git", "sha1", None)
        for side, contents in {"old": deleted, "new": created}.items():
            (folder / side).mkdir()
            for path, content in (each for each in contents if each[1]):
                file = folder / side / str(len(paths)) / f"_{Path(path).name[-_NAME_LIMIT:]}"
                file.parent.mkdir()
                file.write_bytes(content)
                paths[str(file)] = path
        compared = "--no-index", *ONLY_RENAMES, f"{folder}/old", f"{folder}/new"
        listing = Git(program, folder / "git").run("diff", *compared, allow=1)
    return {paths[old]: paths[new] for old, new in parse_renames(listing).items()}
