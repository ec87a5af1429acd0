"""Starts bubblewrap, and opens the sockets in its network."""

import fcntl
import os
import re
import socket
import subprocess
from functools import partial
from pathlib import Path

from ....guest import network
from ....guest.channel import Failed, MessageChannel
from ....guest.protocol import InitReady
from ....model.mount import Mount
from ....process import spawn
from ....process.spawn import expect
from ....util import paths
from ....util.errors import CrenelError
from ...transport import InitConnection
from ..base import Backend, BackendUnavailable
from . import host_tools

_NS_GET_USERNS = 0xB701

_ISOLATION = (
    "--unshare-user --unshare-pid --unshare-net --unshare-ipc --unshare-uts --unshare-cgroup-try "
    "--as-pid-1 --die-with-parent --new-session --hostname crenel --chdir / "
    "--cap-drop ALL --cap-add CAP_SYS_PTRACE --cap-add CAP_SETPCAP "
    "--proc /proc --dev /dev --dir /run"
)
# These are on disk. On a tmpfs, nothing would keep them from filling the host's memory.
_TEMPORARY = ("/tmp", "/var/tmp")

# Another back end would not do better with such a mount.
_BAD_TARGET = re.compile(r"Can't (?:create|mkdir|mount on) ")

_NAMESPACE_FIX = """\
It needs unprivileged user namespaces. To allow them:
  on Ubuntu 24.04 and later, give bwrap an AppArmor profile with `userns,` (see docs/sandbox.md)
  elsewhere, `sudo sysctl user.max_user_namespaces=10000 kernel.unprivileged_userns_clone=1`"""


class Bubblewrap(Backend):
    _process: subprocess.Popen[bytes] | None = None

    def prepare(self) -> None:
        program = self._trusted.find("bwrap")
        if not program:
            raise BackendUnavailable(
                "bubblewrap is not installed. Install the package `bubblewrap`"
            )
        self._program = program
        self.environment = host_tools.environment()
        self.mounts = host_tools.mounts(self._settings.project.workspace, self._trusted)

    def start(self, init: list[str], mounts: list[Mount], live: Path) -> None:
        command = [str(self._program), *_ISOLATION.split()]
        for place in _TEMPORARY:
            folder = paths.make_private(live / "temporary") / place.replace("/", "-")
            folder.mkdir(exist_ok=True)
            folder.chmod(0o1777)
            command += ["--bind", str(folder), place]
        for link in host_tools.links():
            command += ["--symlink", os.readlink(link), str(link)]
        for mount in mounts:
            flag = "--ro-bind" if mount.read_only else "--bind"
            if mount.source == Path(os.devnull):  # The one device that may be mounted.
                flag = "--dev-bind"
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

    def connect(self) -> InitConnection:
        assert self._process
        try:
            (namespace,) = expect(self._channel, InitReady, "").fds
        except CrenelError:
            complaint = self._process.communicate()[1].decode(errors="replace").strip()
            if _BAD_TARGET.search(complaint):
                raise CrenelError(
                    f"a mount has no place in the sandbox ({complaint}). Within a read-only "
                    "folder, its target must exist. Choose another target, or a narrower mount"
                ) from None
            forbidden = any(word in complaint for word in ("namespace", "uid map", "loopback"))
            fix = f"\n{_NAMESPACE_FIX}" if forbidden else ""
            raise BackendUnavailable(f"bubblewrap does not start: {complaint}{fix}") from None
        return InitConnection.passed(self._channel, _open_network(namespace))

    def remove(self) -> None:
        if self._process:
            self._process.kill()
            self._process.wait()


def _open_network(namespace: int) -> list[int]:
    """Has a child enter the sandbox's network, with the full rights of the user who owns it."""
    child, channel = spawn.with_channel(spawn.fork, partial(_in_network, namespace), namespace)
    os.close(namespace)
    try:
        with channel.socket:
            return expect(channel, InitReady, "its process died").fds
    except CrenelError as error:
        raise BackendUnavailable(f"cannot set up bubblewrap's network: {error}") from None
    finally:
        os.waitpid(child, 0)


def _in_network(namespace: int, parent: MessageChannel) -> None:
    try:
        os.setns(fcntl.ioctl(namespace, _NS_GET_USERNS), os.CLONE_NEWUSER)
        os.setns(namespace, os.CLONE_NEWNET)
        Path("/proc/sys/net/ipv4/ping_group_range").write_text(f"{os.getgid()} {os.getgid()}")
        Path("/proc/sys/net/ipv4/ip_unprivileged_port_start").write_text("0")
        parent.send(InitReady(fds=network.open_sockets()))
    except OSError as error:
        parent.send(Failed(error=str(error)))


BACKEND = Bubblewrap
