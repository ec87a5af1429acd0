"""Adapts a sandbox's planned mounts to a back end that shares no disk with the host."""

import os
import re
import socket
from collections.abc import Callable, Collection
from pathlib import Path

from ..config.settings import SandboxSettings
from ..model import guest_paths
from ..model.mount import Mount
from ..util import paths
from ..util.errors import CrenelError
from ..util.text import escape_controls, first_few
from ..workspace.files import within
from ..workspace.messages import Denials, ReplicatedTree, SendTrees
from . import fs_rules, mount_plan, package_stores
from .copy_paths import WorkspacePaths
from .home import SandboxHome
from .replica import Replica
from .unsent import UnsentPaths
from .zone_layout import zone_name

_APART = "since the sandbox shares no disk with this machine"


def check(settings: SandboxSettings) -> None:
    """Raises CrenelError for what could not work as it does on a shared disk."""
    is_zone, top = bool(zone_name(settings)), settings.project.workspace
    if is_zone and settings.workspace != "none":
        raise CrenelError(
            f"it cannot follow the workspace, {_APART}. Give it `workspace: none`, and the files "
            "that it needs as read-only mounts"
        )
    for source, target, read_only in settings.mounts:
        is_copied = not is_zone and paths.is_within(source, top)
        if not (read_only or is_copied or source == Path(os.devnull)):
            raise CrenelError(
                f"{source} cannot be mounted writable, {_APART}, and what it wrote there could "
                f"overwrite your own work. Mount it as {source}:{target}:ro, and have the command "
                "write in the workspace"
            )


class ReplicaPlan:
    def __init__(
        self,
        settings: SandboxSettings,
        planned: list[Mount],
        live: Path,
        kept: WorkspacePaths,
        git_dirs: Collection[Path],
        credentials: Collection[Path],
    ) -> None:
        self._settings, self._live = settings, live
        self._unsent = unsent = UnsentPaths(settings, kept, git_dirs)
        sources = {mount.source for mount in planned}
        logins = (file.resolve() for file in credentials if file.is_file())
        withheld = [*unsent.repositories, *(at for at in logins if within(at, sources))]
        hidden = [*unsent.own_git, *withheld]
        self.mounts = mount_plan.with_masks(planned, live, hidden=hidden, denied=unsent.links)
        """The planned mounts, with masks over all that must not be sent."""
        self.notes: list[str] = []
        if names := escape_controls(first_few([*map(str, withheld)])):
            self.notes.append(f"not sent, as it may hold a credential or a denied file: {names}")

    def replica(self, home: SandboxHome, send: Callable[[SendTrees], None]) -> Replica:
        """Returns the volume's plan. `send` has the monitor carry a request out."""
        settings = self._settings
        rules = fs_rules.denials(settings, "fs")
        denials = Denials(
            expressions=fs_rules.tracing(settings, shows_host=False).denied_paths,
            bases=[str(rule.base) for rule in rules],
            paths=[*map(str, self._unsent.denied)],
        )

        def send_trees(trees: list[ReplicatedTree], stream: socket.socket) -> None:
            zone = zone_name(settings) or ""
            send(SendTrees(zone=zone, trees=trees, denials=denials, fds=[stream.detach()]))

        masks = mount_plan.mask_sources(self._live)
        return Replica(
            self.mounts, {*masks, Path(os.devnull), package_stores.own(home)}, send_trees
        )


def denied_in_home(settings: SandboxSettings) -> Callable[[str], bool]:
    """Returns a test of whether a rule covers a path in the home, taken as one below `~`."""
    rules, top = fs_rules.denials(settings, "fs"), guest_paths.host_home().resolve()
    patterns = [re.compile(rule.expression) for rule in rules]
    return lambda path: any(pattern.match(f"{top}/{path}/") for pattern in patterns)
