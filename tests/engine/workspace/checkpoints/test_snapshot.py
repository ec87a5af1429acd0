"""The folder tree and the snapshot, with real watchers and no sandbox."""

import ctypes
import errno
import os
import random
import shutil
import time
from pathlib import Path

import pytest

from crenel.engine.workspace import watcher
from crenel.engine.workspace.checkpoints.snapshot import ChangedPaths, Snapshot
from crenel.engine.workspace.watched_tree import WatchedTree
from support.checkpoints import put
from support.fixtures import eventually


class Followed:
    def __init__(self, root, notifier):
        time.sleep(0.03)  # A change time proves nothing within a tick of the clock.
        self.root = root
        self.tree = WatchedTree(root, root.parent / "state", notifier, [])
        self.tree.survey()
        self.tree.relisted.clear()
        self.tree.save()
        self.snapshot = Snapshot(root, root.parent / "none", ())
        self.pending = ChangedPaths(root, self.snapshot, time.time())
        self._take(everything=True)

    def look(self):
        self.pending.note(self.tree.read_events() | self.tree.poll(), (0, time.time()))
        everything, self.tree.overflowed = self.tree.overflowed, False
        return self._take(everything)

    def _take(self, everything):
        folders = [folder[len(str(self.root)) + 1 :] for folder in self.tree.unwatched()]
        found, _ = self.snapshot.compare(self.pending.windows, folders, everything)
        self.pending.windows.clear()
        self.snapshot.apply((each.path, each.new) for each in found)
        changes = (each.change() for each in found)
        return sorted(
            f"{c.verb} {c.path}" for c in changes if c.old != c.new and not c.is_of_folder
        )

    def known(self):
        folders = self.snapshot.folders.items()
        return {os.path.join(folder, name) for folder, names in folders for name in names} - {"."}


@pytest.fixture
def follow(workspace):
    made = []

    def start():
        made.append(watcher.InotifyWatcher())
        return Followed(workspace, made[-1])

    yield start
    for each in made:
        os.close(*each.fds)


def test_folders_that_are_moved_replaced_or_removed(follow, workspace):
    put(workspace, "a/b/x", "c/y")
    followed = follow()
    (workspace / "a").rename(workspace / "moved")
    shutil.rmtree(workspace / "c")
    put(workspace, "a/b/z", "c", "brief")
    (workspace / "brief").unlink()
    assert followed.look() == [
        *("changed c", "created a/b/z", "created moved/b/x", "deleted a/b/x", "deleted c/y")
    ]
    (workspace / "a/b/z").write_text("other")
    (workspace / "moved/b/x").write_text("other")
    assert followed.look() == ["changed a/b/z", "changed moved/b/x"]


def test_a_step_looks_only_at_what_changed(follow, workspace, monkeypatch):
    put(workspace, *(f"{folder}/{name}" for folder in "ab" for name in range(50)))
    followed = follow()
    (workspace / "a/1").write_text("other")
    looked, lstat = [], os.lstat
    monkeypatch.setattr(os, "lstat", lambda path, **at: looked.append(path) or lstat(path, **at))
    assert followed.look() == ["changed a/1"]
    assert 0 < len(looked) < 5


def test_repositories_are_found_among_dependencies_and_not_behind_links(follow, workspace):
    put(workspace, "node_modules/x/y", ".git/HEAD")
    put(workspace.parent, "outside/.git")
    (workspace / "link").symlink_to(workspace.parent / "outside")
    followed = follow()
    put(workspace, "node_modules/x/.git", "new/deep/HEAD")
    assert followed.look() == ["created new/deep/HEAD"]
    found = [workspace, workspace / "node_modules/x", workspace / "new/deep"]
    assert followed.tree.repositories == {*map(str, found)}


def test_without_watches_every_file_is_looked_at(follow, workspace, monkeypatch):
    monkeypatch.setattr(watcher.inotify, "WATCH_LIMIT", 0)
    put(workspace, "a/edited", "a/gone", "a/same")
    followed = follow()
    (workspace / "a/edited").write_text("other")
    put(workspace, "b/new")
    (workspace / "a/gone").unlink()
    assert followed.look() == ["changed a/edited", "created b/new", "deleted a/gone"]
    assert followed.tree.watcher.ran_out


def test_half_the_watches_are_given_back_when_the_user_has_no_more(follow, workspace, monkeypatch):
    monkeypatch.setattr(watcher, "_KEPT", 2)
    put(workspace, *(f"{name}/file" for name in "abcdefg"))
    followed = follow()
    libc, held = followed.tree.watcher._inotify._libc, followed.tree.watcher.watched
    add_watch = libc.inotify_add_watch

    def within_the_quota(fd, folder, events):
        if os.fsdecode(folder) not in held and len(held) == 8:
            ctypes.set_errno(errno.ENOSPC)
            return -1
        return add_watch(fd, folder, events)

    monkeypatch.setattr(libc, "inotify_add_watch", within_the_quota)
    put(workspace, "new/file")
    assert followed.look() == ["created new/file"]
    assert len(held) == 4
    for name in "abcdefg":
        (workspace / name / "file").write_text("other")
    assert followed.look() == [f"changed {name}/file" for name in "abcdefg"]


def test_an_overflowing_queue_loses_nothing(follow, workspace):
    put(workspace, "a", "b", "same", "sub/edited", "sub/gone")
    followed = follow()
    for number in range(int(Path("/proc/sys/fs/inotify/max_queued_events").read_text()) + 1):
        os.utime(workspace / "ab"[number % 2])
    (workspace / "sub/edited").write_text("other")
    (workspace / "sub/gone").unlink()
    assert followed.look() == ["changed a", "changed b", "changed sub/edited", "deleted sub/gone"]


def test_a_second_run_lists_only_the_folders_that_changed(follow, workspace, monkeypatch):
    put(workspace, "a/b/x", "c/x")
    follow()
    put(workspace, "c/between")
    listed, scandir = [], os.scandir
    monkeypatch.setattr(os, "scandir", lambda fd: listed.append(fd) or scandir(fd))
    follow()
    assert len(listed) == 1


def test_watchfiles_gives_hints_and_a_look_at_every_file_finds_the_rest(workspace):
    put(workspace, "a/late", "a/same")
    hints = watcher.WatchfilesWatcher(str(workspace))
    with hints.process:
        try:
            followed = Followed(workspace, hints)
            eventually(lambda: put(workspace, "a/hinted") or followed.tree.read_events())
        finally:
            hints.process.kill()
    hints.fds = ()
    (workspace / "a/late").write_text("other")
    assert followed.look() == ["changed a/late", "created a/hinted"]
    assert not followed.tree.watcher.ran_out


@pytest.mark.parametrize("seed", range(10))
def test_the_snapshot_always_matches_the_folder(follow, workspace, seed):
    chance, followed = random.Random(seed), follow()

    def somewhere():
        return workspace.joinpath(*chance.choices("abc", k=chance.randint(1, 3)))

    for _ in range(60):
        for _ in range(chance.randint(1, 12)):
            path = somewhere()
            try:
                match chance.randrange(6):
                    case 0:
                        shutil.rmtree(path) if path.is_dir() else path.unlink()
                    case 1 | 2:
                        path.rename(somewhere())
                    case _:
                        put(workspace, path.relative_to(workspace).as_posix())
            except OSError:
                continue
        followed.look()
        assert followed.known() == {os.path.relpath(at, workspace) for at in workspace.rglob("*")}
        assert not followed.tree.unwatched()
