"""Runs that each have a copy of one home give their changes back, and spoil none of the others'."""

import errno
import os
import sqlite3
from contextlib import closing

import pytest

from crenel.engine.sandbox.home import SandboxHome
from crenel.engine.workspace.isolated.copies import kept_databases
from crenel.engine.workspace.replicated import home as homes
from support.checkpoints import put


@pytest.fixture
def shared(tmp_path):
    return tmp_path / "project/home"


def begun(shared, run_id, home_id=None, is_denied=lambda _: False):
    home = homes.RunHome(run_id)
    home.notes = home.fill(shared, home_id or run_id, is_denied)
    home.begin()
    return home


def add_session(folder, name):
    with closing(sqlite3.connect(folder / "agent.db", autocommit=True)) as database:
        database.execute("PRAGMA journal_mode = WAL")
        database.execute("CREATE TABLE IF NOT EXISTS sessions (name)")
        database.execute("INSERT INTO sessions VALUES (?)", [name])


def sessions(folder):
    with closing(sqlite3.connect(folder / "agent.db")) as database:
        return [name for (name,) in database.execute("SELECT name FROM sessions")]


def test_changes_of_runs_at_the_same_time_are_merged(shared):
    put(shared, "history.jsonl", "login", "removed", "disputed")
    one, two = begun(shared, "one"), begun(shared, "two")
    for number, (name, home) in enumerate({"one": one, "two": two}.items()):
        put(home.files, f"sessions/{name}")
        with (home.files / "history.jsonl").open("a") as log:
            log.write(f"{name}\n")
        (home.files / "login").write_text(name)
        os.utime(home.files / "login", (0, 4_000_000_000 - number))
    (one.files / "disputed").write_text("still needed")
    for name in ("removed", "disputed"):
        (two.files / name).unlink()
    one.merge_back()
    two.merge_back()
    assert sorted(os.listdir(shared)) == ["disputed", "history.jsonl", "login", "sessions"]
    assert sorted(os.listdir(shared / "sessions")) == ["one", "two"]
    assert (shared / "history.jsonl").read_text().split() == ["history.jsonl", "one", "two"]
    assert (shared / "login").read_text() == "one"


def test_a_log_that_a_run_has_rewritten_gets_whole_lines_and_a_full_disk_loses_none(
    shared, monkeypatch
):
    put(shared, "log.jsonl")
    one, two = begun(shared, "one"), begun(shared, "two")
    (one.files / "log.jsonl").write_text("log.jsonl\none\n")
    (two.files / "log.jsonl").write_text("a summary of the start\nlog.jsonl\n")

    def full(*_):
        raise OSError(errno.ENOSPC, "full")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="full"):
        patch.setattr(homes, "copy_file", full)
        one.merge_back()
    one.merge_back()
    two.merge_back()
    assert (shared / "log.jsonl").read_text() == "log.jsonl\none\na summary of the start\n"


def test_a_database_that_another_run_has_changed_is_kept_for_resuming(shared):
    shared.mkdir(parents=True)
    add_session(shared, "first")
    one, two = begun(shared, "one"), begun(shared, "two")
    for name, home in {"one": one, "two": two}.items():
        add_session(home.files, name)
        home.merge_back()
    resumed = begun(shared, "three", home_id="two")
    assert sessions(resumed.files) == ["first", "two"]
    add_session(resumed.files, "three")
    resumed.merge_back()
    assert sessions(shared) == ["first", "one"]
    assert sessions(kept_databases("two")) == ["first", "two", "three"]


def test_no_database_is_replaced_under_a_local_run(shared):
    shared.mkdir(parents=True)
    add_session(shared, "first")
    add_session((home := begun(shared, "one")).files, "one")
    (local := SandboxHome(shared, print)).reserve({})
    home.merge_back()
    local.leave()
    assert (sessions(shared), sessions(kept_databases("one"))) == (["first"], ["first", "one"])


def test_caches_denied_files_and_large_folders_stay_behind_and_unharmed(shared, monkeypatch):
    monkeypatch.setattr(homes, "SIZE_LIMIT", 100)
    put(shared, ".npm/cached", ".aws/key", ".local/share/sdk/a", ".claude/a", ".config/tool/rc")
    for large in (".local/share/sdk/a", ".claude/a"):
        (shared / large).write_bytes(bytes(1000))
    home = begun(shared, "one", is_denied=lambda path: path.startswith(".aws"))
    files = {str(at.relative_to(home.files)) for at in home.files.rglob("*") if at.is_file()}
    assert files == {".claude/a", ".config/tool/rc"} and "~/.local/share/sdk" in home.notes[0]
    (home.files / ".claude/a").unlink()
    home.merge_back()
    assert sum(at.is_file() for at in shared.rglob("*")) == 4


def test_no_link_in_either_home_is_followed(shared, tmp_path):
    put(outside := tmp_path / "outside", "precious")
    put(shared, "folder/precious", "log.jsonl")
    home = begun(shared, "one")
    put(home.files, "folder/new")
    (home.files / "folder/precious").unlink()
    (home.files / "log.jsonl").write_text("a longer text than it had\n")
    (home.files / "link").symlink_to(outside / "precious")
    (shared / "folder").rename(shared / "moved")
    (shared / "folder").symlink_to(outside)
    (shared / "log.jsonl").unlink()
    (shared / "log.jsonl").symlink_to(outside / "precious")
    home.merge_back()
    assert os.listdir(outside) == ["precious"] and (shared / "link").is_symlink()
    assert (outside / "precious").read_text() == "precious\n"
