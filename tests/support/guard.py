"""Runs the work tree's guard with no sandbox."""

from crenel.engine.workspace.git.quarantine.guard import WorkTreeGuard
from crenel.engine.workspace.git.user_setup.settings import user_setup
from crenel.engine.workspace.private_folder import PrivateFolder, RunInfo

HOOK = "pre-commit"


class Run:
    def __init__(self, workspace, name="run"):
        private = PrivateFolder(name)
        self.workspace, self.folder = workspace, private.guard
        user_setup.cache_clear()
        self.messages = []
        self.work_trees = trees = {workspace: workspace / ".git"}
        self.guard = WorkTreeGuard.create(
            workspace, trees, self.candidates(), self.folder, self.report, self.folder / "unapplied"
        )
        private.begin(RunInfo(str(workspace), workspace.stat().st_ino, None))
        self.copies = {mount.target: mount.source for mount in self.guard.mounts}

    def report(self, event):
        self.messages.append(event.msg)

    def candidates(self):
        found = (path.parent for name in (".git", "HEAD") for path in self.workspace.rglob(name))
        return sorted({path for path in found if ".git" not in path.parts})

    def check(self, made_by_user=False):
        self.guard.check(self.candidates(), lambda _: made_by_user)
        return self.messages

    def finish(self):
        self.guard.finish(self.candidates(), lambda _: False)
        return self.messages
