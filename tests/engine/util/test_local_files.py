"""Looking up a path that a sandbox chose. /proc stands in for a server's or an automounter's."""

import stat
from pathlib import Path

import pytest

from crenel.engine.util.local_files import find_local


def test_links_are_followed(tmp_path):
    (tmp_path / "a/b").mkdir(parents=True)
    (tmp_path / "a/file").touch()
    (tmp_path / "link").symlink_to("a/b")
    real, mode = find_local(tmp_path / "link/../file", ())
    assert (real, stat.S_ISREG(mode)) == (tmp_path / "a/file", True)


@pytest.mark.parametrize("target", ["/proc/version", "link", "avoided/file", "absent"])
def test_nothing_is_looked_at_beyond_local_disks(tmp_path, monkeypatch, target):
    (tmp_path / "avoided").mkdir()
    (tmp_path / "avoided/file").touch()
    (tmp_path / "link").symlink_to(target)
    looked_at, lstat = [], Path.lstat
    monkeypatch.setattr(Path, "lstat", lambda path: looked_at.append(path.name) or lstat(path))
    assert find_local(tmp_path / "link", {tmp_path / "avoided"}) is None
    assert {"proc", "avoided"}.isdisjoint(looked_at)
