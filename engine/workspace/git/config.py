"""Reads and writes git's config files, by `git config`, which starts no configured program."""

import os
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from itertools import batched
from pathlib import Path
from typing import NamedTuple

from ...model.trusted_exec import find_tool
from .. import files
from .command import GitError, quoted, run_git

type ConfigEntry = tuple[str, str | None]
"""A key and its value. A key with no `=` has none, which git takes as true."""

# Seconds. Git waits for ever on an included file that is a pipe.
_TIMEOUT = 10
_FAILURES = (OSError, GitError)
# Bytes. A config that `git clone` wrote has a few hundred.
_SMALL = 8192
# Those of Linux, Homebrew and Apple's tools.
_SYSTEM_CONFIGS = (
    "/etc/gitconfig",
    "/opt/homebrew/etc/gitconfig",
    "/usr/local/etc/gitconfig",
    "/Library/Developer/CommandLineTools/usr/share/git-core/gitconfig",
)


class ListedEntry(NamedTuple):
    """Holds a config entry, and where git found it."""

    scope: str
    origin: Path | None
    """None for the environment and for text that git was handed."""
    key: str
    value: str | None


class HostGit:
    """Finds a git on the host that no sandbox can have written, and has it parse configs."""

    def __init__(self, workspace: Path) -> None:
        self.program = find_tool("git", workspace)

    def parse(self, config: bytes) -> list[ConfigEntry] | None:
        """Returns a config's entries, or None if git cannot read it. It follows no include."""
        if not self.program or files.is_unreadable(config):
            return None
        parse = _parse_small if len(config) < _SMALL else _parse_large
        with suppress(*_FAILURES):
            return parse(self.program, config) if config else []
        return None

    def entries(self, config: bytes | None, clues: Iterable[str] = ("",)) -> list[ConfigEntry]:
        """Returns a config's entries, or none if git cannot read it.

        If its text has none of the `clues`, nothing in it is wanted, and git is not started.
        """
        text = (config or b"").lower()
        is_wanted = any(clue.encode() in text for clue in clues)
        return (self.parse(config) or []) if config and is_wanted else []

    def settings(self, git_dir: Path | None, config: bytes | None = None) -> list[ListedEntry]:
        """Lists what git reads in a repository, or in `config` alone, with includes followed.

        Where git refuses the repository, the user's own files are listed. If it refuses those
        too, the list is empty.
        """
        if not self.program:
            return []
        query = ["--includes", "--list", "--show-scope", "--show-origin"]
        query += [] if config is None else ["--file=-"]
        for repository in dict.fromkeys((git_dir, None)):
            with suppress(*_FAILURES):
                fields = _config(self.program, repository, query, config or b"")
                return [
                    ListedEntry(scope, _file(origin), *_entry(entry))
                    for scope, origin, entry in batched(fields, 3)
                ]
        return []


def is_true(value: str | None) -> bool:
    """Tells whether git takes a config value as true."""
    return value is None or value.lower() not in ("", "0", "false", "no", "off")


def included(key: str, value: str | None, config: Path) -> Path | None:
    """Returns the file that an entry of `config` includes, on whatever condition."""
    if value and key.startswith(("include.", "includeif.")) and key.endswith(".path"):
        return config.parent / os.path.expanduser(value)
    return None


def xdg_folder() -> Path:
    return Path("/", os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")


def ignore_file(setting: str | None) -> str:
    """Returns the user's global file of ignore rules, given their `core.excludesFile`."""
    return os.path.expanduser(setting or xdg_folder() / "git/ignore")


def user_configs() -> list[Path]:
    """Returns the files that git reads in every repository. The user's own need not exist."""
    named = filter(None, map(os.environ.get, ("GIT_CONFIG_SYSTEM", "GIT_CONFIG_GLOBAL")))
    usual = [xdg_folder() / "git/config", Path.home() / ".gitconfig"]
    return [Path("/", path) for path in (*filter(os.path.exists, _SYSTEM_CONFIGS), *usual, *named)]


def render(entries: list[ConfigEntry]) -> bytes:
    """Returns a config file that has these entries, in order."""
    lines: list[str] = []
    last = None
    for key, value in entries:
        group, _, name = key.rpartition(".")
        section, dot, subsection = group.partition(".")
        if group != last:
            lines.append(f"[{section} {quoted(subsection)}]" if dot else f"[{section}]")
        lines.append(f"\t{name}" if value is None else f"\t{name} = {quoted(value)}")
        last = group
    return os.fsencode("".join(f"{line}\n" for line in lines))


def _parse(program: Path, config: bytes) -> list[ConfigEntry]:
    return [*map(_entry, _config(program, None, ["--file=-", "--no-includes", "--list"], config))]


def _entry(listed: str) -> ConfigEntry:
    key, has_value, value = listed.partition("\n")
    return key, value if has_value else None


def _file(origin: str) -> Path | None:
    return Path("/", origin.removeprefix("file:")) if origin.startswith("file:") else None


# The same few files are read again and again. A failure is not remembered.
_parse_small, _parse_large = lru_cache(1024)(_parse), lru_cache(4)(_parse)


def _config(program: Path, git_dir: Path | None, query: list[str], config: bytes) -> list[str]:
    """Runs `git config` with the user's own files in force, and returns the fields it lists."""
    git = [str(program), "--no-pager", f"--git-dir={git_dir or os.devnull}"]
    env = {name: text for name, text in os.environ.items() if name.startswith("GIT_CONFIG_")}
    listing = run_git(git, ["config", "-z", *query], env, _TIMEOUT, os.fsdecode(config))
    return listing.split("\0")[:-1]
