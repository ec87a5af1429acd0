"""Knows the caches in the user's home folder, and what a tool prints when it misses one.

Most of these messages name no path. Only the folders listed here are ever advised, whatever the
sandbox prints, and each lies beside its tool's credentials, not above them.
"""

import os
from pathlib import Path
from typing import NamedTuple

from .output import OutputWindow


class HostCache(NamedTuple):
    phrases: tuple[bytes, ...]
    usual: str
    """Its folder, below the home."""
    moved_by: tuple[str, ...] = ()
    """Where it is instead: a variable, and any path below it. The first that is set counts."""
    parts: tuple[str, ...] = ("",)
    """The folders in it that are to be shown."""
    found_by: str = ""
    """The variable that names a read-only cache, for a tool that must write to its usual one."""

    def is_missed_in(self, output: OutputWindow) -> bool:
        return any(output.data.find(phrase, output.start) >= 0 for phrase in self.phrases)

    def on_host(self) -> Path:
        named = (each.partition("/") for each in self.moved_by)
        moved = (os.path.join(os.environ.get(name, ""), rest) for name, _, rest in named)
        usable = (at for at in moved if at.startswith("/") and os.pathsep not in at)
        return Path(next(usable, Path.home() / self.usual))

    def inside(self) -> str:
        """Returns the folder to show it at, below the home."""
        return f"{self.usual}-of-host" if self.found_by else self.usual


CACHES = (
    HostCache((b"in offline mode and the artifact",), ".m2/repository"),
    HostCache(
        (
            b"offline mode (via `--offline`)",
            b"offline mode (--offline)",
            b"--offline was specified",
        ),
        ".cargo/registry",
        ("CARGO_HOME/registry",),
        parts=("index", "cache"),  # Cargo unpacks them into `src`.
    ),
    HostCache((b"lookup disabled by GOPROXY=off",), "go/pkg/mod", ("GOMODCACHE", "GOPATH/pkg/mod")),
    HostCache(
        (b"available for offline mode",),
        ".gradle/caches",
        ("GRADLE_USER_HOME/caches",),
        parts=("modules-2",),
        found_by="GRADLE_RO_DEP_CACHE",
    ),
    HostCache(
        (b"Executable doesn't exist at",),
        ".cache/ms-playwright",
        ("PLAYWRIGHT_BROWSERS_PATH", "XDG_CACHE_HOME/ms-playwright"),
    ),
    HostCache(
        (b"LocalEntryNotFoundError",),
        ".cache/huggingface/hub",
        ("HF_HUB_CACHE", "HF_HOME/hub", "XDG_CACHE_HOME/huggingface/hub"),
    ),
)
