"""Reads and writes in a sandbox's home, where any name may be a link that a sandbox has made."""

import json
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path, PurePath
from typing import Any, cast

from ..guest.nofollow import make_private_in, open_file, open_folder
from ..util import paths
from ..util.errors import CrenelError

type Table = dict[str, Any]

# Claude Code's state grows to some megabytes over many projects.
STATE_LIMIT = 16 * 1024 * 1024


def read_table(home: Path, name: str, parse: Callable[[str], Any] = json.loads) -> Table | None:
    """Returns a JSON file's object: empty if the file is missing, or None if it holds no object."""
    try:
        with paths.closing_fd(open_file(str(home), name)) as file:
            found = parse(os.read(file, STATE_LIMIT).decode())
    except FileNotFoundError:
        return {}
    except (OSError, ValueError, RecursionError):
        return None
    return cast(Table, found) if isinstance(found, dict) else None


def merge_in_home(home: Path, name: str, new: Table, replaces: Callable[[Any], bool]) -> bool:
    """Adds settings to a JSON file. A value that is there stays, unless `replaces` accepts it.

    Returns False, and changes nothing, if the file does not hold a JSON object.
    """
    if (old := read_table(home, name)) is None:
        return False
    if (merged := _merged(old, new, replaces)) != old:
        write_in_home(home, PurePath(name), f"{json.dumps(merged, indent=2)}\n".encode())
    return True


def _merged(old: Table, new: Table, replaces: Callable[[Any], bool]) -> Table:
    merged = dict(old)
    for key, value in new.items():
        if isinstance(value, dict) and isinstance(old.get(key), dict):
            merged[key] = _merged(old[key], cast(Table, value), replaces)
        elif key not in old or replaces(old[key]):
            merged[key] = value
    return merged


def write_in_home(home: Path, name: PurePath, content: bytes, *, executable: bool = False) -> None:
    """Writes a file, following no link and opening no file that is already there."""
    try:
        folder = open_folder(home / name.parent, start=str(home), make=make_private_in)
        with paths.closing_fd(folder):
            with suppress(FileNotFoundError):
                os.unlink(name.name, dir_fd=folder)
            with suppress(FileExistsError):  # Another run of the project has just written it.
                _create(folder, name.name, content, 0o700 if executable else 0o600)
    except OSError as error:
        raise CrenelError(
            f"cannot write ~/{name}: {error.strerror}. Crenel follows no link in {home}. "
            "Remove what is in the way there, or use --fresh-home"
        ) from None


def _create(folder: int, name: str, content: bytes, mode: int) -> None:
    with open(name, "xb", opener=lambda at, flags: os.open(at, flags, mode, dir_fd=folder)) as file:
        file.write(content)
