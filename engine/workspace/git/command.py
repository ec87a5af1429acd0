"""Runs the host's git on a real or a staging repository, so that it starts no other program."""

import os
import subprocess
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple

from ...process import spawn

# Seconds. Checking a large fetched history takes minutes.
_TIMEOUT = 1800
_SETTINGS = (
    f"core.hooksPath={os.devnull}",
    "hook.reference-transaction.enabled=false",
    "core.fsmonitor=false",
    "core.warnAmbiguousRefs=false",
    "gc.auto=0",
    "maintenance.auto=false",
    "log.showSignature=false",
)
_TYPES = ("commit", "tree", "blob", "tag")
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
    """Says why git failed, or what is malformed in a file of git's."""


class Git(NamedTuple):
    """Runs commands on one git directory, with hooks, the network and the user's config off."""

    program: Path
    git_dir: Path
    is_bare: bool = True
    work_tree: Path | None = None
    """For the commands that need one. The user's is only listed, as reading may run a filter."""

    def run(
        self,
        *arguments: str,
        stdin: str | BinaryIO = "",
        stdout: BinaryIO | None = None,
        env: dict[str, str] | None = None,
        allow: int = 0,
    ) -> str:
        """Runs a command and returns its output. The exit status `allow` also counts as success."""
        git = [str(self.program), f"--git-dir={self.git_dir}"]
        git += [] if self.is_bare else [f"--work-tree={self.work_tree or '/'}"]
        git += ["-C", str(self.work_tree)] if self.work_tree else []
        git += [word for setting in _SETTINGS for word in ("-c", setting)]
        return run_git(git, arguments, _ENVIRONMENT | (env or {}), _TIMEOUT, stdin, stdout, allow)

    def look_up(self, names: Iterable[str]) -> dict[str, tuple[str, str]]:
        """Returns the full id and the type of each of these objects that the repository has."""
        if not (asked := list(names)):
            return {}
        form = "--batch-check=%(objectname) %(objecttype)"
        answers = self.run("cat-file", form, "--buffer", stdin=lines(asked)).split("\n")[:-1]
        found = {name: answer.partition(" ") for name, answer in zip(asked, answers, strict=True)}
        return {name: (oid, kind) for name, (oid, _, kind) in found.items() if kind in _TYPES}


def run_git(
    git: Sequence[str],
    arguments: Sequence[str],
    env: dict[str, str],
    timeout: float,
    stdin: str | BinaryIO,
    stdout: BinaryIO | None = None,
    allow: int = 0,
) -> str:
    """Runs git with no `GIT_` variable but those in `env`. Returns its output, or raises."""
    inherited = {name: text for name, text in os.environ.items() if not name.startswith("GIT_")}
    try:
        done = subprocess.run(
            [*git, *arguments],
            input=os.fsencode(stdin) if isinstance(stdin, str) else None,
            stdin=None if isinstance(stdin, str) else stdin,
            stdout=stdout or subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=inherited | env,
            timeout=timeout,
            **spawn.popen_options(),
        )
    except subprocess.TimeoutExpired:
        raise GitError(f"git {arguments[0]} did not finish") from None
    if done.returncode not in (0, allow):
        said = os.fsdecode(done.stderr).splitlines() or [f"git {arguments[0]} failed"]
        raise GitError(said[0].removeprefix("fatal: ").removeprefix("error: ")[:300])
    return os.fsdecode(done.stdout or b"")


def reason(error: Exception) -> str:
    """Returns an error's cause in words that suit a message."""
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return str(error)


def lines(words: Iterable[str]) -> str:
    return "".join(f"{word}\n" for word in words)


def quoted(text: str) -> str:
    """Returns text in the quotes that git's config and alternates files use."""
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'


def init_repository(
    folder: Path, algorithm: str, borrows: Path | None, is_bare: bool = True
) -> None:
    """Does as `git init` with no template. `borrows` is a folder of objects for it to use."""
    for name in ("objects/info", "objects/pack", "refs/heads", "refs/tags"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    is_plain = algorithm == "sha1"
    config = f"[core]\n\trepositoryformatversion = {0 if is_plain else 1}\n"
    config += f"\tbare = {str(is_bare).lower()}\n"
    config += "" if is_plain else f"[extensions]\n\tobjectformat = {algorithm}\n"
    (folder / "config").write_text(config)
    (folder / "HEAD").write_text("ref: refs/heads/main\n")
    if borrows:
        borrow_objects(folder, [borrows])


def borrow_objects(git_dir: Path, folders: Iterable[Path]) -> None:
    """Makes a repository use the objects in these folders, whatever characters their paths have."""
    listing = lines(quoted(str(folder)) for folder in folders)
    (git_dir / "objects/info/alternates").write_bytes(os.fsencode(listing))
