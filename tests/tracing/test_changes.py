"""Changes to the workspace: through real runs, and on the tree itself with real inotify."""

import os
import random
import shutil
import time
from pathlib import Path

import pytest

from crenel.engine.workspace import tree
from support.fixtures import eventually


def put(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(name)


def let_the_clock_tick():
    began = tree._now()
    while tree._now() < began + 20_000_000:
        time.sleep(0.005)


class Watched:
    def __init__(self, root, listed=True):
        self.root, self.changes, self.limits = root, [], set()
        self.tree = tree.Tree(
            str(root), (), lambda *pair: self.changes.append(pair), self.limits.add
        )
        let_the_clock_tick()
        if listed:
            list(self.tree.work())
        self.tree.begin()

    def look(self):
        self.tree.notice()
        self.tree.notice_unwatched()
        list(self.tree.work())
        found, self.changes = self.changes, []
        return sorted(f"{kind} {os.path.relpath(path, self.root)}" for kind, path in found)


@pytest.fixture
def watch(workspace):
    made = []

    def start(**options):
        made.append(Watched(workspace, **options))
        return made[-1]

    yield start
    for each in made:
        os.close(each.tree.inotify.fd)


def test_a_short_commands_changes_are_recorded_and_counted(sandboxed, workspace, recorded):
    put(workspace, "edited", "replaced", "gone", "same", "node_modules/x")
    script = """echo >> edited; sed -i s/r/R/ replaced; rm gone; cat same
        mkdir -p a/b .git/x __pycache__; touch a/b/new .git/x/y node_modules/y __pycache__/z"""
    result = sandboxed(script)
    assert "files: 1 created, 2 changed, 1 deleted" in result.stderr
    messages = {each["msg"] for each in recorded("events") if each["category"] == "fs"}
    assert messages >= {"created a/b/new", "changed edited", "changed replaced", "deleted gone"}


def test_changes_are_recorded_while_the_run_lasts(sandboxed, crenel, events):
    run = sandboxed("while :; do echo >> log; sleep 0.05; done", "-d").stdout.strip()
    try:
        assert eventually(lambda: events("fs.created")) == [{"path": "log"}]
    finally:
        crenel("stop", run)
    assert events("fs.summary") == [{"created": 1, "changed": 0, "deleted": 0}]


def test_folders_that_are_moved_replaced_or_removed(watch, workspace):
    put(workspace, "a/b/x", "c/y", "d")
    watched = watch()
    (workspace / "a").rename(workspace / "moved")
    shutil.rmtree(workspace / "c")
    (workspace / "d").unlink()
    put(workspace, "a/b/z", "c", "d/w", "brief")
    (workspace / "brief").unlink()
    created = [f"created {name}" for name in ("a/b/z", "c", "d/w", "moved/b/x")]
    assert watched.look() == [*created, "deleted a/b/x", "deleted c/y", "deleted d"]
    put(workspace, "a/b/z", "moved/b/x")
    assert watched.look() == ["changed a/b/z", "changed moved/b/x"]


def test_links_and_dependency_folders_are_not_watched(watch, workspace, tmp_path):
    put(tmp_path, "outside/b/x")
    put(workspace, "a/b/x", ".git/x/y", "a/node_modules/x/y", "env/pyvenv.cfg", "env/lib/x")
    (workspace / "link").symlink_to(tmp_path / "outside")
    watched = watch()
    assert Path(f"/proc/self/fdinfo/{watched.tree.inotify.fd}").read_text().count("wd:") == 3
    put(workspace, "a/b/y")
    shutil.rmtree(workspace / "a")
    (workspace / "a").symlink_to(tmp_path / "outside")
    put(tmp_path, "outside/b/y", "outside/z")
    assert watched.look() == ["created a", "deleted a/b/x"]


def test_without_watches_changes_are_found_at_the_end(watch, workspace, monkeypatch):
    monkeypatch.setattr(tree, "WATCH_LIMIT", 0)
    put(workspace, "a/edited", "a/gone", "a/same")
    watched = watch()
    put(workspace, "a/edited", "b/new")
    (workspace / "a/gone").unlink()
    assert watched.look() == ["changed a/edited", "created b/new", "deleted a/gone"]
    assert watched.limits == {"watches"}


def test_an_overflowing_queue_loses_nothing(watch, workspace):
    put(workspace, "a", "b", "same", "sub/edited", "sub/gone")
    watched = watch()
    for number in range(int(Path("/proc/sys/fs/inotify/max_queued_events").read_text()) + 1):
        os.utime(workspace / "ab"[number % 2])
    put(workspace, "sub/edited")
    (workspace / "sub/gone").unlink()
    assert watched.look() == ["changed a", "changed b", "changed sub/edited", "deleted sub/gone"]


def test_a_late_listing_says_so_only_if_names_changed(watch, workspace):
    put(workspace, "a/edited", "a/same")
    exact, vague = watch(listed=False), watch(listed=False)
    put(workspace, "a/edited")
    assert (exact.look(), exact.limits) == (["changed a/edited"], set())
    put(workspace, "a/new")
    assert (vague.look(), vague.limits) == (["changed a/edited", "changed a/new"], {"late"})


def test_too_many_names(watch, workspace, monkeypatch):
    monkeypatch.setattr(tree, "NAME_LIMIT", 3)
    put(workspace, *"abcdef")
    watched = watch()
    assert watched.limits == {"names"}
    for name in "abcdef":
        (workspace / name).write_text("")
    assert [line.split()[0] for line in watched.look()] == ["changed"] * 3


@pytest.mark.parametrize("seed", range(10))
def test_the_changes_always_add_up_to_the_folders_content(watch, workspace, seed):
    chance, watched, known = random.Random(seed), watch(), set()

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
        watched.tree.notice()
        list(watched.tree.work())
        for kind, path in watched.changes:
            assert (path in known) == (kind != "created")
            (known.remove if kind == "deleted" else known.add)(path)
        watched.changes.clear()
        assert known == {str(path) for path in workspace.rglob("*") if path.is_file()}
