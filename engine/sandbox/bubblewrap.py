"""Runs a sandbox with bubblewrap: no daemon, no image, and the host's own tools, read-only."""

import fcntl
import os
import re
import socket
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from ..config.settings import BackendName, SandboxSettings
from ..guest import network
from ..guest.channel import MessageChannel
from ..model.mount import Mount
from ..model.trusted_exec import TrustedExecutables, writable_folders
from ..util.errors import CrenelError
from . import host_tools
from .backend import BackendUnavailable, Handshake

_NS_GET_USERNS = 0xB701

_ISOLATION = (
    "--unshare-user --unshare-pid --unshare-net --unshare-ipc --unshare-uts --unshare-cgroup-try "
    "--as-pid-1 --die-with-parent --new-session --hostname crenel --chdir / "
    "--cap-drop ALL --cap-add CAP_SYS_PTRACE --cap-add CAP_SETPCAP "
    "--proc /proc --dev /dev --tmpfs /tmp --dir /var/tmp --dir /run"
)

# Another back end would not do better with such a mount.
_BAD_TARGET = re.compile(r"Can't (?:create|mkdir|mount on) ")

_NAMESPACE_FIX = """\
It needs unprivileged user namespaces. To allow them:
  on Ubuntu 24.04 and later, give bwrap an AppArmor profile with `userns,` (see docs/sandbox.md)
  elsewhere, `sudo sysctl user.max_user_namespaces=10000 kernel.unprivileged_userns_clone=1`"""


class Bubblewrap:
    name: BackendName = "bubblewrap"
    image: str | None = None
    image_id: str | None = None
    default_command: Sequence[str] = ()
    relayed = False

    def __init__(self, settings: SandboxSettings) -> None:
        trusted = TrustedExecutables(writable_folders(settings.project, settings.mounts))
        program = trusted.find("bwrap")
        if not program:
            raise BackendUnavailable(
                "bubblewrap is not installed. Install the package `bubblewrap`"
            )
        self._program = program
        self.environment: Mapping[str, str] = host_tools.environment()
        self.mounts: Sequence[Mount] = host_tools.mounts(settings.project.workspace, trusted)
        self._process: subprocess.Popen[bytes] | None = None

    def start(self, init: list[str], mounts: list[Mount], live: Path) -> None:
        command = [str(self._program), *_ISOLATION.split()]
        for link in host_tools.links():
            command += ["--symlink", os.readlink(link), str(link)]
        for mount in mounts:
            flag = "--ro-bind" if mount.read_only else "--bind"
            command += [flag, str(mount.source), str(mount.target)]
        ours, theirs = socket.socketpair()
        self._channel = MessageChannel(ours)
        with theirs:
            self._process = subprocess.Popen(
                [*command, "--", *init, str(theirs.fileno())],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                cwd="/",
                env={},
                start_new_session=True,
            )

    def connect(self) -> Handshake:
        assert self._process
        try:
            (namespace,) = self._channel.receive()["fds"]
        except EOFError:
            complaint = self._process.communicate()[1].decode(errors="replace").strip()
            if _BAD_TARGET.search(complaint):
                raise CrenelError(
                    f"a mount has no place in the sandbox ({complaint}). Within a read-only "
                    "folder, its target must exist. Choose another target, or a narrower mount"
                ) from None
            forbidden = any(word in complaint for word in ("namespace", "uid map", "loopback"))
            fix = f"\n{_NAMESPACE_FIX}" if forbidden else ""
            raise BackendUnavailable(f"bubblewrap does not start: {complaint}{fix}") from None
        resolver, listener = _open_network(namespace)
        return self._channel, socket.socket(fileno=resolver), socket.socket(fileno=listener)

    def remove(self) -> None:
        if self._process:
            self._process.kill()
            self._process.wait()


def _open_network(namespace: int) -> list[int]:
    """Has a child enter the sandbox's network, with the full rights of the user who owns it."""
    ours, theirs = socket.socketpair()
    if not (child := os.fork()):
        try:
            os.setns(fcntl.ioctl(namespace, _NS_GET_USERNS), os.CLONE_NEWUSER)
            os.setns(namespace, os.CLONE_NEWNET)
            Path("/proc/sys/net/ipv4/ip_unprivileged_port_start").write_text("0")
            MessageChannel(theirs).send("sockets", network.open_sockets())
        except OSError as error:
            MessageChannel(theirs).send("failed", error=str(error))
        finally:
            os._exit(0)
    os.close(namespace)
    theirs.close()
    with ours:
        report = MessageChannel(ours).receive()
    os.waitpid(child, 0)
    if report["kind"] == "failed":
        raise BackendUnavailable(f"cannot set up bubblewrap's network: {report['error']}")
    return report["fds"]
