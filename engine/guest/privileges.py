"""Drops privileges: most of init's, and all of the command's."""

import os
import struct
from collections.abc import Generator
from contextlib import contextmanager, suppress

from . import syscalls

PR_SET_DUMPABLE = 4
_PR_SET_KEEPCAPS = 8
_PR_CAPBSET_DROP = 24
_PR_SET_NO_NEW_PRIVS = 38
_PR_CAP_AMBIENT, _AMBIENT_RAISE = 47, 2
_CAP_SYS_PTRACE = 1 << 19
_CHOWN, _DAC_OVERRIDE, _FOWNER, KILL = 1 << 0, 1 << 1, 1 << 3, 1 << 5
_SETGID, _SETUID, _SETPCAP, _NET_BIND_SERVICE = 1 << 6, 1 << 7, 1 << 8, 1 << 10
_NET_ADMIN = 1 << 12
# What an image's root has: enough to prepare its files, become another user, drop its capabilities
# and signal its workers. The last one gives nothing, but a program that has it as a file capability
# cannot be started without it.
SERVICE = _CHOWN | _DAC_OVERRIDE | _FOWNER | KILL | _SETGID | _SETUID | _SETPCAP | _NET_BIND_SERVICE
_CAPABILITY_HEADER = struct.pack("Ii", 0x20080522, 0)

_YAMA, _YAMA_NEEDS_CAPABILITY = "/proc/sys/kernel/yama/ptrace_scope", 2

_LANDLOCK_REFER = 1 << 13
_LANDLOCK_RESOLVE_UNIX = 1 << 16
_LANDLOCK_PATH_BENEATH = 1


def become(uid: int, gid: int, groups: list[int], for_root: int = 0) -> None:
    """Switches to the user, keeping only the right to look into the command's processes.

    Where init has the right to bind any port, it keeps that too, to do so for the command.
    If that user is root, it also keeps the capabilities `for_root`, to pass on to the command.
    """
    with suppress(OSError):  # Raised past the last capability, or with none to drop.
        for capability in range(64):
            if not for_root & 1 << capability:
                syscalls.call("prctl", _PR_CAPBSET_DROP, capability)
    if groups or (uid, gid) != (os.getuid(), os.getgid()):
        syscalls.call("prctl", _PR_SET_KEEPCAPS, 1)
        os.setgroups(groups)
        os.setgid(gid)
        os.setuid(uid)
    keep_only(_CAP_SYS_PTRACE | _NET_BIND_SERVICE | (0 if uid else for_root))
    syscalls.call("prctl", _PR_SET_NO_NEW_PRIVS, 1)
    # The command shares init's user, and must not trace it or take its descriptors.
    syscalls.call("prctl", PR_SET_DUMPABLE, 0)


def keep_across_exec() -> None:
    """Lets the next program have what init needs of a new user namespace's capabilities."""
    kept = _NET_ADMIN | _NET_BIND_SERVICE | _SETPCAP | _CAP_SYS_PTRACE
    syscalls.call("capset", _CAPABILITY_HEADER, struct.pack("6I", kept, kept, kept, 0, 0, 0))
    for capability in range(kept.bit_length()):
        if kept & 1 << capability:
            syscalls.call("prctl", _PR_CAP_AMBIENT, _AMBIENT_RAISE, capability)
    # Root would get back all that it has dropped.
    syscalls.call("prctl", _PR_SET_NO_NEW_PRIVS, 1)


def can_bind_any_port() -> bool:
    return bool(_permitted() & _NET_BIND_SERVICE)


def become_dumpable() -> None:
    """Lets init look into this process, and so every other process of the sandbox too."""
    syscalls.call("prctl", PR_SET_DUMPABLE, 1)


def keep_only(wanted: int) -> None:
    kept = _permitted() & wanted
    syscalls.call("capset", _CAPABILITY_HEADER, struct.pack("6I", kept, kept, 0, 0, 0, 0))


def _permitted() -> int:
    held = syscalls.buffer(bytes(24))
    syscalls.call("capget", syscalls.buffer(_CAPABILITY_HEADER), held)
    return struct.unpack("6I", held.raw)[1]


@contextmanager
def acting_for(thread: int) -> Generator[None]:
    """Takes on a thread's user and groups for a block, in a sandbox that has more than one user.

    So init does nothing as root for a process that is not, and a server sees its real client. It
    makes the calls itself, since the C library would make them in the relay's thread too.
    """
    if not _permitted() & _SETUID:
        yield
        return
    with open(f"/proc/{thread}/status", "rb") as file:
        status = file.read()
    users, groups, others = (
        [*map(int, status.partition(key)[2].partition(b"\n")[0].split())]
        for key in (b"\nUid:", b"\nGid:", b"\nGroups:")
    )
    own_group, own_others = os.getegid(), os.getgroups()
    try:
        _set_groups(groups[1], others)
        syscalls.call("setresuid", -1, users[1], -1)
        yield
    finally:
        syscalls.call("setresuid", -1, 0, -1)
        _set_groups(own_group, own_others)
        syscalls.call("prctl", PR_SET_DUMPABLE, 0)  # A change of user resets it.


def _set_groups(group: int, others: list[int]) -> None:
    syscalls.call("setgroups", len(others), struct.pack(f"{len(others)}I", *others))
    syscalls.call("setresgid", -1, group, -1)


def can_reach_every_process() -> bool:
    """Returns whether CAP_SYS_PTRACE has its effect, in a child of init that has dropped nothing.

    Holding it proves nothing: Ubuntu's AppArmor profile denies it to whatever bwrap starts. So this
    tries it out on init, which is not dumpable.
    """
    try:
        _take_stdin(os.getppid())
    except OSError:
        return False
    return True


def check_that_init_can_serve(reaches_all: bool) -> None:
    """Raises OSError where init could not take the command's sockets, and so connect none."""
    _take_stdin(os.getpid())
    with suppress(FileNotFoundError), open(_YAMA, "rb") as setting:
        if not reaches_all and int(setting.read()) >= _YAMA_NEEDS_CAPABILITY:
            raise PermissionError


def _take_stdin(pid: int) -> None:
    os.close(syscalls.take_descriptor(syscalls.call("pidfd_open", pid), 0))


def refuse_outside_sockets() -> bool:
    """Has Landlock keep the command from the host's Unix sockets. False before its ABI 9.

    It covers what init cannot: datagrams, and set-ups in which no call is reported.
    """
    try:
        handled = struct.pack("Q", _LANDLOCK_RESOLVE_UNIX | _LANDLOCK_REFER)
        ruleset = syscalls.call("landlock_create_ruleset", handled, len(handled))
    except OSError:
        return False
    # Every ruleset forbids moving files between folders, unless a rule allows it.
    everywhere = struct.pack("=Qi", _LANDLOCK_REFER, os.open("/", os.O_PATH))
    syscalls.call("landlock_add_rule", ruleset, _LANDLOCK_PATH_BENEATH, everywhere)
    syscalls.call("landlock_restrict_self", ruleset)
    return True
