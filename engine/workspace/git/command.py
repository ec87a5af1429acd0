"""Runs the host's git on a real or a staging repository, so that it starts no other program."""

import os
import subprocess
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO, NamedTuple

from ...process import spawn

# Seconds. Checking a large fetched history takes minutes.
_PATIENCE = 1800
_SETTINGS = (
    f"core.hooksPath={os.devnull}",
    "hook.reference-transaction.enabled=false",
    "core.fsmonitor=false",
    "core.warnAmbiguousRefs=false",
    "gc.auto=0",
    "maintenance.auto=false",
    "log.showSignature=false",
)
_ENVIRONMENT = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_NO_REPLACE_OBJECTS": "1",
    "GIT_NO_LAZY_FETCH": "1",
    "GIT_ALLOW_PROTOCOL": "none",
    "GIT_COMMITTER_NAME": "Crenel",
    "GIT_COMMITTER_EMAIL": "crenel@localhost",
    "LC_ALL": "C",
}


class GitError(Exception):
    """Git failed, or a file of git's is malformed. The text says why."""


class Git(NamedTuple):
    program: Path
    git_dir: Path
    is_bare: bool = True

    def run(
        self,
        *arguments: str,
        stdin: str | BinaryIO = "",
        stdout: BinaryIO | None = None,
        env: dict[str, str] | None = None,
        allow: int = 0,
    ) -> str:
        """Returns the output. `allow` is an exit status that also counts as success."""
        command = [str(self.program), f"--git-dir={self.git_dir}"]
        # No command here reads the work tree, which may be missing.
        command += [] if self.is_bare else ["--work-tree=/"]
        command += [word for setting in _SETTINGS for word in ("-c", setting)]
        inherited = {name: text for name, text in os.environ.items() if not name.startswith("GIT_")}
        try:
            done = subprocess.run(
                [*command, *arguments],
                input=os.fsencode(stdin) if isinstance(stdin, str) else None,
                stdin=None if isinstance(stdin, str) else stdin,
                stdout=stdout or subprocess.PIPE,
                stderr=subprocess.PIPE,
                env=inherited | _ENVIRONMENT | (env or {}),
                timeout=_PATIENCE,
                **spawn.popen_options(),
            )
        except subprocess.TimeoutExpired:
            raise GitError(f"git {arguments[0]} did not finish") from None
        if done.returncode not in (0, allow):
            lines = os.fsdecode(done.stderr).splitlines() or [f"git {arguments[0]} failed"]
            raise GitError(lines[0].removeprefix("fatal: ").removeprefix("error: ")[:300])
        return os.fsdecode(done.stdout or b"")


def reason(error: Exception) -> str:
    """Returns an error's cause, for a message."""
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return str(error)


def lines(words: Iterable[str]) -> str:
    return "".join(f"{word}\n" for word in words)


def make_skeleton(folder: Path, algorithm: str, is_bare: bool = True) -> None:
    """Makes an empty repository with no hooks, as `git init` would with no template."""
    for name in ("objects/info", "objects/pack", "refs/heads", "refs/tags"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    is_plain = algorithm == "sha1"
    config = f"[core]\n\trepositoryformatversion = {0 if is_plain else 1}\n"
    config += f"\tbare = {str(is_bare).lower()}\n"
    config += "" if is_plain else f"[extensions]\n\tobjectformat = {algorithm}\n"
    (folder / "config").write_text(config)
    (folder / "HEAD").write_text("ref: refs/heads/main\n")
