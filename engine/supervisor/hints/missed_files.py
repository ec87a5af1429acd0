"""Says which of the host's files the command looked for in vain, and how to show them."""

import os
import re
import stat
from collections.abc import Collection, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

from ...agents.registry import AGENTS
from ...config.settings import Settings
from ...model import guest_paths
from ...record.redaction.redactor import Redactor
from ...util import paths
from ...util.local_files import find_local
from ...util.nofollow import OPEN_READ
from ...util.text import counted, escape_controls, first_lines
from .host_caches import CACHES
from .path_advice import rule_for

SUMMARY_ROWS = 8
# How many files are searched for credentials below one path, and how many bytes of each.
_FILE_LIMIT, _HEAD = 50, 16 * 1024

# Crenel brings git's settings in by another way.
_GIT_SETTINGS = (".gitconfig", ".config/git", "/etc/gitconfig")
# Shells and libraries look for these at every start, and nearly always do without.
_ROUTINE = re.compile(r"^/etc/|/\.(?:bash\w*|z\w+|profile|inputrc)$|/\.config/fish$")
# The logins that a grant stands in for, below the home.
_GRANTS = {".aws": "aws", ".config/gh": "github", ".ssh": "ssh"}


class MissedFiles:
    def __init__(self, settings: Settings, redactor: Redactor) -> None:
        self._settings, self._redactor = settings, redactor
        self._home = guest_paths.host_home()

    def warnings(self, missed: Sequence[Path], failed: bool, told: Collection[Path]) -> list[str]:
        """Lists all after a failure, and otherwise the user's own that no run has listed yet.

        `told` holds the paths that the summary explains elsewhere.
        """
        if not (missed := self._worth_telling(missed, told)):
            return []
        file = self._settings.project.state / "missed-files"
        known: set[Path] = set()
        with suppress(OSError):
            known = {*map(Path, os.fsdecode(file.read_bytes()).split("\0"))}
        new = [path for path in missed if path not in known and not _ROUTINE.search(str(path))]
        listed = [*dict.fromkeys(new + missed)] if failed else new
        if not listed:
            return []
        with suppress(OSError):
            names = map(str, (*known, *listed[:SUMMARY_ROWS]))
            paths.write_private(file, os.fsencode("\0".join(names)))
        rows = [*map(self._row, listed[:SUMMARY_ROWS]), *map(str, listed[SUMMARY_ROWS:])]
        heading = f"the command looked for {counted(len(rows), 'path')} that only the host has:"
        return ["\n".join([heading, *first_lines(rows, SUMMARY_ROWS)])]

    def _worth_telling(self, missed: Sequence[Path], told: Collection[Path]) -> list[Path]:
        granted = {grant.name for grant in self._settings.grants}
        granted |= {"ssh"} if self._settings.ssh else set()
        logins = (place for place, name in _GRANTS.items() if name in granted)
        passed = [self._home / place for place in (*_GIT_SETTINGS, *logins)]
        passed += (paths.state_dir(), paths.config_dir(), *(each.on_host() for each in CACHES))
        return [
            path
            for path in missed
            if not any(map(path.is_relative_to, passed))
            and not any(other.is_relative_to(path) for other in told)
        ]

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
        if has_credentials := self._has_credentials(found[0]):
            return "may hold credentials: grant them, run that step on the host, or fs allow_read"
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
