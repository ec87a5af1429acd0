"""Recognises a file that the user has checked out, by the branches that were there at the start."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ... import files
from ..command import Git, GitError
from ..repositories import enclosing

# An earlier command may have committed these, for a repository that a later one makes of them.
_OF_A_GIT_DIR = ("config", "config.worktree", "commondir")


class BranchTips(NamedTuple):
    """Holds the commits at the tips of one repository's branches."""

    git: Git
    tips: list[str]

    @classmethod
    def now(cls, git: Git) -> "BranchTips":
        tips = ""
        with suppress(GitError, OSError):
            tips = git.run("for-each-ref", "--format=%(objectname)", "refs/heads", "refs/remotes")
        return cls(git, sorted(set(tips.split())))

    def holds(self, path: Path) -> bool:
        """Tells whether one of the commits has this file, with the content that it has now.

        The file may lie in another worktree, or in a clone.
        """
        link = files.link_at(path)
        content = files.read(path) if link is None else os.fsencode(link)
        found = enclosing(path.parent)
        if not self.tips or content is None or not found or path.name in _OF_A_GIT_DIR:
            return False
        blob = b"blob %d\0%b" % (len(content), content)
        name = hashlib.new("sha1" if len(self.tips[0]) == 40 else "sha256", blob).hexdigest()
        asked = (f"{tip}:{path.relative_to(found[0])}" for tip in self.tips)
        with suppress(GitError, OSError):
            return "\n" not in str(path) and (name, "blob") in self.git.look_up(asked).values()
        return False
