"""Every change to a file of secrets is told by the next call, with or without inotify."""

import os
import time
from pathlib import Path

import pytest

from crenel.engine.guest import inotify, secret_watch
from crenel.engine.guest.protocol import WorkspaceListing
from crenel.engine.guest.secret_watch import SecretWatch
from support.fixtures import eventually
from support.transfer import write


@pytest.fixture
def watch(workspace, monkeypatch):
    monkeypatch.setattr(secret_watch, "CPU_AT_ONCE", 600)

    def start(folders=(), files=(), **options):
        listing = WorkspaceListing(folders=["", *folders], secret_files=files, skipped=["state"])
        return SecretWatch(str(workspace), listing, **options)

    return start


@pytest.mark.parametrize("watches", [1000, 2, 0])
def test_each_way_to_write_a_file_is_told(watch, workspace, monkeypatch, watches):
    monkeypatch.setattr(inotify, "WATCH_LIMIT", watches)
    monkeypatch.chdir(workspace)
    write(workspace, {"a/old.key": "1", "vendor/b/c/.npmrc": "1", "plain": "1", "draft": "1"})
    changes = watch(["a"], ["a/old.key"]).changes
    for change, path in [
        (lambda: Path("a/old.key").write_text("2"), "a/old.key"),
        (lambda: os.rename("draft", "a/old.key"), "a/old.key"),
        (lambda: Path("a/old.key").write_text("3"), "a/old.key"),
        (lambda: write(workspace, {"a/new/deep/auth.json": "1"}), "a/new/deep/auth.json"),
        (lambda: os.rename("a", "z"), "z/new/deep/auth.json"),
        (lambda: Path("z/new/deep/auth.json").write_text("2"), "z/new/deep/auth.json"),
        (lambda: Path("z/new/.netrc").write_text("1"), "z/new/.netrc"),
        (lambda: os.rename("vendor/b", "b"), "b/c/.npmrc"),
        (lambda: os.link("plain", "hard.env"), "hard.env"),
        (lambda: Path("plain").write_text("2"), "hard.env"),
        (lambda: os.symlink("later", "soft.env"), "soft.env"),
        (lambda: Path("later").write_text("1"), "soft.env"),
    ]:
        change()
        assert path in changes()


def test_other_files_are_not_told_and_no_link_is_entered(watch, workspace):
    changes = watch().changes
    others = "a/main.py", "node_modules/.env", ".git/credentials", "tests/a.key", "state/a.key"
    write(workspace, dict.fromkeys((*others, ".env.example", "tests/.env", "../out/.env"), "1"))
    (workspace / "link").symlink_to("../out")
    assert changes() == ["tests/.env"]
    assert changes() == []


def test_a_folder_that_changed_after_the_listing_is_listed_again(watch, workspace):
    began = time.time_ns()
    write(workspace, {"a/b/.env": "1"})
    assert watch(since_ns=began).changes() == ["a/b/.env"]
    assert watch(since_ns=began, enters_new=False).changes() == []


def test_nothing_is_missed_when_the_kernel_drops_events(watch, workspace):
    write(workspace, {"a/0": ""})
    changes = watch(["a"]).changes
    for number in range(int(Path("/proc/sys/fs/inotify/max_queued_events").read_text())):
        os.rename(workspace / f"a/{number}", workspace / f"a/{number + 1}")
    write(workspace, {"a/.env": "1"})
    assert changes() == ["a/.env"]


def test_a_path_for_which_there_is_no_time_is_named_and_waits(watch, workspace, monkeypatch):
    behind, watching = [], watch()
    watching.on_behind = behind.append
    write(workspace, {"a/.env": "1"})
    monkeypatch.setattr(secret_watch, "CPU_AT_ONCE", 0)
    assert watching.changes() == [] and behind == ["a"]
    monkeypatch.setattr(secret_watch, "CPU_AT_ONCE", 600)
    assert eventually(watching.changes) == ["a/.env"]


def test_without_inotify_the_top_folder_is_followed_even_when_time_is_short(
    watch, workspace, monkeypatch
):
    monkeypatch.setattr(inotify, "WATCH_LIMIT", 0)
    deep = [f"{number}/.env" for number in range(2 * secret_watch.ALWAYS_POLLED)]
    write(workspace, dict.fromkeys((".env", *deep), "1"))
    behind, watching = [], watch([os.path.dirname(path) for path in deep], [".env", *deep])
    watching.on_behind = behind.append
    monkeypatch.setattr(secret_watch, "CPU_AT_ONCE", 6000)  # Less than half of it is left.
    for size, name in enumerate((".env", ".env", ".npmrc", ".npmrc", ".netrc"), 2):
        write(workspace, {name: "1" * size})
        assert name in watching.changes()
    assert behind
