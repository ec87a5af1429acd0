"""Init answers an inspection on any kernel."""

import io
import sys

import pytest

from crenel.engine.guest import probes


@pytest.mark.skipif(sys.platform != "linux", reason="init runs on Linux only")
def test_inodes_are_found_where_the_kernel_gives_no_mount_ids(tmp_path, monkeypatch):
    monkeypatch.setattr(probes, "open", lambda *_: io.BytesIO(b"flags:\t0\n"), raising=False)
    monkeypatch.setattr(probes, "_limits", dict)  # It opens files too.
    found = probes.inspect([str(tmp_path)])
    assert found.inodes == [[tmp_path.stat().st_dev, tmp_path.stat().st_ino]]
    assert found.unmounted == [str(tmp_path)]
