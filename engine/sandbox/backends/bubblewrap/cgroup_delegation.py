"""Finds the cgroups in which the user may make further ones, and readies them for that."""

import os
import re
import sys
import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ....model.trusted_exec import TrustedExecutables
from ....util.errors import CrenelError

# No mount may show a part of /sys, so no sandbox can write to a cgroup that is here.
TOP = "/sys/fs/cgroup"
PREFIX = "crenel-"
# Under cgroup v2, a cgroup that hands out controllers can hold no process. They wait in this one.
_LEAF = f"{PREFIX}host"
# Seconds. systemd answers at once, and moves the process afterwards.
_SCOPE_PATIENCE = 10
# A process that forks while it is moved leaves its child behind, for the next round.
_ROUNDS = 100
_START_UNIT = (
    "call org.freedesktop.systemd1 /org/freedesktop/systemd1 org.freedesktop.systemd1.Manager "
    "StartTransientUnit ssa(sv)a(sa(sv)) {unit} fail 3 PIDs au 1 {pid} Delegate b true "
    "CollectMode s inactive-or-failed 0"
)


class Cgroup(NamedTuple):
    folder: Path
    is_v2: bool


def delegated(controllers: Collection[str], trusted: TrustedExecutables) -> dict[str, Cgroup]:
    """Returns a writable cgroup for each controller, or raises CrenelError with the reason.

    It is this process's own, so the limits that hold for the user's job hold for the sandbox too.
    Where that is not the user's to change, the process first asks systemd for a scope.
    """
    about_systemd = ""
    if any(each.is_v2 and not _is_delegated(each.folder) for each in _own(controllers).values()):
        about_systemd = _enter_scope(trusted)
    found = _own(controllers)
    for controller, (folder, is_v2) in found.items():
        if not os.access(folder, os.W_OK):
            why = about_systemd if is_v2 else "under cgroup v1, systemd delegates none"
            raise CrenelError(f"you may not write your cgroup, {folder}, and {why}")
        if is_v2 and controller not in _words(folder / "cgroup.controllers"):
            raise CrenelError(
                f"your cgroup, {folder}, is not given the {controller} controller. Under systemd, "
                "`sudo systemctl edit user@.service` adds it: Delegate=cpu memory pids"
            )
    return found


def hand_out(parent: Path, controllers: Collection[str]) -> None:
    """Lets the children of a v2 cgroup use these controllers. Hold its lock meanwhile."""
    if (parent / "cgroup.type").exists():  # The root, which lacks it, may keep its processes.
        (parent / _LEAF).mkdir(exist_ok=True)
        _move_all(parent, parent / _LEAF)
    (parent / "cgroup.subtree_control").write_text(" ".join(f"+{name}" for name in controllers))


def restore(parent: Path) -> None:
    """Undoes `hand_out` once no other cgroup is left in `parent`. Hold its lock meanwhile."""
    if [each.name for each in parent.iterdir() if each.is_dir()] == [_LEAF]:
        control = parent / "cgroup.subtree_control"
        control.write_text(" ".join(f"-{name}" for name in _words(control)))
        _move_all(parent / _LEAF, parent)
        (parent / _LEAF).rmdir()


def _move_all(source: Path, target: Path) -> None:
    for _ in range(_ROUNDS):
        # A process outside this one's namespace is listed as 0, and cannot be named.
        if not (pids := [pid for pid in _words(source / "cgroup.procs") if pid != "0"]):
            return
        for pid in pids:
            with suppress(ProcessLookupError):
                (target / "cgroup.procs").write_text(pid)


def _own(controllers: Collection[str]) -> dict[str, Cgroup]:
    """Returns this process's cgroups. A controller that no v1 hierarchy has belongs to v2."""
    rows = (line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines())
    by_name = {name: Path(path) for _, names, path in rows for name in names.split(",")}
    found: dict[str, Cgroup] = {}
    for controller in controllers:
        name = controller if controller in by_name else ""
        path = by_name.get(name)
        # A cgroup outside this process's cgroup namespace has a path that begins with `/..`.
        if not (path and ".." not in path.parts and (folder := _mounted(name, path))):
            raise CrenelError(f"{TOP} does not show your cgroup for the {controller} controller")
        found[controller] = Cgroup(folder.parent if folder.name == _LEAF else folder, not name)
    return found


def _mounted(controller: str, path: Path) -> Path | None:
    """Returns where a cgroup is seen, in a controller's v1 hierarchy or, without one, in v2's."""
    for line in reversed(os.fsdecode(Path("/proc/self/mountinfo").read_bytes()).split("\n")[:-1]):
        fields = line.split(" ")
        kind, options = fields[-3], fields[-1].split(",")
        if (kind == "cgroup" and controller in options) if controller else kind == "cgroup2":
            root, place = map(_unescaped, fields[3:5])
            if Path(place).is_relative_to(TOP) and path.is_relative_to(root):
                return Path(place, path.relative_to(root))
    return None


def _unescaped(field: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), field)


def _is_delegated(folder: Path) -> bool:
    """Returns whether a v2 cgroup was handed to the user. To be writable is not enough: the user's
    systemd has many that it manages itself."""
    if not os.access(folder, os.W_OK):
        return False
    if folder.name == _scope() or not os.access(folder.parent, os.W_OK):
        return True
    with suppress(OSError):
        return sys.platform == "linux" and os.getxattr(folder, "user.delegate") == b"1"
    return False


def _scope() -> str:
    return f"{PREFIX}{os.getpid()}.scope"


def _enter_scope(trusted: TrustedExecutables) -> str:
    """Has systemd move this process to a delegated scope, which it removes once that is empty.

    Returns why that failed, or nothing. `systemd-run` makes the same call, but only for a program
    that it starts, and it drops a limit for which it has no controller without a word.
    """
    if not trusted.find("busctl"):
        return "there is no systemd to delegate one"
    call = _START_UNIT.format(unit=_scope(), pid=os.getpid()).split()
    job, complaint = trusted.output_of("busctl", "--user" if os.getuid() else "--system", *call)
    if not job:
        return f"systemd gave no other ({complaint.strip() or 'it did not answer'})"
    deadline = time.monotonic() + _SCOPE_PATIENCE
    while f"/{_scope()}\n" not in Path("/proc/self/cgroup").read_text():
        if time.monotonic() > deadline:
            return f"systemd did not start {_scope()}"
        time.sleep(0.002)
    return ""


def _words(file: Path) -> list[str]:
    return file.read_text().split()
