"""A part of /etc is shown while it is as its package shipped it."""

import hashlib
import os
import subprocess
from pathlib import Path

import pytest

from crenel.engine.sandbox.backends.bubblewrap import packaged_settings
from support.backends import need

SHIPPED = ("tool/rc", "tool/more/rc", "edited/rc", "added/rc", "closed", "single")


@pytest.fixture
def etc(tmp_path, monkeypatch):
    """Stands in for the host's /etc and dpkg's database, which no test may change."""
    for name in SHIPPED:
        (tmp_path / "etc" / name).parent.mkdir(0o755, parents=True, exist_ok=True)
        (tmp_path / "etc" / name).write_text(name)
    rows = (f"\n /etc/{name} {hashlib.md5(name.encode()).hexdigest()}" for name in SHIPPED)
    (tmp_path / "status").write_text("Conffiles:" + "".join(rows))
    monkeypatch.setenv("CRENEL_HOME", str(tmp_path / "home"))
    monkeypatch.setattr(packaged_settings, "_ETC", str(tmp_path / "etc"))
    monkeypatch.setattr(packaged_settings, "_DATABASE", str(tmp_path / "status"))
    return tmp_path / "etc"


def test_only_what_is_as_shipped_is_copied_and_linked(etc, tmp_path_factory):
    def linked(*places):
        packaged_settings.link(inside := tmp_path_factory.mktemp("etc"), map(Path, places))
        return {*os.listdir(inside)}

    (etc / "tool/link").symlink_to("../single")
    assert linked() == {"tool", "edited", "added", "closed", "single"}
    (etc / "edited/rc").write_text("password")
    (etc / "added/local").write_text("password")
    (etc / "closed").chmod(0o600)
    assert linked() == {*os.listdir(copies := packaged_settings.folder())} == {"tool", "single"}
    assert (copies / "tool/more/rc").read_text() == "tool/more/rc"
    assert (copies / "tool/link").readlink() == etc / "single"
    assert linked("/etc/tool/mounted", "/srv") == {"single"}
    assert linked("/etc") == set()


def test_a_program_finds_its_packaged_settings(crenel, bubblewrap):
    need("ip")
    command = ["sh", "-c", "ls /etc/iproute2 /etc/gai.conf; cat /etc/gai.conf"]
    outside = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert crenel("run", *bubblewrap, "--", *command).stdout == outside
