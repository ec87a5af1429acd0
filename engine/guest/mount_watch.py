"""Notices the loss of a guard's mount. A kernel drops it when a share fails to find its name.

The command can bring that about, as by closing the folder to the share's server for a moment.
"""

import select

from .probes import mount_id


class MountLost(Exception):
    pass


class MountWatch:
    def __init__(self) -> None:
        self._paths: dict[bytes, str] = {}
        self._table = open("/proc/self/mountinfo", "rb", buffering=0)  # noqa: SIM115
        self.changes = select.epoll()
        """Readable once a mount has come or gone."""
        self.changes.register(self._table, select.EPOLLIN | select.EPOLLET)

    def keep(self, paths: list[str]) -> None:
        self._paths = {mount_id(path): path for path in paths}

    def check(self) -> None:
        if self.changes.poll(0, 1):
            self._table.seek(0)
            present = {line.partition(b" ")[0] for line in self._table.readall().split(b"\n")}
            for number in self._paths.keys() - present:
                raise MountLost(
                    f"the engine's VM dropped the mount that guards {self._paths[number]}, so the "
                    "run was ended. Unless you replaced or moved it, check what the command wrote"
                )
