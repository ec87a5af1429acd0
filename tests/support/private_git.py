"""Private git directories under bubblewrap alone, so that a test decides when a sync happens."""

import os
import re
import subprocess

import pytest

from crenel.engine.model.mount import Mount
from crenel.engine.workspace.git.sync.startup import start_sync
from crenel.engine.workspace.git.sync.workspace_sync import WorkspaceSync
from crenel.engine.workspace.git.user_setup.settings import user_setup
from support.repositories import git

COMMIT = 'commit() { echo "$1" >"${2:-$1}"; git add -- "${2:-$1}"; git commit -qm "$1"; }\n'
_LISTINGS = (
    "for-each-ref --format=%(refname):%(objectname):%(symref)",
    "rev-parse --symbolic-full-name HEAD",
    "ls-files --stage -v",
    "stash list --format=%H:%gs",
    "status --long --branch",
    "config --local --get-regexp ^(branch|remote)[.]",
)


def shell(script, folder, prefix=(), check=True):
    command = [*map(str, prefix), "sh", "-ec", COMMIT + script]
    done = subprocess.run(
        command, cwd=folder, capture_output=True, text=True, stdin=subprocess.DEVNULL
    )
    assert not check or done.returncode == 0, done.stdout + done.stderr
    return done.stdout if check else done.returncode


def state_of(folder):
    """All that git tells about a repository, but for where `HEAD` was detached."""
    run = {"cwd": folder, "capture_output": True, "text": True}
    found = {each: subprocess.run(["git", *each.split()], **run).stdout for each in _LISTINGS}
    return {each: re.sub("detached (at|from) .*", "detached", text) for each, text in found.items()}


def subjects(folder, *revisions):
    return git("log", "--format=%s", *revisions, cwd=folder).split("\n")[:-1]


def candidates(workspace):
    found = os.walk(workspace)
    named = [top for top, *names in found if {".git", "HEAD"} & {*names[0], *names[1]}]
    return [workspace, *(workspace / top for top in named)]


class Session:
    def __init__(self, workspace, folder, mounted=(), shown=()):
        """`shown` are further folders that the sandbox can read."""
        self.workspace, self.folder, self._shown = workspace, folder, [*mounted, *shown]
        self.files, self.events, self.changes = workspace, [], []
        folder.mkdir()
        user_setup.cache_clear()
        found = candidates(workspace)
        mounts = [Mount(path, path, read_only=False) for path in mounted]
        self.repositories = start_sync(workspace, found, folder, self._report, mounts)

    @property
    def warnings(self):
        return "\n".join(message for level, message in self.events if level == "warn")

    @property
    def notes(self):
        return "\n".join(self.repositories.notes)

    def inside(self, script, sync=True, check=True):
        command = ["bwrap", "--unshare-all", "--dev", "/dev", "--proc", "/proc", "--tmpfs", "/tmp"]
        programs = [os.path.dirname(folder) for folder in os.get_exec_path() if "git" in folder]
        system = ("/usr", "/bin", "/lib", "/lib64", "/etc", os.environ["GIT_CONFIG_GLOBAL"])
        for path in (*system, *programs, *self._shown):
            command += ["--ro-bind-try", path, path]
        mounts = {self.workspace: ("--bind", self.files)}
        for source, target, read_only in self.repositories.mounts:
            mounts[target] = "--ro-bind" if read_only else "--bind", source
        command += [word for target in sorted(mounts) for word in (*mounts[target], target)]
        output = shell(script, "/", [*command, "--chdir", self.workspace], check)
        if sync:
            self.sync()
        return output

    def outside(self, script, sync=True, check=True):
        output = shell(script, self.workspace, check=check)
        if sync:
            self.sync()
        return output

    def sync(self):
        self.changes += (made := self.repositories.sync())
        return made

    def finish(self):
        self.changes += self.repositories.finish(candidates(self.workspace))

    def reopen(self):
        """Carries on as another process would after a kill."""
        self.repositories = WorkspaceSync.reopen(self.folder, self._report)

    def _report(self, event):
        self.events.append((event.LEVEL, event.msg))


@pytest.fixture
def start(bubblewrap, tmp_path):
    """Starts a session in a workspace."""
    return lambda workspace, **options: Session(
        workspace, tmp_path / f"private-{os.urandom(4).hex()}", **options
    )


@pytest.fixture
def session(start, repository):
    return start(repository)
