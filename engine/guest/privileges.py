"""Drops privileges: most of init's, and all of the command's."""

import os
import struct
from contextlib import suppress

from . import syscalls

PR_SET_DUMPABLE = 4
_PR_SET_KEEPCAPS = 8
_PR_CAPBSET_DROP = 24
_PR_SET_NO_NEW_PRIVS = 38
_CAP_SYS_PTRACE = 1 << 19
_CAPABILITY_HEADER = struct.pack("Ii", 0x20080522, 0)

_YAMA, _YAMA_NEEDS_CAPABILITY = "/proc/sys/kernel/yama/ptrace_scope", 2

_LANDLOCK_REFER = 1 << 13
_LANDLOCK_RESOLVE_UNIX = 1 << 16
_LANDLOCK_PATH_BENEATH = 1


def become(uid: int, gid: int, groups: list[int]) -> None:
    """Switches to the user, keeping only the right to look into the command's processes."""
    with suppress(OSError):  # Raised past the last capability, or with none to drop.
        for capability in range(64):
            syscalls.call("prctl", _PR_CAPBSET_DROP, capability)
    if groups or (uid, gid) != (os.getuid(), os.getgid()):
        syscalls.call("prctl", _PR_SET_KEEPCAPS, 1)
        os.setgroups(groups)
        os.setgid(gid)
        os.setuid(uid)
    keep_only(_CAP_SYS_PTRACE)
    syscalls.call("prctl", _PR_SET_NO_NEW_PRIVS, 1)
    # The command shares init's user, and must not trace it or take its descriptors.
    syscalls.call("prctl", PR_SET_DUMPABLE, 0)


def become_dumpable() -> None:
    """Lets init look into this process, and so every other process of the sandbox too."""
    syscalls.call("prctl", PR_SET_DUMPABLE, 1)


def keep_only(wanted: int) -> None:
    held = syscalls.buffer(bytes(24))
    syscalls.call("capget", syscalls.buffer(_CAPABILITY_HEADER), held)
    kept = struct.unpack("6I", held.raw)[1] & wanted
    syscalls.call("capset", _CAPABILITY_HEADER, struct.pack("6I", kept, kept, 0, 0, 0, 0))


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
