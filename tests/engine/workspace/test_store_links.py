"""Replacing hard links to a package store with copies loses nothing of the user's."""

import os
import shutil

import pytest

from crenel.engine.model.project import Project
from crenel.engine.util.errors import CrenelError
from crenel.engine.workspace import store_links


@pytest.fixture
def installed(tmp_path, workspace):
    (workspace / "node_modules").mkdir()
    (tmp_path / "stored").write_text("old")
    os.link(tmp_path / "stored", file := workspace / "node_modules/a")
    return file


def unshare(file):
    folders = [str(file.parent)]
    store_links.unshare(Project.at(file.parents[1]), folders, folders, print)


def test_a_copy_keeps_the_attributes_and_replaces_the_draft_of_a_killed_run(installed):
    installed.with_name(".crenel-copy").write_text("half")
    installed.chmod(0o2750)
    os.setxattr(installed, "user.note", b"kept")
    before = installed.stat()
    unshare(installed)
    after = installed.stat()
    assert (after.st_nlink, after.st_mode) == (1, before.st_mode)
    assert after.st_mtime_ns == before.st_mtime_ns
    assert os.getxattr(installed, "user.note") == b"kept"
    assert os.listdir(installed.parent) == ["a"]


def test_nothing_is_copied_if_it_would_fill_the_disk(installed):
    os.truncate(installed, 2 * shutil.disk_usage(installed).total)
    with pytest.raises(CrenelError, match="Make room"):
        unshare(installed)
    assert installed.stat().st_nlink == 2


def test_what_an_installer_puts_there_during_the_copy_stays(installed, monkeypatch):
    def install(*_):
        installed.unlink()
        installed.write_text("new")

    monkeypatch.setattr(shutil, "copyfileobj", install)  # Only to choose the moment.
    unshare(installed)
    assert installed.read_text() == "new"
    assert os.listdir(installed.parent) == ["a"]
