"""An isolated run's git under bubblewrap alone, with a plain copy of the user's files."""

import os
import shutil

import pytest

from crenel.engine.workspace.git.isolated.session import IsolatedGit
from crenel.engine.workspace.git.user_setup.settings import user_setup
from support.private_git import Session, candidates


class IsolatedSession(Session):
    def __init__(self, workspace, folder):
        self.workspace, self.folder, self._shown = workspace, folder / "git", []
        self.files, self.events, self.changes = folder / "files", [], []
        self.folder.mkdir(parents=True, exist_ok=True)
        shutil.copytree(workspace, self.files, symlinks=True, ignore=lambda *_: [".git"])
        user_setup.cache_clear()
        found = candidates(workspace)
        self.repositories = IsolatedGit.start(
            workspace, found, self.folder, self.files, self._report, []
        )
        self.repositories.make_mount_points()

    def finish(self):
        self.changes += self.repositories.finish()

    def resume(self):
        self.repositories = IsolatedGit.reopen(self.folder, self._report)
        self.repositories.resume()


@pytest.fixture
def isolate(bubblewrap, tmp_path):
    """Starts a session in a copy of a workspace."""
    return lambda workspace: IsolatedSession(workspace, tmp_path / f"copy-{os.urandom(4).hex()}")
