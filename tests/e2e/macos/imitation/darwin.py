"""Makes a Python process on Linux see what it would on macOS, as far as Linux can show.

This is an imitation. The kernel, the file system and every compiled library are still Linux's,
and inotify stands in for FSEvents under watchfiles. What would crash a process or lose data on a
Mac is written to the file `FAULTS`, so that it fails a test even where errors are swallowed.
"""

import enum
import errno
import fcntl
import importlib
import json
import os
import re
import resource
import signal
import sys
import sysconfig
import traceback
import types
from pathlib import Path

FAULTS = Path(sys.prefix, "faults")
UNAME = os.uname_result(("Darwin", "mac", "24.6.0", "Darwin Kernel Version 24.6.0", "arm64"))
INFINITY, OPEN_MAX, USUAL_LIMIT = 2**63 - 1, 10240, 256
F_FULLFSYNC, F_GETPATH = 51, 50

_ABSENT = re.compile(r"/(proc|sys|dev/shm)(/|$)|/dev/fd/\d+/")
_LINUX_SYMBOLS = re.compile(r"inotify|fanotify|prctl|epoll|renameat2|statx")
_forked = _resolved = False


def fault(text):
    with FAULTS.open("a") as file:
        file.write(f"{text}\n{''.join(traceback.format_stack(limit=12))}\n")


def install():
    sysconfig.get_config_vars()  # Their file is named after the platform.
    _hide_files()
    _limit_descriptors()
    _add_own_names()
    _remove_names()
    _start_programs()
    importlib.import_module("darwin_sockets").install()
    os.register_at_fork(after_in_child=_note_fork)
    importlib.import_module("ctypes.util")  # Debian's Python lacks the parts for macOS.
    # It would load Apple's frameworks. dnspython and genai-prices import it, and never use it here.
    sys.modules["truststore"] = types.ModuleType("truststore")
    os.uname = lambda: UNAME
    sys.platform = "darwin"
    sys.addaudithook(lambda event, arguments: (check := _CHECKS.get(event)) and check(*arguments))


def _remove_names():
    for module, names in json.loads(Path(sys.prefix, "absent.json").read_text()).items():
        found = vars(importlib.import_module(module))
        for name in names:
            found.pop(name, None)
        if "__all__" in found:
            found["__all__"] = [name for name in found["__all__"] if name in found]


def _add_own_names():
    """The two signals get Darwin's numbers, which Linux delivers like any other."""
    numbers = {each.name: each.value for each in signal.Signals if each.value not in (30, 31)}
    signal.Signals = enum.IntEnum("Signals", numbers | {"SIGUSR1": 30, "SIGUSR2": 31})
    vars(signal).update(signal.Signals.__members__)
    sockets = importlib.import_module("_socket")
    sockets.TCP_KEEPALIVE = sockets.TCP_KEEPIDLE
    os.O_EVTONLY, os.O_SYMLINK = os.O_RDONLY, os.O_PATH | os.O_NOFOLLOW
    os.process_cpu_count = os.cpu_count  # Linux's needs a call that is removed.
    fcntl.F_FULLFSYNC, fcntl.F_GETPATH, fcntl.fcntl = F_FULLFSYNC, F_GETPATH, _fcntl
    importlib.import_module("ctypes").CDLL.fclonefileat = staticmethod(_clone)
    sys.modules["_scproxy"] = proxies = types.ModuleType("_scproxy")
    proxies._get_proxies = lambda: _not_after_fork("_scproxy") or {}
    proxies._get_proxy_settings = lambda: _not_after_fork("_scproxy") or {"exclude_simple": False}


def _start_programs():
    """xcode-select names $DEVELOPER_DIR, as the real one does, or else a folder that exists."""
    import subprocess  # Not before the names are gone, since it picks a selector.

    fork_exec = subprocess._fork_exec
    subprocess._fork_exec = lambda *arguments: _about_to_fork() or fork_exec(*arguments)
    subprocess._HAVE_POSIX_SPAWN_CLOSEFROM = False
    run, answer = subprocess.run, ["/bin/echo", os.environ.get("DEVELOPER_DIR", "/usr")]
    subprocess.run = lambda command, **options: run(
        answer if command[0] == "/usr/bin/xcode-select" else command, **options
    )


def _fcntl(fd, command, argument=0, real=fcntl.fcntl, readlink=os.readlink):
    if command == F_FULLFSYNC:
        return os.fsync(fd)
    if command == F_GETPATH:
        return readlink(b"/proc/self/fd/%d" % fd).ljust(len(argument), b"\0")
    return real(fd, command, argument)


def _clone(source, folder, name, _flags):
    """Makes a real copy, where APFS would share the blocks."""
    flags, found = os.O_WRONLY | os.O_CREAT | os.O_EXCL, os.fstat(source)
    with open(os.open(name, flags, found.st_mode & 0o777, dir_fd=folder), "wb") as new:
        new.write(os.pread(source, found.st_size, 0))
    return 0


def _limit_descriptors():
    get, put, files = resource.getrlimit, resource.setrlimit, resource.RLIMIT_NOFILE
    hard = get(files)[1]

    def setrlimit(kind, limits):
        if kind == files and not 0 <= limits[0] <= OPEN_MAX:
            raise ValueError("current limit exceeds maximum limit")
        put(kind, (min(limits[0], hard), hard) if kind == files else limits)

    put(files, (USUAL_LIMIT, hard))
    resource.RLIM_INFINITY, resource.setrlimit = INFINITY, setrlimit
    resource.getrlimit = lambda kind: (get(kind)[0], INFINITY) if kind == files else get(kind)


def _hide_files():
    """These calls raise no audit event."""
    for name in ("stat", "lstat", "readlink"):
        real = getattr(os, name)

        def checked(path, *, real=real, **options):
            return _must_exist(path) or real(path, **options)

        setattr(os, name, checked)
        for listed in (os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks):
            if real in listed:
                listed.add(checked)


def _must_exist(path, *_):
    if isinstance(path, str | bytes | os.PathLike) and _ABSENT.match(os.fsdecode(path)):
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)


def _note_fork():
    global _forked
    _forked = True


def _resolve(*_):
    global _resolved
    _resolved = True
    _not_after_fork("getaddrinfo")


def _about_to_fork():
    if _resolved:
        fault("after a lookup, a child may crash in the fork handler of Network.framework")


def _not_after_fork(what):
    if _forked:
        fault(f"{what} may crash in a child that was forked and did not exec")


def _address(_, address):
    if isinstance(address, str | bytes):
        _must_exist(address)
        if len(os.fsencode(address)) >= 104:
            raise OSError("AF_UNIX path too long")


def _symbol(_, name):
    if _LINUX_SYMBOLS.match(str(name)):
        raise AttributeError(f"dlsym: {name}: symbol not found")


def _to_engine(_, data):
    """Colima shares the home folder alone. The tests add their own tools, for want of images."""
    if isinstance(data, bytes) and b'"HostConfig"' in data:
        tools = json.loads(Path(sys.prefix, "shared.json").read_text())
        for mount in json.loads(data)["HostConfig"].get("Mounts", ()):
            shared = map(Path(mount["Source"]).is_relative_to, (Path.home(), *tools))
            if mount["Type"] == "bind" and not any(shared):
                fault(f"the VM does not see {mount['Source']}")


_CHECKS = {
    **dict.fromkeys(("open", "os.listdir", "os.scandir", "os.chmod", "os.chdir"), _must_exist),
    **dict.fromkeys(("socket.bind", "socket.connect"), _address),
    "ctypes.dlsym": _symbol,
    "http.client.send": _to_engine,
    "import": lambda name, *_: name == "watchfiles" and _not_after_fork("FSEvents"),
    **dict.fromkeys(("socket.getaddrinfo", "socket.gethostbyname"), _resolve),
    "os.fork": _about_to_fork,
    "socket.gethostbyaddr": lambda *_: fault("a reverse lookup can stall for half a minute"),
    "sqlite3.connect": lambda *_: _not_after_fork("SQLite"),
}
