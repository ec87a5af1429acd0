"""Keeps a run's known secrets up to date with the workspace's files of secrets.

The limits keep a huge or hostile workspace from slowing the run, or from filling the record with
`[REDACTED]`.
"""

import re
import sys
import time
from collections import Counter
from collections.abc import Iterable
from itertools import islice
from pathlib import Path

from ...guest.nofollow import read_lines_within, version_within
from ...guest.protocol import WorkspaceListing
from ...guest.secret_file_names import FILE_LIMIT, SIZE_LIMIT, format_of, reading_order
from ...guest.secret_watch import ALWAYS_POLLED, SecretWatch
from ...model.secret_name import SecretName
from ...record.events import Report, RunEvent, SecretsFound, SecretsLimited
from ...record.redaction.known_secrets import KnownSecrets
from ...util.cpu_limit import OutOfTime, cpu_limit
from ...util.text import escape_controls, first_few

# Values in one file, and in all. A long one counts once for each `_LINE` characters.
VALUES_IN_FILE, VALUE_LIMIT, _LINE = 200, 600, 64
# Reading may take this many seconds of CPU at once, and this share of the run's time.
CPU_AT_ONCE, CPU_SHARE = 1, 0.05
# Some parsers take quadratic time on text that is made for it. They get this many seconds.
CPU_FOR_FILE = 1
# These are read however many other files there are.
_USUAL = ".env", ".env.local"
_BEHIND = (
    "too many folders are new or have no inotify watch. "
    "For more watches, raise fs.inotify.max_user_watches and max_user_instances"
)


class SecretFiles:
    def __init__(self, root: Path, known: KnownSecrets, report: Report) -> None:
        self.report = report
        self._root, self._known = str(root), known
        self._watch: SecretWatch | None = None
        self._present: set[str] = set()
        self._digests: dict[str, int] = {}
        self._waiting: set[str] = set()
        self._given: dict[str, bytes] = {}
        self._values = Counter[bool]()
        """How many there are from key files, and from others. Neither can crowd the other out."""
        self._cpu_left, self._counted_at = float(CPU_AT_ONCE), time.monotonic()
        self._limits_met: set[str] = set()
        self._unreported: list[RunEvent] = []

    def add(self, paths: Iterable[str]) -> None:
        """Reads files that are new or have changed. The paths are relative to the workspace."""
        waiting = sorted(self._waiting.union(paths), key=reading_order)
        if waiting[FILE_LIMIT:]:
            self._warn("files", waiting[FILE_LIMIT], f"there are over {FILE_LIMIT} such files")
        self._waiting = set(waiting[:FILE_LIMIT])
        for path in waiting[FILE_LIMIT:]:
            self._given.pop(path, None)
        now = time.monotonic()
        earned, self._counted_at = CPU_SHARE * (now - self._counted_at), now
        self._cpu_left = min(self._cpu_left + earned, CPU_AT_ONCE)
        for path in waiting[:FILE_LIMIT]:
            if self._cpu_left <= 0:
                self._warn("time", path, "such files take too long to read, so it waits")
                break
            began = time.thread_time()
            self._waiting.remove(path)
            self._read(path)
            self._cpu_left -= time.thread_time() - began
        # Recording an event rebuilds the search if a secret is new, so all are added first.
        while self._unreported:
            self.report(self._unreported.pop(0))

    def add_content(self, path: str, content: bytes) -> None:
        """Reads what a file holds in a sandbox, whose change has not yet reached the workspace."""
        self._given[path] = content
        self.add([path])

    def follow(self, listing: WorkspaceListing, listed_ns: int) -> None:
        """Has `refresh` find what has changed on this machine since a listing was made.

        Without inotify it follows only the top folder and the first files, for the user's edits.
        The sandbox is then in a VM, whose relay watches everything.
        """
        if not (has_inotify := sys.platform == "linux"):
            files = listing.secret_files[:ALWAYS_POLLED]
            listing = WorkspaceListing(folders=[""], secret_files=files, skipped=[])
        self._watch = SecretWatch(self._root, listing, since_ns=listed_ns, enters_new=has_inotify)
        self._watch.on_behind = self.note_behind

    def note_behind(self, path: str) -> None:
        """Warns, with the next `refresh`, that a watch has had no time for a path."""
        self._warn("watch", path or ".", _BEHIND)

    def refresh(self) -> None:
        """Reads the files that have changed. If none has, that costs one system call."""
        changed = self._watch.changes() if self._watch else []
        if changed or self._waiting or self._unreported:
            self.add(changed)

    def _read(self, path: str) -> None:
        if content := self._given.pop(path, None):
            self._parse(path, content)
        if not version_within(self._root, path):
            self._present.discard(path)
            self._digests.pop(path, None)
            return
        if path not in self._present and len(self._present) >= FILE_LIMIT and path not in _USUAL:
            self._warn("files", path, f"there are over {FILE_LIMIT} such files")
            return
        self._present.add(path)
        content, is_cut = read_lines_within(self._root, path, SIZE_LIMIT)
        if is_cut and format_of(path.rpartition("/")[2]) != "key":  # That is a certificate bundle.
            self._warn("size", path, f"only its first {SIZE_LIMIT // 1024} KB are read")
        self._parse(path, content)

    def _parse(self, path: str, content: bytes) -> None:
        from .file_reader import secrets_of

        if content and hash(content) != self._digests.get(path):
            self._digests[path] = hash(content)
            try:
                with cpu_limit(CPU_FOR_FILE):
                    found = [*islice(secrets_of(self._root, path, content), VALUES_IN_FILE + 1)]
            except OutOfTime:
                self._warn("parse", path, "it takes too long to parse")
            else:
                self._learn(path, found, is_key=format_of(path.rpartition("/")[2]) == "key")

    def _learn(self, path: str, found: list[tuple[str, str]], *, is_key: bool) -> None:
        if found[VALUES_IN_FILE:]:
            self._warn("values", path, f"it has over {VALUES_IN_FILE}")
        source = escape_controls(path)
        names: dict[str, None] = {}
        for name, value in found[:VALUES_IN_FILE]:
            if self._known.names.get(value):
                continue
            if self._values[is_key] >= VALUE_LIMIT:
                self._warn("values", path, "the run knows as many as it can")
                break
            self._values[is_key] += 1 + len(value) // _LINE
            name = re.sub(r"[^\w.-]", "_", name[-64:], flags=re.ASCII) or "secret"
            self._known.add(value, SecretName(name, source))
            names[name] = None
        if names:
            message = f"{first_few(names)} from {source} will be redacted"
            self._unreported.append(SecretsFound(msg=message, source=source, names=[*names]))

    def _warn(self, limit: str, path: str, reason: str) -> None:
        """Reports a limit the first time that it is met."""
        if limit not in self._limits_met:
            self._limits_met.add(limit)
            message = f"secrets in {escape_controls(path)} may go unnoticed: {reason}"
            self._unreported.append(SecretsLimited(msg=message, limit=limit))
