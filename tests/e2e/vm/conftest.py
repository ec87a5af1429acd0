"""In this folder, `backend` is a Docker engine in a real VM, and `tmp_path` is shared with it.

    CRENEL_TEST_VM=/some/folder [CRENEL_TEST_VM_ARCH=arm64] pytest tests/e2e/vm

builds the guest in that folder, unless it is there. That needs root, no xdist, and Debian's
mmdebstrap, kmod, cpio, e2fsprogs, ntfs-3g, and qemu-system-x86 or qemu-system-arm.
"""

import os
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import docker
import pytest

from support.backends import PYTHON_MOUNTS
from support.guest import IMAGE, Guest

FOLDER = os.environ.get("CRENEL_TEST_VM")
collect_ignore_glob = [] if FOLDER else ["test_*.py"]


@pytest.fixture(scope="session")
def guest():
    machine = Guest(FOLDER, os.environ.get("CRENEL_TEST_VM_ARCH", "amd64"))
    try:
        machine.boot()
        yield machine
    finally:
        machine.power_off()


@pytest.fixture
def share():
    """One of `guest.SHARES`."""
    return "virtiofs"


@pytest.fixture
def tmp_path(guest, share):
    with TemporaryDirectory(dir=guest.shared / share, ignore_cleanup_errors=True) as folder:
        yield Path(folder)


@pytest.fixture
def engine(guest):
    return docker.DockerClient(guest.url)


@pytest.fixture
def backend(guest, configure, monkeypatch):
    """The image's own Python takes the place of the tests', which the guest does not see."""
    monkeypatch.setenv("DOCKER_HOST", guest.url)
    monkeypatch.setattr(sys, "executable", "/usr/bin/python3")
    configure(f"relay_image: {IMAGE}")
    mounts, PYTHON_MOUNTS[:] = PYTHON_MOUNTS[:], []
    yield [f"--image={IMAGE}"]
    PYTHON_MOUNTS[:] = mounts
