"""An SSH server on loopback."""

import os
import shutil
import subprocess

import pytest

from support.backends import missing, need
from support.origins import RawOrigin

SSHD = shutil.which("sshd", path="/usr/sbin:/usr/bin")


@pytest.fixture
def ssh_server(tmp_path, workspace):
    """A real sshd for each connection, which accepts the key in the workspace."""
    need("ssh", "ssh-keygen", "git")
    if not SSHD:
        missing("sshd")
    for key in (tmp_path / "host-key", workspace / "key"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
    options = [f"HostKey={tmp_path}/host-key", f"AuthorizedKeysFile={workspace}/key.pub"]
    options += ["StrictModes=no", "UsePAM=no"]
    command = [SSHD, "-i", "-e", "-f", os.devnull, *(f"-o{option}" for option in options)]
    with RawOrigin(lambda peer: subprocess.run(command, stdin=peer, stdout=peer)) as server:
        yield server
