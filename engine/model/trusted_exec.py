"""Finds and starts the host's programs beyond the reach of anything that a sandbox has written."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterable, Mapping
from functools import cache, cached_property
from pathlib import Path

from ..util.errors import CrenelError
from ..util.paths import identity
from .mount import Mount
from .project import Project, repositories_around

# The kernel reads this much of a `#!` line, and follows this many links.
SHEBANG_LIMIT = 256
LINK_LIMIT = 40
# A version manager's shim may take seconds on a cold disk.
TIMEOUT = 20

# An absolute path within a longer text, such as `--config=/etc/a` or a line for `sh -c`.
_PATH_IN_TEXT = re.compile(r"/[^\s'\"`;:,&|<>()]*")
# On macOS these are stubs that run the developer tools, and open a dialog if those are missing.
_STUBS = ("/usr/bin/git", "/usr/bin/python3")


def writable_folders(project: Project, mounts: Iterable[Mount] = ()) -> list[Path]:
    """Returns the folders that a sandbox of this project can write, the workspace first.

    The repository counts as a whole, since another run may have started higher up in it.
    """
    return [
        project.workspace,
        *repositories_around(project.workspace),
        *filter(None, [project.git_dir]),
        project.state,
        *(mount.source for mount in mounts if not mount.read_only),
    ]


def find_tool(name: str, workspace: Path) -> Path | None:
    return TrustedExecutables(writable_folders(Project.at(workspace))).find(name)


def user_program(
    words: Iterable[str], writable: Iterable[Path]
) -> tuple[list[str], dict[str, str]]:
    """Returns the arguments and environment of a program that the user names, for a start in `/`.

    Raises if the program, its interpreter or an argument names a place that the sandbox can write.
    Such places are dropped from `PATH`, `PYTHONPATH` and every other variable.
    """
    trusted = TrustedExecutables(writable)
    name, *arguments = words
    located = os.path.join("/", os.path.expanduser(name)) if "/" in name else name
    program = shutil.which(located, path=trusted.env["PATH"])
    if program is None:
        raise CrenelError(f"no program {name} outside the workspace. Give its absolute path")
    if text := trusted.first_untrusted(program, *arguments):
        raise CrenelError(f"the sandbox can write to {text}. Move it out of the workspace")
    return [program, *arguments], trusted.env


class TrustedExecutables:
    """Finds and runs host programs, from `/`, without relying on any of the `writable` folders."""

    def __init__(self, writable: Iterable[Path]) -> None:
        self._writable = set(writable)
        # A folder may go by other names, as in any other case on a Mac's disk.
        self._identities = set(map(identity, self._writable)) - {None}

    @cached_property
    def env(self) -> dict[str, str]:
        """Returns the environment with no mention of a writable folder.

        Search paths lose their writable entries, and other variables that name one go.
        """
        env = {
            name: self._search_path(value) if name.endswith("PATH") else value
            for name, value in os.environ.items()
            # `npm run` and `npx` export the project's .npmrc.
            if not (name.startswith("npm_") and "npm_execpath" in os.environ)
        }
        kept = {name: value for name, value in env.items() if not self._mentions_writable(value)}
        search = self._search_path(os.pathsep.join(_search_folders()))
        return kept | {"PATH": search or os.devnull, "PWD": "/"}

    def find(self, name: str) -> Path | None:
        found = (shutil.which(name, path=folder) for folder in _search_folders())
        safe = (path for path in found if path and not self.first_untrusted(path))
        return next((Path(path) for path in safe if not _is_stub(path)), None)

    def first_untrusted(self, program: str, *arguments: str) -> str | None:
        """Returns the program, argument or `#!` line that names a place a sandbox can write."""
        for word in (program, *arguments, _shebang(program)):
            if self._mentions_writable(word) or self.traverses_writable(Path("/", word)):
                return word
        return None

    def output_of(
        self, tool: str, *arguments: str, env: Mapping[str, str] | None = None
    ) -> tuple[str, str]:
        """Runs a tool and returns its stdout and stderr, both empty if it is missing or hangs."""
        if not (program := self.find(tool)):
            return "", ""
        try:
            done = subprocess.run(
                [program, *arguments],
                cwd="/",
                env={**self.env, **(env or {})},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                errors="replace",
                timeout=TIMEOUT,
            )
        except (OSError, subprocess.TimeoutExpired):
            return "", ""
        return done.stdout, done.stderr

    def _search_path(self, value: str) -> str:
        return os.pathsep.join(
            part for part in value.split(os.pathsep) if not self._mentions_writable(part)
        )

    def _mentions_writable(self, text: str) -> bool:
        if any(f"{folder}/" in text for folder in self._writable):
            return True
        paths = {*text.split(os.pathsep), *_PATH_IN_TEXT.findall(text), text}
        return any(self.traverses_writable(Path(path)) for path in paths if path.startswith("/"))

    def traverses_writable(self, path: Path, links: int = LINK_LIMIT) -> bool:
        """Returns whether the path passes a writable folder, where a link could be redirected."""
        here = Path("/")
        for part in path.parts[1:]:
            here = here.parent if part == ".." else here / part
            if here in self._writable or identity(here) in self._identities:
                return True
            if os.path.islink(here):
                if not links or self.traverses_writable(here.parent / here.readlink(), links - 1):
                    return True
                here = Path(os.path.realpath(here))
        return False


def _is_stub(program: str) -> bool:
    return sys.platform == "darwin" and program in _STUBS and not _has_developer_tools()


@cache
def _has_developer_tools() -> bool:
    folder = subprocess.run(["/usr/bin/xcode-select", "-p"], capture_output=True).stdout
    return os.path.isdir(folder.removesuffix(b"\n"))


def _search_folders() -> list[str]:
    return [folder for folder in os.get_exec_path() if os.path.isabs(folder)]


def _shebang(program: str) -> str:
    if not os.access(program, os.R_OK):
        return ""
    with open(program, "rb") as file:
        line = file.readline(SHEBANG_LIMIT)
    return os.fsdecode(line[2:]).strip() if line.startswith(b"#!") else ""
