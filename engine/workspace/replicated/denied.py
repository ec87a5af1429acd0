"""Tells which paths of the user's folders a sandbox must not be sent, with a file there or not."""

import re
from pathlib import Path

from ...util.paths import is_within
from ..messages import Denials


class DeniedPaths:
    def __init__(self, denials: Denials) -> None:
        self._patterns = [re.compile(expression) for expression in denials.expressions]
        self._paths = {*denials.paths}
        self._near = [*map(Path, (*denials.bases, *denials.paths))]

    def covers(self, path: str) -> bool:
        if any(pattern.match(f"{path}/") for pattern in self._patterns):
            return True
        while path and path not in self._paths:
            path = path.rpartition("/")[0]
        return bool(path)

    def may_cover_some_of(self, folder: Path) -> bool:
        return any(is_within(folder, path) or is_within(path, folder) for path in self._near)
