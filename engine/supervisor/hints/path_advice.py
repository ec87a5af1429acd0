"""Says from the mount plan why a path is refused, and which rule would allow it.

The sandbox chooses the paths, so the host is looked at only through `find_local`.
"""

import os
import shlex
import stat
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from ...config.settings import SandboxSettings
from ...model import guest_paths
from ...model.mount import Mount
from ...policy.fs_exec_rules import FsExecRule
from ...record.schema import DecisionTrace
from ...sandbox.mount_checks import check_mount
from ...util.errors import CrenelError
from ...util.local_files import find_local
from ...workspace.monitor_process import check_workspace
from .host_caches import HostCache

_NOT_SHOWN = "the host has it, and the sandbox is not shown it"
# With hidden files, these hold credentials and what the host runs unasked. They get no hint.
_SETTINGS = ("/etc", "/private/etc", "/boot", "/run", "/var/lib", "/var/spool", "~/Library")
# The folders in which installers replace what they installed.
_INSTALLED_IN = ("/bin/", "/node_modules/", "/site-packages/", "/uv/tools/")
_INSTALL_APART = (
    "your own installation there is read-only. To install apart from it, first run inside: "
    "export PATH=~/own/bin:$PATH CARGO_INSTALL_ROOT=~/own GOBIN=~/own/bin npm_config_prefix=~/own "
    "PYTHONUSERBASE=~/own UV_TOOL_DIR=~/own/uv UV_TOOL_BIN_DIR=~/own/bin"
)


class PathAdvice:
    """Each public method returns a refusal's fields, or None if the sandbox is not the cause."""

    def __init__(
        self,
        settings: SandboxSettings,
        mounts: Sequence[Mount],
        image: bool,
        layers: Sequence[str] = (),
    ) -> None:
        """`layers` are the dependency folders that an isolated run shares with others."""
        self._image = image
        self._layers = [settings.project.workspace / path for path in layers]
        self._given = {mount.target for mount in settings.mounts}
        self._fixed = self._given - {rule.place for rule in settings.policy.fs_exec}
        """Those of `-m`, which no rule outweighs."""
        self._writable = {mount.source for mount in mounts if not mount.read_only}
        self._mounts = {mount.target: mount for mount in mounts}

    def read_only(self, path: Path) -> DecisionTrace:
        """Returns the fields for a path that is known to be read-only."""
        if self._is_installed_by_user(path):
            return {"reason": _INSTALL_APART}
        return self._for_writing(path, "it is read-only")

    def if_read_only(self, path: Path) -> DecisionTrace | None:
        if not self._around(path) and not self._image and (found := self._find(path.parent)):
            path = found[0] / path.name  # The sandbox has the host's links, such as /bin.
        around = self._around(path)
        return self.read_only(path) if around and around[0].read_only else None

    def if_mount_point(self, path: Path) -> DecisionTrace | None:
        pins = (each for each in self._mounts.values() if guest_paths.PINNED in each.target.parents)
        if path in self._mounts or any(pin.source == path for pin in pins):
            return {"reason": "it is a mount point in the sandbox"}
        if self._is_installed_by_user(path) and self._find(path):
            return {"reason": _INSTALL_APART}
        return None

    def if_near_layer(self, path: Path) -> DecisionTrace | None:
        if any(path.is_relative_to(at) or at.is_relative_to(path) for at in self._layers):
            reason = "it holds dependencies that isolated runs share, so it can only be copied"
            return {"reason": f"{reason}. Use `mv`, and then `git add -A`"}
        return None

    def if_cache_not_shown(self, cache: HostCache) -> DecisionTrace | None:
        """Gives the options that show it read-only, so that the sandbox cannot spoil it."""
        options: list[str] = []
        for part in cache.parts:
            source, place = cache.on_host() / part, Path(cache.inside(), part)
            target, found = guest_paths.host_home() / place, self._find(source)
            if self._around(target) or not found or not rule_for("allow_read", target, found[0]):
                return None
            options += ["-m", f"{source}:~/{place}:ro"]
        if cache.found_by:
            options += ["-e", f"{cache.found_by}={guest_paths.HOME / cache.inside()}"]
        advice = f"To use yours, read-only: {shlex.join(options)}"
        return {"reason": f"the sandbox has a cache of its own. {advice}"}

    def if_argument_not_shown(self, path: Path) -> DecisionTrace | None:
        """Passes over what the sandbox has as well: its own dot files, and a mount's parents."""
        if _holds_settings(path) or any(path in target.parents for target in self._mounts):
            return None
        return self.if_not_shown(path)

    def if_folder_not_shown(self, path: Path) -> DecisionTrace | None:
        if str(path).startswith(f"{Path.home()}/."):  # A program makes its own, at first use.
            return None
        if self._around(path) or not self._find(path.parent):
            return None
        return self._for_writing(path, "its folder is not shown to the sandbox")

    def if_not_shown(self, path: Path) -> DecisionTrace | None:
        """Under an image, only the user's own files count: its system is not the host's."""
        if self._around(path) or (self._image and not path.is_relative_to(Path.home())):
            return None
        if not (found := self._find(path)) or self._around(found[0]):
            return None
        real, mode = found
        if _holds_settings(path) or _holds_settings(real) or not mode & stat.S_IROTH:
            return {"reason": f"{_NOT_SHOWN}. It may hold credentials"}
        return {"reason": _NOT_SHOWN, **rule_for("allow_read", path, real)}

    def if_program_not_shown(self, path: Path) -> DecisionTrace | None:
        if self._around(path) or not (found := self._find(path)):
            return None
        if not (stat.S_ISREG(found[1]) and os.access(found[0], os.X_OK)):
            return None
        prefix = path.parent.parent
        is_whole = path.parent.name == "bin" and not _is_general(prefix)
        if is_whole and self._find(prefix / "lib") and (whole := self._find(prefix)):
            path, found = prefix, whole
        return {"reason": _NOT_SHOWN, **rule_for("allow_read", path, found[0])}

    def _for_writing(self, path: Path, reason: str) -> DecisionTrace:
        around = self._around(path)
        # Within a writable mount, Crenel or `-m` made it read-only on purpose.
        if around and (
            around[0].source != around[0].target or not all(m.read_only for m in around)
        ):
            return {"reason": reason}
        if not ((found := self._find(path)) and stat.S_ISREG(found[1])):
            found = self._find(path := path.parent)
        if not found or not (hint := rule_for("allow_write", path, found[0])):
            return {"reason": reason}
        if around and around[0].target in self._fixed:
            return {"reason": f"{reason}, by `:ro` on the mount of {around[0].target}"}
        real = found[0]
        is_tool = bool(around) and around[0].target not in self._given and real.parts[1] != "etc"
        if not is_tool and (_holds_settings(path) or _holds_settings(real)):
            reason += ". It may hold credentials, or settings that the host obeys"
            if around and guest_paths.host_home() in around[0].target.parents:
                reason += f". {copy_advice(around[0].target)}"
            return {"reason": reason}
        if is_tool or any(map(real.is_relative_to, ("/usr", *os.get_exec_path()))):
            risk = "The host runs what is there, so this would let the sandbox out"
            return {"reason": f"{reason}. {risk}: {hint.get('allow_with')}"}
        return {"reason": reason, **hint}

    def _is_installed_by_user(self, path: Path) -> bool:
        """Returns whether a path is among the programs or packages of the user's own tools."""
        around = self._around(path)
        if not around or any(not m.read_only or m.target in self._given for m in around):
            return False
        is_users = guest_paths.host_home() in around[0].target.parents
        return is_users and any(folder in f"{path}/" for folder in _INSTALLED_IN)

    def _around(self, path: Path) -> list[Mount]:
        """Returns the mounts that hold a path, innermost first."""
        return [self._mounts[step] for step in (path, *path.parents) if step in self._mounts]

    def _find(self, path: Path) -> tuple[Path, int] | None:
        return find_local(path, self._writable)


def copy_advice(path: Path) -> str:
    """Says how to give a program settings that it can write, and leave the user's as they are."""
    copy = f"{path}.sandbox"
    commands = shlex.join(["cp", "-aL", str(path), copy]), shlex.join(["-m", f"{copy}:{path}"])
    return "To give it a copy, with any credentials: {}, then run with {}".format(*commands)


def rule_for(action: str, path: Path, real: Path) -> DecisionTrace:
    """Returns the `fs` rule that shows a path, unless no sandbox may have where it really leads."""
    with suppress(CrenelError):
        check_workspace(real)
        check_mount(Mount(real, path, read_only=False))
        rule = FsExecRule.parse(["fs", action, str(path)], "")
        if not {'"', "'"} <= set(rule.word):
            return {"allow_with": rule.text}
    return {}


def _holds_settings(path: Path) -> bool:
    is_hidden = any(name.startswith(".") for name in path.parts)
    folders = (Path(each).expanduser() for each in _SETTINGS)
    return is_hidden or any(path.is_relative_to(at) or path in at.parents for at in folders)


def _is_general(prefix: Path) -> bool:
    """Returns whether a folder holds much besides one installation, as ~ and ~/.local do."""
    home = Path.home()
    return home.is_relative_to(prefix) or (prefix.parent == home and prefix.name[0] == ".")
