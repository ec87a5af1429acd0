"""Reads the workspace's files of secrets, within limits, since a sandbox may have written them."""

import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from ...model.secret_name import SecretName
from ...record.redaction.known_secrets import KnownSecrets
from ...util.nofollow import open_file
from ...util.paths import closing_fd
from .file_names import format_of

FILE_LIMIT = 200
SIZE_LIMIT = 64 * 1024


class SecretFiles:
    """Adds the secrets in the files that it is told of to those that are known."""

    def __init__(self, root: Path, known: KnownSecrets) -> None:
        self._root, self._known = str(root), known

    def read(self, paths: Iterable[str]) -> None:
        for path in sorted(paths, key=lambda path: (path.count("/"), path))[:FILE_LIMIT]:
            for name, value in self._secrets(path):
                self._known.add(value, SecretName(name, path))

    def _secrets(self, path: str) -> Iterator[tuple[str, str]]:
        name = path.rpartition("/")[2]
        if not ((written_as := format_of(name)) and (content := self._content(path))):
            return
        from ...record.redaction.secret_values import secrets_in
        from .parsers import entries

        for entry in entries(content, name, written_as):
            for value in secrets_in(entry.name, entry.value, entry.spelling):
                yield entry.name, value

    def _content(self, path: str) -> bytes:
        """Returns the start of a regular file. A link is followed only within the workspace."""
        real = os.path.realpath(f"{self._root}/{path}")
        if real.startswith(f"{self._root}/"):
            with suppress(OSError):
                if stat.S_ISREG(os.lstat(real).st_mode):
                    with closing_fd(open_file(self._root, real[len(self._root) + 1 :])) as fd:
                        return os.read(fd, SIZE_LIMIT)
        return b""
