"""A workspace that ignores case, with one inode for all spellings of a name, as on a Mac."""

import os
import subprocess

import pytest

from support.backends import missing, need


@pytest.fixture
def workspace(tmp_path):
    if os.getuid():
        missing("root")
    if not os.path.exists("/dev/fuse"):
        missing("/dev/fuse")
    need("mkntfs", "lowntfs-3g")
    (folder := tmp_path / "workspace").mkdir()
    script = """truncate -s 20M disk && mkntfs -FQq disk &&
        lowntfs-3g -o ignore_case,permissions,allow_other disk workspace"""
    subprocess.run(script, shell=True, cwd=tmp_path, check=True, stdout=subprocess.DEVNULL)
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True)
