"""Starts the command, confined, on pipes or a terminal of its own."""

import errno
import os
import signal
import socket
import sys
from contextlib import suppress

from . import file_handler, id_handler, privileges, probes, seccomp
from .channel import Failed, Handover, Message, MessageChannel
from .image_user import ImageUser, give_volumes
from .job import Streams, close_descriptors
from .protocol import LaunchCommand, Tracing

NOT_FOUND, NOT_EXECUTABLE, CRENEL_FAILED = 127, 126, 125


class Confined(Handover):
    """Brings the seccomp listener for the command's calls, if the kernel can report them."""

    landlocked: bool


class Release(Message):
    """Lets the confined process run the program."""


def take_user(launch: LaunchCommand) -> None:
    """Makes init the command's user: the host's, or the image's."""
    if launch.image_user is None:
        uid, gid = probes.user(launch.users_file, launch.uid, launch.gid)
        give_volumes(launch.volumes, uid, gid)
        privileges.become(uid, gid, launch.groups if probes.has_hosts_groups() else [])
        return
    user = ImageUser(launch.image_user)
    launch.env.setdefault("HOME", user.home)
    # Root could put other files at the paths of init's modules, so none is ever loaded again. The
    # search of PATH loads one at its first use.
    os.get_exec_path()
    sys.meta_path.clear()
    with suppress(OSError):  # As an engine does. Here no folder of the host is writable.
        os.makedirs(launch.cwd, exist_ok=True)
    groups = user.groups if probes.can_set_groups() else []
    privileges.become(user.uid, user.gid, groups, privileges.SERVICE)


def fork_command(launch: LaunchCommand, streams: Streams) -> tuple[int, Confined, MessageChannel]:
    """Returns the confined process's id, its report, and the channel that takes its `Release`."""
    ours, theirs = map(MessageChannel, socket.socketpair())
    if not (pid := os.fork()):
        try:
            os._exit(_run(launch, streams, theirs))
        except BaseException as error:
            theirs.send(Failed(error=str(error)))
        finally:
            os._exit(CRENEL_FAILED)
    for fd in {*streams.theirs.values(), theirs.socket.detach()}:
        os.close(fd)
    if isinstance(report := ours.receive(), Failed):
        raise OSError(report.error)
    assert isinstance(report, Confined)
    return pid, report, ours


def _run(launch: LaunchCommand, streams: Streams, init: MessageChannel) -> int:
    streams.adopt()
    for number in set(signal.Signals) - {signal.SIGKILL, signal.SIGSTOP}:
        signal.signal(number, signal.SIG_DFL)
    os.umask(launch.umask)
    _enter(launch.cwd)
    reaches_all = privileges.can_reach_every_process()
    privileges.keep_only(0 if launch.image_user is None else privileges.SERVICE)
    landlocked = privileges.refuse_outside_sockets()
    seccomp.confine()
    if not (calls := _observe(launch.tracing, landlocked, reaches_all)) and not landlocked:
        seccomp.close_unix_sockets()
    if calls and not reaches_all:
        seccomp.keep_dumpable()
    init.hand_over(Confined(fds=calls, landlocked=landlocked))
    init.receive()
    # In this order, or a process that is in the sandbox already could take this one over before it
    # is confined, or take a descriptor of its parent's.
    close_descriptors(kept=range(3))
    privileges.become_dumpable()
    if launch.memory_limited:
        probes.die_before_init()
    while not launch.argv:
        signal.pause()
    return _execute(launch.argv, launch.env if calls else launch.env | launch.proxy_env)


def _enter(folder: str) -> None:
    try:
        os.chdir(folder)
    except OSError as error:
        raise OSError(f"cannot work in {folder}: {error.strerror}") from None


def reporting_filter(tracing: Tracing, landlocked: bool) -> seccomp.Program:
    about_files = file_handler.CALLS if tracing.file_calls else ()
    reads, ids = bool(tracing.denied_paths), id_handler.own_ids()
    return seccomp.reporting(about_files, reads=reads, datagrams=landlocked, ids=ids)


def _observe(tracing: Tracing, landlocked: bool, reaches_all: bool) -> list[int]:
    with suppress(OSError):
        privileges.check_that_init_can_serve(reaches_all)
        return [seccomp.observe(reporting_filter(tracing, landlocked))]
    return []


def _execute(argv: list[str], env: dict[str, str]) -> int:
    if not argv[0]:
        return _fail("", "the command's name is empty", NOT_FOUND)
    try:
        os.execvpe(argv[0], argv, env)
    except OSError as error:
        if error.errno == errno.ENOEXEC:  # A shell tells a script with no `#!` from a binary.
            with suppress(OSError):
                os.execve("/bin/sh", ["sh", "-c", 'exec "$0" "$@"', *argv], env)
        if error.errno in (errno.ENOENT, errno.ENOTDIR):
            return _fail(argv[0], _what_is_missing(argv[0], env), NOT_FOUND)
        return _fail(argv[0], error.strerror, NOT_EXECUTABLE)


def _what_is_missing(name: str, env: dict[str, str]) -> str:
    folders = [""] if "/" in name else os.get_exec_path(env)
    if any(os.path.isfile(os.path.join(folder, name)) for folder in folders):
        return "its interpreter is not in the sandbox. Check its `#!` line, and its line endings"
    return "command not found in the sandbox"


def _fail(name: str, reason: str | None, code: int) -> int:
    os.write(2, f"crenel: {name!r}: {reason}\n".encode())
    return code
