"""SSH servers on loopback, and a user with an ssh-agent."""

import os
import pwd
import shutil
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest

from support.backends import missing, need
from support.origins import RawOrigin

SSHD = shutil.which("sshd", path="/usr/sbin:/usr/bin")


USER = pwd.getpwuid(os.getuid()).pw_name


def make_key(file, kind="ed25519"):
    """Makes a key pair, and returns the public key as `TYPE BASE64`."""
    need("ssh", "ssh-keygen", "git")
    size = ["-b", "1024"] if kind == "rsa" else []
    subprocess.run(["ssh-keygen", "-q", "-t", kind, *size, "-N", "", "-f", file], check=True)
    return " ".join(Path(f"{file}.pub").read_text().split()[:2])


def sshd(host_key, authorized, *more):
    """Returns a server that starts a real sshd for each connection."""
    if not SSHD:
        missing("sshd")
    options = [f"HostKey={host_key}", f"AuthorizedKeysFile={authorized}"]
    options += ["StrictModes=no", "UsePAM=no", *more]
    command = [SSHD, "-i", "-e", "-f", os.devnull, *(f"-o{option}" for option in options)]
    return RawOrigin(lambda peer: subprocess.run(command, stdin=peer, stdout=peer))


@pytest.fixture
def ssh_server(tmp_path, workspace):
    """A real sshd, which accepts the key in the workspace."""
    for key in (tmp_path / "host-key", workspace / "key"):
        make_key(key)
    with sshd(tmp_path / "host-key", workspace / "key.pub") as server:
        yield server


class SshUser:
    """Has a real ssh-agent with one key, an ssh configuration, and servers that take the key."""

    def __init__(self, folder, crenel, stack):
        self.folder, self._crenel, self._stack = folder, crenel, stack
        self.config, self.known_hosts = folder / "config", folder / "known_hosts"
        self.config.write_text(
            f"UserKnownHostsFile {self.known_hosts}\nGlobalKnownHostsFile {os.devnull}\n"
        )
        self.known_hosts.touch()
        # ssh finds its configuration by the password file, and not by $HOME.
        (wrapper := folder / "ssh").write_text(
            f'#!/bin/sh\nexec {shutil.which("ssh")} -F {self.config} "$@"\n'
        )
        wrapper.chmod(0o755)
        self.key = self.add_key("id")

    def add_key(self, name, *options):
        key = make_key(self.folder / name)
        self.ssh_add(*options, self.folder / name)
        return key

    def ssh_add(self, *arguments):
        return subprocess.check_output(["ssh-add", "-q", *arguments], text=True)

    def server(self, name, kind="ed25519", *options, accepts="id"):
        """Starts a server that known_hosts lists. Its `flags` give a sandbox its address."""
        key = make_key(self.folder / name, kind)
        server = sshd(self.folder / name, self.folder / f"{accepts}.pub", *options)
        server.destination, server.key = f"{name}:{server.port}", key
        server.flags = [f"--add-host={name}:127.0.0.1"]
        server.ssh = f"ssh -n -o BatchMode=yes -p {server.port} {name}"
        self.append(self.known_hosts, f"[{name}]:{server.port} {key}")
        return self._stack.enter_context(server)

    def append(self, file, text):
        file.write_text(f"{file.read_text()}{text}\n")

    def grant(self, *arguments):
        env = {**os.environ, "PATH": f"{self.folder}:{os.environ['PATH']}"}
        return self._crenel("grant", "ssh", *arguments, env=env)


@pytest.fixture
def ssh_user(tmp_path, crenel, monkeypatch):
    need("ssh-agent", "ssh-add")
    (folder := tmp_path / "dot-ssh").mkdir()
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(folder / "gitconfig"))
    with ExitStack() as stack:
        # A socket's path must be short.
        socket = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/tmp")), "agent")
        command = ["ssh-agent", "-D", "-a", socket]
        agent = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE))
        stack.callback(agent.kill)
        assert agent.stdout.readline()  # It listens by now.
        monkeypatch.setenv("SSH_AUTH_SOCK", str(socket))
        user = SshUser(folder, crenel, stack)
        user.agent = agent
        yield user
