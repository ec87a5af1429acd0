"""Says which of the host's files the command looked for in vain, and how to show them."""

import os
import re
import stat
from collections.abc import Collection, Iterator, Sequence
from itertools import islice
from pathlib import Path

from ...agents.registry import AGENTS
from ...config.settings import Settings
from ...guest.nofollow import OPEN_READ
from ...model import guest_paths
from ...record.redaction.redactor import Redactor
from ...util import paths
from ...util.local_files import find_local
from ...util.text import counted, escape_controls, first_lines
from .given_hints import worth_giving
from .host_caches import CACHES
from .path_advice import copy_advice, rule_for

SUMMARY_ROWS = 8
# How many files are searched for credentials below one path, and how many bytes of each.
_FILE_LIMIT, _HEAD = 50, 16 * 1024

# Crenel brings git's settings in by another way.
_GIT_SETTINGS = (".gitconfig", ".config/git", "/etc/gitconfig")
# Shells look for these at every start, and nearly always do without.
_OF_A_SHELL = re.compile(r"\.(?:bash\w*|z\w+|profile|inputrc|config/fish.*)")
# A cache that the sandbox has begun fills itself.
_IN_A_CACHE = re.compile(r"^\.cache/.+/|/_?(?:ca)?cache/")
# The logins that a grant stands in for, below the home.
_GRANTS = {".aws": "aws", ".config/gh": "github", ".ssh": "ssh"}


class MissedFiles:
    def __init__(self, settings: Settings, redactor: Redactor, own: Sequence[Path]) -> None:
        """`own` holds the user's folders in whose place the command has used its own."""
        self._settings, self._redactor, self._own = settings, redactor, own
        self._home = guest_paths.host_home()

    def warnings(self, missed: Sequence[Path], failed: bool, told: Collection[Path]) -> list[str]:
        """Lists all after a failure, and otherwise the user's own that no run has listed yet.

        `told` holds the paths that the summary explains elsewhere.
        """
        whole = (own for own in self._own if not any(own in path.parents for path in missed))
        wanted = map(str, self._worth_telling([*missed, *whole], failed, told))
        state = self._settings.project.state
        if not (listed := worth_giving(state, wanted, failed=failed, most=SUMMARY_ROWS)):
            return []
        rows = [self._row(Path(path)) for path in listed[:SUMMARY_ROWS]] + listed[SUMMARY_ROWS:]
        heading = f"the command looked for {counted(len(rows), 'path')} that only the host has:"
        return ["\n".join([heading, *first_lines(rows, SUMMARY_ROWS)])]

    def _worth_telling(
        self, missed: Sequence[Path], failed: bool, told: Collection[Path]
    ) -> Iterator[Path]:
        granted = {grant.name for grant in self._settings.grants}
        granted |= {"ssh"} if self._settings.ssh else set()
        logins = (place for place, name in _GRANTS.items() if name in granted)
        passed = [self._home / place for place in (*_GIT_SETTINGS, *logins)]
        brought = (each for name in self._settings.bring for each in AGENTS[name].folders)
        passed += (self._home / folder.name for folder in brought if folder.name)
        passed += (paths.state_dir(), paths.config_dir(), *(each.on_host() for each in CACHES))
        around = {*self._settings.project.workspace.parents} - {Path("/")}
        for path in missed:
            if any(map(path.is_relative_to, passed)) or any(at.is_relative_to(path) for at in told):
                continue
            below = str(path.relative_to(self._home)) if self._home in path.parents else ""
            if _IN_A_CACHE.search(below) or path.name == ".dockerenv":
                continue
            if (found := find_local(path, ())) and not os.access(found[0], os.R_OK):
                continue
            if failed or (not _OF_A_SHELL.fullmatch(below) if below else path.parent in around):
                # A program that misses one of its settings makes others anew, which leaves no sign.
                folder = re.match(r"\.config/[^/]+", below)
                yield self._home / folder[0] if folder else path

    def _row(self, path: Path) -> str:
        below = path.relative_to(self._home) if self._home in path.parents else None
        return escape_controls(f"{f'~/{below}' if below else path}   {self._advice(path, below)}")

    def _advice(self, path: Path, below: Path | None) -> str:
        for place, grant in _GRANTS.items():
            if below and below.is_relative_to(place):
                return f"your login stays out: crenel grant {grant}, then run with --grant {grant}"
        for agent in sorted(AGENTS.values(), key=lambda each: each.name != self._settings.agent):
            if below and any(folder.holds(below) for folder in agent.folders):
                return f"copy your settings in with: --bring {agent.name}"
        found = find_local(path, ())
        if not found or not (rule := rule_for("allow_read", path, found[0]).get("allow_with")):
            return "no sandbox can be shown it"
        if path in self._own:
            return f"the sandbox has its own. {copy_advice(path)}"
        if has_credentials := self._has_credentials(found[0]):
            return f"may hold credentials, which this would let the command read: {rule}"
        return "if it holds no credentials, " * (has_credentials is None) + f"allow with: {rule}"

    def _has_credentials(self, top: Path) -> bool | None:
        """Returns whether a file here is private or has a secret. None means too many to tell."""
        waiting = [top]
        try:
            for path in islice(waiting, _FILE_LIMIT):  # It grows meanwhile.
                if not (found := find_local(path, ())):
                    continue
                if not found[1] & stat.S_IROTH:
                    return True
                if stat.S_ISDIR(found[1]):
                    waiting += islice(path.iterdir(), _FILE_LIMIT)
                elif stat.S_ISREG(found[1]):
                    with paths.closing_fd(os.open(found[0], OPEN_READ)) as file:
                        head = os.read(file, _HEAD)
                    if b"\0" not in head and self._redactor.find(head):
                        return True
        except OSError:
            return True
        return None if len(waiting) > _FILE_LIMIT else False
