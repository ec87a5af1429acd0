"""The host's side of git for one run: what to mount, what to write for git, what to disarm."""

import os
from pathlib import Path

from ...aside import Aside
from ...project import Project
from . import files, ledger, mounts
from .baseline import Baseline
from .folders import FolderIndex
from .host import HostGit, user_configs
from .repositories import Places, among, family
from .sweep import Finding, Report, Sweep, named, rules_for


class Protection:
    """Made before the sandbox, whose mounts it decides."""

    def __init__(self, project: Project, run_id: str) -> None:
        self._run_id, self._project = run_id, project
        self._git = HostGit(project.workspace)
        self.inherited: list[Finding] = []
        """What a crashed or concurrent run had left, which must not pass for the user's."""
        for earlier in ledger.overlapping(project.folders):
            self._sweep(earlier, self.inherited.append)
        self._family = family(project.workspace)
        self._baseline = baseline = Baseline(project.folders)
        self._survey = Aside(lambda: self._marked(baseline, unlock=False))
        baseline.add(self._family, user_configs(), self._git)
        baseline.guarded_configs = {files.route(config)[0] for config in baseline.configs}
        baseline.guarded_links = dict(baseline.links)
        self.read_only = mounts.read_only(baseline, project.workspace)
        self.configs = sorted(baseline.guarded_configs.intersection(self.read_only))
        """Those that `commit` can write."""
        for path in self.read_only:
            # Held open, so that nothing else can get its inode's number.
            baseline.mounted[path] = os.fstat(os.open(path, os.O_PATH)).st_ino
        heads = [top / "HEAD" for top in self._family.work_trees if baseline.covers(top)]
        self.watched = [*baseline.contents, *baseline.links, *heads]
        """Files whose change is a reason to call `check`."""

    def begin(self) -> None:
        """Takes in the repositories that have no mounts. From here on, a sweep is owed."""
        found, known = among(self._survey.result()), self._family
        others = Places(found.work_trees - known.work_trees, found.git_dirs - known.git_dirs)
        if others != Places():
            self._baseline.add(others, [], self._git)
        ledger.enter(self._run_id, self._baseline)

    def check(self, report: Report) -> None:
        """Sweeps the project's own repository, which is quick."""
        Sweep(self._baseline, self._git, report).run(self._family.work_trees, self._family)

    def end(self, report: Report) -> None:
        self._sweep(self._baseline, report)
        ledger.strike(self._run_id)

    def describe(self, finding: Finding) -> str:
        path = str(finding.path).removeprefix(f"{self._project.workspace}/")
        kept = f"; set aside as {finding.kept.name}" if finding.kept else ""
        return f"{path}: {finding.reason}{kept}".replace("\n", "\\n")

    def commit(self, config: Path) -> str | None:
        """Does what git's rename of the lock file would, or else returns why not."""
        lock = config.with_name(f"{config.name}.lock")
        content = files.read(lock)
        if content is None or (entries := self._git.parse(content)) is None:
            return "the host's git cannot read the new settings"
        if offences := rules_for(config, self._baseline, self._git).offences(entries):
            return f"a sandbox may not change {named(offences)}"
        files.overwrite(config, content)
        files.remove(lock)
        return None

    def _sweep(self, baseline: Baseline, report: Report) -> None:
        sweep = Sweep(baseline, self._git, report)
        sweep.run_to_the_end(lambda: self._marked(baseline, unlock=True))

    def _marked(self, baseline: Baseline, *, unlock: bool) -> list[Path]:
        indexes = (FolderIndex(root, self._project.state) for root in baseline.roots)
        return [folder for index in indexes for folder in index.marked(unlock=unlock)]
