"""An isolated run's git under bubblewrap alone, with a plain copy of the user's files."""

import os
import shutil

import pytest

from crenel.engine.workspace import files
from crenel.engine.workspace.checkpoints.changes import FileChange, FileState
from crenel.engine.workspace.checkpoints.store import Store
from crenel.engine.workspace.diff.merge import Contents, merge
from crenel.engine.workspace.git import revert
from crenel.engine.workspace.git.apply.plan import plan_git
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
        self.store, self.marks = Store(), []
        self._first = self._base = self._states(self.files)

    def plan(self, branch=None):
        base, now = self._first if branch else self._base, self._states(self.files)
        paths = sorted(path for path in {*base, *now} if base.get(path) != now.get(path))
        self._work = [FileChange(path, base.get(path), now.get(path)) for path in paths]
        parts = self.folder, self.marks, self._work, self.store
        return plan_git(*parts, branch=branch, message="Work of the run")

    def apply(self, branch=None):
        """Applies git's plan, and merges plain files beside it as an apply does."""
        plan, contents = self.plan(branch), Contents(self.store)
        assert not plan.conflicts
        users = self._states(self.workspace)
        for path, old, new, _ in () if branch else self._work:
            file, merged = self.workspace / path, merge(old, new, users.get(path), contents)
            file.unlink(missing_ok=True)
            if merged:
                files.put(file, contents.read(merged), merged.mode & 0o777)
        revert.apply(plan.prepare(), "apply")
        self.marks.append(plan.mark)
        self._base = self._states(self.files)
        return plan

    def _states(self, top):
        found = (path for path in top.rglob("*") if ".git" not in path.parts and not path.is_dir())
        with self.store.writing():
            return {str(path.relative_to(top)): self._state(path) for path in found}

    def _state(self, path):
        if path.is_symlink():
            return FileState(path.lstat().st_mode, os.readlink(path))
        return FileState(
            path.stat().st_mode, self.store.add(path.read_bytes()), path.stat().st_size
        )

    def finish(self):
        self.changes += self.repositories.finish()

    def resume(self):
        self.repositories = IsolatedGit.reopen(self.folder, self._report)
        self.repositories.resume()


@pytest.fixture
def isolate(bubblewrap, tmp_path):
    """Starts a session in a copy of a workspace."""
    return lambda workspace: IsolatedSession(workspace, tmp_path / f"copy-{os.urandom(4).hex()}")
