"""Reads which branch the sandbox has checked out, without running git on what it has written."""

import os
from contextlib import suppress
from pathlib import Path

from ...guest import nofollow
from ...model.mount import Mount
from ...util import paths
from ...util.patterns import lazy_pattern

_HEAD = lazy_pattern(r"ref: refs/heads/(?!\.)(.+)|([0-9a-f]{7})[0-9a-f]{33,57}")
_READ = 1024


class BranchReader:
    def __init__(self, workspace: Path, mounts: list[Mount]) -> None:
        """Finds the file on the host that the sandbox has as its `HEAD`."""
        tops = (top for top in (workspace, *workspace.parents) if os.path.lexists(top / ".git"))
        top = next(tops, workspace)
        pointer = _read(top, Path(".git")).removeprefix("gitdir: ")
        head = Path(os.path.normpath(top / (pointer or ".git") / "HEAD"))
        folder = head.parent
        around = [mount for mount in mounts if paths.is_within(folder, mount.target)]
        mount = max(reversed(around), key=lambda each: len(each.target.parts), default=None)
        self._place = mount and (mount.source, head.relative_to(mount.target))

    def read(self) -> str:
        """Returns the branch, the start of a detached commit's id, or else an empty text."""
        found = self._place and _HEAD.fullmatch(_read(*self._place))
        return found[1] or found[2] if found else ""


def _read(root: Path, path: Path) -> str:
    with suppress(OSError), paths.closing_fd(nofollow.open_file(str(root), str(path))) as fd:
        return os.read(fd, _READ).decode(errors="replace").strip()
    return ""
