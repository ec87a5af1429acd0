"""The host's git, as a reader of configuration. `git config` starts no configured program."""

import os
import subprocess
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from ... import children
from ...tools import find_tool
from .. import files

type Entry = tuple[str, str | None]
"""A key and its value. A key with no `=` has none, which git takes as true."""

# Seconds. Git waits for ever on an included file that is a pipe.
_PATIENCE = 10
_FAILURES = (OSError, subprocess.SubprocessError)
# Bytes. A config that `git clone` wrote has a few hundred.
_SMALL = 8192
# Those of Linux, Homebrew and Apple's tools.
_SYSTEM_CONFIGS = (
    "/etc/gitconfig",
    "/opt/homebrew/etc/gitconfig",
    "/usr/local/etc/gitconfig",
    "/Library/Developer/CommandLineTools/usr/share/git-core/gitconfig",
)


class HostGit:
    def __init__(self, workspace: Path) -> None:
        self.program = find_tool("git", workspace)

    def parse(self, config: bytes) -> list[Entry] | None:
        """None if git cannot read it. Includes are listed, not followed."""
        if not self.program or files.is_stamp(config):
            return None
        parse = _parse_small if len(config) < _SMALL else _parse_large
        with suppress(*_FAILURES):
            return parse(self.program, config) if config else []
        return None

    def identity(self, git_dir: Path | None) -> list[Entry]:
        """The name and address that git would commit with in that repository."""
        if not self.program:
            return []
        query = ["--includes", "--get-regexp", r"^user\.(name|email)$"]
        for repository in dict.fromkeys((git_dir, None)):
            with suppress(*_FAILURES):  # Git also fails if it finds neither.
                return list(dict(_config(self.program, repository, query)).items())
        return []


def user_configs() -> list[Path]:
    """The files that git reads in every repository. The user's own need not exist."""
    xdg = os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config"
    named = filter(None, map(os.environ.get, ("GIT_CONFIG_SYSTEM", "GIT_CONFIG_GLOBAL")))
    usual = [Path(xdg, "git/config"), Path.home() / ".gitconfig"]
    return [Path("/", path) for path in (*filter(os.path.exists, _SYSTEM_CONFIGS), *usual, *named)]


def render(entries: list[Entry]) -> bytes:
    lines: list[str] = []
    last = None
    for key, value in entries:
        group, _, name = key.rpartition(".")
        section, dot, subsection = group.partition(".")
        if group != last:
            lines.append(f"[{section} {_quoted(subsection)}]" if dot else f"[{section}]")
        lines.append(f"\t{name}" if value is None else f"\t{name} = {_quoted(value)}")
        last = group
    return os.fsencode("".join(f"{line}\n" for line in lines))


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'


def _parse(program: Path, config: bytes) -> list[Entry]:
    return _config(program, None, ["--file=-", "--no-includes", "--list"], config)


# Each sweep reads the settings of every new repository again. A failure is not remembered.
_parse_small, _parse_large = lru_cache(1024)(_parse), lru_cache(4)(_parse)


def _config(
    program: Path, git_dir: Path | None, query: list[str], config: bytes = b""
) -> list[Entry]:
    command = [program, "--no-pager", f"--git-dir={git_dir or os.devnull}", "config", "-z", *query]
    env = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("GIT_") or name.startswith("GIT_CONFIG_")
    }
    listing = subprocess.run(
        command,
        input=config,
        env=env,
        capture_output=True,
        check=True,
        timeout=_PATIENCE,
        **children.at_root(),
    ).stdout
    pairs = (entry.partition("\n") for entry in os.fsdecode(listing).split("\0")[:-1])
    return [(key, value if has_value else None) for key, has_value, value in pairs]
