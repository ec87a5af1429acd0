"""Writes into a sandbox's home, where any name may be a link that a sandbox has made."""

import os
from contextlib import ExitStack, suppress
from pathlib import Path, PurePath

from ..util import paths
from ..util.errors import CrenelError

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


def write_in_home(home: Path, name: PurePath, content: bytes, *, executable: bool = False) -> None:
    """Writes a file, following no link and opening no file that is already there."""
    try:
        with ExitStack() as stack:
            stack.callback(os.close, folder := os.open(home, _FOLDER))
            for part in name.parent.parts:
                with suppress(FileExistsError):
                    os.mkdir(part, paths.PRIVATE, dir_fd=folder)
                stack.callback(os.close, folder := os.open(part, _FOLDER, dir_fd=folder))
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
