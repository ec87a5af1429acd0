"""Starts bubblewrap, and sets up its network, its /sys and the mounts in its home."""

import fcntl
import os
import re
import socket
import subprocess
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from ....config.settings import SandboxSettings
from ....guest import network
from ....guest.channel import Failed, MessageChannel
from ....guest.protocol import InitReady
from ....model import guest_paths
from ....model.mount import Mount
from ....process import spawn
from ....process.spawn import expect
from ....util import paths
from ....util.errors import CrenelError
from ...home import SandboxHome
from ...transport import InitConnection
from ...zone_layout import host_name
from ..base import Backend, BackendUnavailable
from . import host_tools, packaged_settings, sysfs, system_layout
from .home_mounts import STAGED, STAGING, HomeMounts

if TYPE_CHECKING:
    from .cgroup import SandboxCgroup

_NS_GET_USERNS = 0xB701

_ISOLATION = (
    "--unshare-user --unshare-pid --unshare-net --unshare-ipc --unshare-uts --unshare-cgroup-try "
    "--as-pid-1 --die-with-parent --new-session --chdir / "
    "--cap-drop ALL --cap-add CAP_SYS_PTRACE --cap-add CAP_SETPCAP "
    "--proc /proc --dev /dev --dir /run --dir /sys"
)

# Another back end would not do better with such a mount.
_BAD_TARGET = re.compile(r"Can't (?:create|mkdir|mount on) ")

_HOME_CHANGED = "cannot mount within the sandbox's home, which another run may be changing"

_NAMESPACE_FIX = """\
It needs unprivileged user namespaces. To allow them:
  on Ubuntu 24.04, load Ubuntu's AppArmor profile for bwrap:
    sudo apt install apparmor-profiles
    sudo cp /usr/share/apparmor/extra-profiles/bwrap-userns-restrict /etc/apparmor.d/
    sudo apparmor_parser -r /etc/apparmor.d/bwrap-userns-restrict
  elsewhere, `sudo sysctl user.max_user_namespaces=10000 kernel.unprivileged_userns_clone=1`"""


class Bubblewrap(Backend):
    _process: subprocess.Popen[bytes] | None = None
    _in_home: HomeMounts | None = None
    _cgroup: "SandboxCgroup | None" = None

    def prepare(self) -> None:
        program = self._trusted.find("bwrap")
        if not program:
            raise BackendUnavailable(
                "bubblewrap is not installed. Install the package `bubblewrap`"
            )
        self._program = program
        tools = host_tools.HostTools(self._settings, self._trusted)
        self.environment = tools.environment | system_layout.environment()
        self.mounts, self.files = [*tools.mounts, *system_layout.mounts()], tools.files

    def start(self, init: list[str], mounts: list[Mount], live: Path, home: SandboxHome) -> None:
        self.root = system_layout.new_root(live)
        command = [str(self._program), "--bind", str(self.root), "/", *_ISOLATION.split()]
        command += ["--hostname", host_name(self._settings)]
        command += ["--ro-bind", str(packaged_settings.folder()), str(packaged_settings.INSIDE)]
        if self._settings.limits:
            from .cgroup import SandboxCgroup

            self._cgroup = SandboxCgroup(self._settings, self._run_id, live)
            self._cgroup.create(self._trusted)
            # As mount points, the folders above the cgroup cannot be moved aside for false ones.
            command += ["--tmpfs", "/sys", "--tmpfs", "/sys/fs"]
        command += system_layout.options(mounts, live)
        for link in host_tools.links():
            command += ["--symlink", os.readlink(link), str(link)]
        if home.path == guest_paths.HOME:
            self._link_in_home(home)
        else:
            mounts = [mount for mount in mounts if mount.target != guest_paths.HOME]
            self._in_home = HomeMounts(mounts, [*filter(host_tools.is_added_to, self.mounts)])
            home.reserve(self._in_home.places())
            command += ["--bind", str(home.folder), str(home.path), "--tmpfs", str(STAGING)]
            command += ["--symlink", str(home.path), str(guest_paths.HOME)]
        for mount in mounts:
            flag = "--ro-bind" if mount.read_only else "--bind"
            if mount.source == Path(os.devnull):  # The one device that may be mounted.
                flag = "--dev-bind"
            target = self._in_home.staged(mount.target) if self._in_home else mount.target
            command += [flag, str(mount.source), str(target)]
        command += self._cgroup.options() if self._cgroup else []
        ours, theirs = socket.socketpair()
        self._channel = MessageChannel(ours)
        with theirs:
            self._process = self._spawn([*command, "--", *init], theirs.fileno())
        rules = (rule for rule in self._settings.policy.fs_exec if rule.subject == "fs")
        places = [*(mount.target for mount in mounts), *(rule.base for rule in rules if rule.base)]
        packaged_settings.link(self.root / "etc", places)

    def _spawn(self, command: list[str], channel: int) -> subprocess.Popen[bytes]:
        def popen(*steps: Callable[[], None]) -> subprocess.Popen[bytes]:
            steps = (self._cgroup.join, *steps) if self._cgroup else steps
            return subprocess.Popen(
                [*command, str(channel)],
                pass_fds=[channel],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                cwd="/",
                env={},
                start_new_session=True,
                preexec_fn=(lambda: [step() for step in steps]) if steps else None,
            )

        if self.overlay:
            from .overlay_mount import OverlayRefused, start_within

            try:
                return start_within(self.overlay, popen)
            except OverlayRefused as refusal:
                self.overlay.refused(str(refusal))
        try:
            return popen()
        except subprocess.SubprocessError:
            assert self._cgroup
            raise self._cgroup.refusal("the kernel lets no process into the new cgroup") from None

    def connect(self) -> InitConnection:
        assert self._process
        try:
            namespaces = expect(self._channel, InitReady, "").fds
        except CrenelError:
            complaint = self._process.communicate()[1].decode(errors="replace").strip()
            complaint = STAGED.sub("", complaint)
            if _BAD_TARGET.search(complaint):
                raise CrenelError(
                    f"a mount has no place in the sandbox ({complaint}). Within a read-only "
                    "folder, its target must exist. Choose another target, or a narrower mount"
                ) from None
            forbidden = any(word in complaint for word in ("namespace", "uid map", "loopback"))
            fix = f"\n{_NAMESPACE_FIX}" if forbidden else ""
            raise BackendUnavailable(f"bubblewrap does not start: {complaint}{fix}") from None
        sockets = _set_up(namespaces, self._in_home, self._settings)
        return InitConnection.passed(self._channel, sockets)

    def remove(self) -> None:
        if self._process:
            self._process.kill()
            self._process.wait()
        if self._cgroup:
            with suppress(CrenelError):  # A process that the kernel cannot end fails no run.
                self._cgroup.remove()

    @staticmethod
    def remove_orphans(run_id: str) -> None:
        from .cgroup import remove_listed

        for live in (paths.live_dir(run_id), *paths.zones_dir(run_id).glob("*")):
            remove_listed(live)


def _set_up(
    namespaces: list[int], in_home: HomeMounts | None, settings: SandboxSettings
) -> list[int]:
    """Has a child enter the sandbox, with the full rights of the user who owns it.

    Returns the sockets that it opened in the sandbox's network.
    """
    work = partial(_in_namespaces, namespaces, in_home, settings)
    child, channel = spawn.with_channel(spawn.fork, work, *namespaces)
    for namespace in namespaces:
        os.close(namespace)
    try:
        with channel.socket:
            return expect(channel, InitReady, "its process died").fds
    except CrenelError as error:
        if str(error).startswith(_HOME_CHANGED):
            raise
        raise BackendUnavailable(f"cannot set up bubblewrap's network: {error}") from None
    finally:
        os.waitpid(child, 0)


def _in_namespaces(
    namespaces: list[int],
    in_home: HomeMounts | None,
    settings: SandboxSettings,
    parent: MessageChannel,
) -> None:
    net, mounts = namespaces
    failure = "{}"
    try:
        os.setns(fcntl.ioctl(net, _NS_GET_USERNS), os.CLONE_NEWUSER)
        os.setns(net, os.CLONE_NEWNET)
        Path("/proc/sys/net/ipv4/ping_group_range").write_text(f"{os.getgid()} {os.getgid()}")
        Path("/proc/sys/net/ipv4/ip_unprivileged_port_start").write_text("0")
        sockets = network.open_sockets()
        if sysfs.is_wanted(settings) and (mount := sysfs.create()) is not None:
            sysfs.attach(mount, mounts, keep_cgroup=bool(settings.limits))
        failure = _HOME_CHANGED + " ({}). Try again, or use --fresh-home"
        if in_home:
            in_home.attach(mounts)
        parent.send(InitReady(fds=sockets))
    except OSError as error:
        parent.send(Failed(error=failure.format(error)))


BACKEND = Bubblewrap
