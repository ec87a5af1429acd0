"""Holds a sandbox to its limits, in a cgroup that bubblewrap joins before it starts."""

import errno
import os
import time
from contextlib import suppress
from pathlib import Path

from ....config.settings import SandboxSettings
from ....model.backends import BACKENDS
from ....model.trusted_exec import TrustedExecutables
from ....util import paths
from ....util.errors import CrenelError
from . import cgroup_delegation
from .cgroup_delegation import TOP, Cgroup

_CONTROLLERS = {"memory": "memory", "cpus": "cpu", "pids": "pids"}
# Microseconds, and the kernel's default.
_PERIOD = 100_000
# A kernel that does not account for swap lacks these.
_OPTIONAL = ("memory.swap.max", "memory.memsw.limit_in_bytes")
# Seconds for which killed processes may keep a cgroup busy, as they give their memory back.
_PATIENCE = 5
_MARKER = str(BACKENDS["bubblewrap"].marker)


class SandboxCgroup:
    """Is one cgroup under v2, and one for each controller under v1."""

    def __init__(self, settings: SandboxSettings, run_id: str, live: Path) -> None:
        self._settings, self._live = settings, live
        self._name = cgroup_delegation.PREFIX + "-".join(filter(None, [run_id, settings.zone]))
        self._groups: dict[Cgroup, list[str]] = {}
        """With the controllers of each."""

    def create(self, trusted: TrustedExecutables) -> None:
        """Makes the cgroup and sets its limits, or raises CrenelError with the reason."""
        try:
            self._create(trusted)
        except (CrenelError, OSError) as error:
            raise self.refusal(str(error)) from None

    def refusal(self, reason: str) -> CrenelError:
        return CrenelError(
            f"bubblewrap cannot enforce a limit on {' or '.join(self._settings.limits)}: {reason}"
            "\nUse Docker (--image IMAGE, or --backend docker), or drop the limit"
        )

    def join(self) -> None:
        """Moves the calling process in."""
        for group in self._groups:
            (group.folder / "cgroup.procs").write_text("0")

    def options(self) -> list[str]:
        """Returns bubblewrap's options that show the cgroup read-only, as in a container.

        Runtimes size their heaps and pools by it, and init reads there what was killed for memory.
        """
        if unified := next((group for group in self._groups if group.is_v2), None):
            return ["--ro-bind", str(unified.folder), TOP]
        words = ["--tmpfs", TOP]
        for group, names in self._groups.items():
            for name in names:
                words += ["--ro-bind", str(group.folder), f"{TOP}/{name}"]
        return [*words, "--remount-ro", TOP]

    def remove(self) -> None:
        remove_listed(self._live)

    def _create(self, trusted: TrustedExecutables) -> None:
        wanted = [_CONTROLLERS[name] for name in self._settings.limits]
        for controller, parent in cgroup_delegation.delegated(wanted, trusted).items():
            group = parent._replace(folder=parent.folder / self._name)
            self._groups.setdefault(group, []).append(controller)
        listed = b"\0".join(bytes(group.folder) for group in self._groups)
        paths.write_private(self._live / _MARKER, listed)
        for (folder, is_v2), controllers in self._groups.items():
            with paths.locked(folder.parent, is_folder=True):
                if is_v2:
                    cgroup_delegation.hand_out(folder.parent, controllers)
                folder.mkdir()
            for controller in controllers:
                for name, value in self._values(controller, is_v2).items():
                    _set(folder / name, value)

    def _values(self, controller: str, is_v2: bool) -> dict[str, object]:
        memory, quota = self._settings.memory, round((self._settings.cpus or 0) * _PERIOD)
        match controller, is_v2:
            case "memory", True:
                return {"memory.max": memory, "memory.swap.max": 0}
            case "memory", False:
                return {"memory.limit_in_bytes": memory, "memory.memsw.limit_in_bytes": memory}
            case "cpu", True:
                return {"cpu.max": f"{quota} {_PERIOD}"}
            case "cpu", False:
                return {"cpu.cfs_period_us": _PERIOD, "cpu.cfs_quota_us": quota}
            case _:
                return {"pids.max": self._settings.pids}


def remove_listed(live: Path) -> None:
    """Removes the cgroups that a sandbox's live folder lists, once its processes are killed.

    Raises CrenelError if one stays busy.
    """
    with suppress(FileNotFoundError):
        for listed in (live / _MARKER).read_bytes().split(b"\0"):
            folder = Path(os.fsdecode(listed))
            _remove_once_empty(folder)
            with suppress(OSError), paths.locked(folder.parent, is_folder=True):
                cgroup_delegation.restore(folder.parent)
        (live / _MARKER).unlink()


def _set(file: Path, value: object) -> None:
    if file.name in _OPTIONAL and not file.exists():
        return
    try:
        file.write_text(str(value))
    except OSError as error:
        raise CrenelError(f"the kernel does not take {value} in {file}: {error.strerror}") from None


def _remove_once_empty(folder: Path) -> None:
    deadline = time.monotonic() + _PATIENCE
    while True:
        try:
            return folder.rmdir()
        except OSError as error:
            if error.errno != errno.EBUSY:
                return None
            if time.monotonic() > deadline:
                raise CrenelError(f"the cgroup {folder} still has processes") from None
        time.sleep(0.002)
