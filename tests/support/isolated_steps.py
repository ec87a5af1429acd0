"""Writes an isolated run's copy and checkpoints with no sandbox, and with no repository in it."""

import os
import shutil

from crenel.engine.workspace.git.isolated.mirror import SavedMirrors
from crenel.engine.workspace.isolated.copies import CopyInfo, WorkspaceCopy
from support.records import crash, start_run
from support.steps import Steps


class IsolatedSteps(Steps):
    """A run in a new copy of `folder`, or in the copy of the run that it `resumes`."""

    def __init__(self, folder, resumes=None):
        run_id = os.urandom(16).hex()
        self.copy = resumes.copy if resumes else WorkspaceCopy.with_id(run_id)
        if not resumes:
            ignore = shutil.ignore_patterns(".git")
            shutil.copytree(folder, self.copy.files, symlinks=True, ignore=ignore)
            (self.copy.git / "mirrors").mkdir(parents=True)
            SavedMirrors(folder, self.copy.files).save(self.copy.git)
        earlier = self.copy.info().runs if resumes else []
        self.copy.save(CopyInfo(str(folder), [*earlier, run_id]))
        crash(start_run(cwd=str(folder), id=run_id, copy_id=self.copy.id))
        super().__init__(self.copy.files, run_id=run_id)
        self.history.create(self.copy.files, origin=folder)
