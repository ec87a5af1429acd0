"""Writes into a sandbox's home, where any name may be a link that a sandbox has made."""

import os
from contextlib import suppress
from pathlib import Path, PurePath

from ..util import paths
from ..util.errors import CrenelError
from ..util.nofollow import make_private_in, open_folder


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
            f"cannot bring {name}: {error.strerror}. Crenel follows no link in {home}. "
            "Remove what is in the way there, or use --fresh-home"
        ) from None


def _create(folder: int, name: str, content: bytes, mode: int) -> None:
    with open(name, "xb", opener=lambda at, flags: os.open(at, flags, mode, dir_fd=folder)) as file:
        file.write(content)
