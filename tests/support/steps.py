"""Writes a run's checkpoints with no sandbox, so that a test decides each step and its author."""

import os
import stat
import subprocess
import time

from crenel.engine.workspace.checkpoints.changes import (
    Changes,
    FileChange,
    FileState,
    Step,
    ToolCall,
    is_unread,
    unread_id,
)
from crenel.engine.workspace.checkpoints.history import History
from crenel.engine.workspace.checkpoints.store import Store
from crenel.engine.workspace.diff.lines import count_changes
from crenel.engine.workspace.diff.merge import Contents
from support.backends import need
from support.fixtures import CRENEL
from support.records import crash, start_run


def tree(root, prefix=""):
    """Each path's mode and its bytes or target, in closed folders too, and without `.git`."""
    found = {}
    for name in sorted(set(os.listdir(root)) - {".git"}):
        path, mode = root / name, (root / name).lstat().st_mode
        if stat.S_ISLNK(mode):
            found[prefix + name] = mode, os.readlink(path)
        elif stat.S_ISDIR(mode) or stat.S_ISREG(mode):
            rights = os.R_OK | os.X_OK * stat.S_ISDIR(mode)
            if closed := not os.access(path, rights):
                path.chmod(0o700)
            found[prefix + name] = mode, None if stat.S_ISDIR(mode) else path.read_bytes()
            found |= tree(path, f"{prefix}{name}/") if stat.S_ISDIR(mode) else {}
            if closed:
                path.chmod(stat.S_IMODE(mode))
    return found


def as_git_sees(found):
    """Of a `tree`, what a patch can hold."""
    return {
        path: (stat.S_IFMT(mode), mode & stat.S_IXUSR, data)
        for path, (mode, data) in found.items()
        if not stat.S_ISDIR(mode)
    }


def build(root, found):
    """Makes the files and links of a `tree` in a new folder, with git's two modes."""
    root.mkdir()
    for path, (kind, executable, data) in as_git_sees(found).items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        if stat.S_ISLNK(kind):
            (root / path).symlink_to(data)
        else:
            (root / path).write_bytes(data)
            (root / path).chmod(0o755 if executable else 0o644)
    return root


def unprivileged():
    """The start of a command line whose program has no more rights than its files' owner."""
    if os.geteuid():
        return []
    need("unshare")
    return ["unshare", "--map-user=1000", "--map-group=1000"]


def crenel_as_user(cwd, *arguments):
    command = [*unprivileged(), *CRENEL, *map(str, arguments)]
    done = subprocess.run(command, cwd=cwd, stdin=subprocess.DEVNULL, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout


class Steps:
    """A run that starts with the workspace as it is. Files named `*.big` are not read.

    With `run_id`, the steps are those of a run that the caller records.
    """

    def __init__(self, workspace, age=0, run_id=None):
        if not run_id:
            crash(start_run(cwd=str(workspace), id=(run_id := os.urandom(16).hex()), age=age))
        self.workspace, self.id, self.store = workspace, run_id, Store()
        self.history = History(run_id)
        self.history.create(workspace)
        self._number, self._known = 0, self._scan()

    def run(self, script, **options):
        """Makes a step of what a shell script does."""
        subprocess.run(["sh", "-ec", script], cwd=self.workspace, check=True)
        self.checkpoint(label=f"Bash: {script}", **options)

    def checkpoint(self, by="command", label="Bash: make", git=(), left_out=()):
        old, new = self._known, self._scan()
        paths = sorted(path for path in old.keys() | new.keys() if old.get(path) != new.get(path))
        changes = [FileChange(path, old.get(path), new.get(path), by) for path in paths]
        own = [each for each in changes if by != "outside" and not each.is_of_folder]
        read = Contents(self.store).read
        sides = [(c.old, c.new) for c in own if not (is_unread(c.old) or is_unread(c.new))]
        lines = [count_changes(read(before), read(after)) for before, after in sides]
        counts = len(own), sum(n for n, _ in lines), sum(n for _, n in lines)
        self._number += by != "outside"
        self._known, number = new, self._number * (by != "outside")
        digest = self.history.save(Changes(changes, [*git], [*left_out]))
        self.history.append(Step(number, time.time(), [ToolCall("1", label)], digest, *counts))

    def keep_large(self, path):
        """Keeps a copy of an unread file, as the monitor does of one that the run deletes."""
        self.store.large.mkdir(exist_ok=True)
        file = self.workspace / path
        self.store.large_file(unread_id(file.stat())).write_bytes(file.read_bytes())

    def _scan(self):
        states = {}
        with self.store.writing():
            for path, (mode, data) in tree(self.workspace).items():
                if not stat.S_ISREG(mode):
                    states[path] = FileState(mode, data or "")
                elif path.endswith(".big"):
                    content = unread_id((self.workspace / path).stat())
                    states[path] = FileState(mode, content, len(data))
                else:
                    states[path] = FileState(mode, self.store.add(data), len(data))
        return states
