"""Runs a command under a seccomp filter that answers as Linux 5.15 would: `python THIS COMMAND`.

There is no Landlock, no pidfd of a thread, and a signal interrupts a call that init is serving.
Before the command, `--no-reports` takes the one seccomp listener that a process can have, as
WSL 2 does, and `--landlock` leaves Landlock as it is.
"""

import errno
import os
import sys

from crenel.engine.guest import seccomp, syscalls

OLD_KERNEL = [sys.executable, "-I", __file__]
PR_SET_NO_NEW_PRIVS = 38


def has_landlock_for_sockets():
    try:
        return syscalls.call("landlock_create_ruleset", 0, 0, 1) >= 9
    except OSError:
        return False


def unknown(call, flag):
    rejected = seccomp._when(24, flag, seccomp._fail(errno.EINVAL), seccomp._ANY_OF)
    return seccomp._on([syscalls.number(call)], rejected + seccomp._ALLOW)


def main(arguments):
    options = {arguments.pop(0) for _ in iter(lambda: arguments[0].startswith("--"), False)}
    program = unknown("pidfd_open", os.O_EXCL) + unknown("seccomp", seccomp._WAIT_KILLABLE_RECV)
    if "--landlock" not in options:
        absent = seccomp._fail(errno.ENOSYS)
        program += seccomp._on([syscalls.number("landlock_create_ruleset")], absent)
    syscalls.call("prctl", PR_SET_NO_NEW_PRIVS, 1)
    listener = seccomp._NEW_LISTENER if "--no-reports" in options else 0
    seccomp._install(program + seccomp._ALLOW, listener)
    sys.exit(os.spawnv(os.P_WAIT, arguments[0], arguments))


if __name__ == "__main__":
    main(sys.argv[1:])
