"""Takes the checkpoints after the first, and turns what lies between two into a step."""

import stat
import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from ...record.events import CheckpointsLimited
from ...util.errors import CrenelError
from ..attribution.attributor import Attributor
from ..diff.lines import count_changes
from ..exclusions import CACHES
from ..report import Report
from .changed_paths import ChangedPaths
from .changes import UNREAD, Changes, FileChange, GitChange, Step, ToolCall
from .events import StepEvents
from .history import History
from .initial import has_room
from .large_files import LargeFiles
from .save_files import save_files, size_of, to_read
from .snapshot import CONTENT, INODE, MODE, Difference
from .store import Store

# A checkpoint of more files than this does not take the time to flush them.
_FLUSHED = 200


class Checkpointer:
    """Compares the disk with the snapshot, stores what is new, and appends a step."""

    def __init__(
        self,
        history: History,
        pending: ChangedPaths,
        store: Store,
        large: LargeFiles,
        cap: int,
        attributor: Attributor,
        report: Report,
    ) -> None:
        self.pending, self.snapshot = pending, pending.snapshot
        self.git_changes: list[GitChange] = []
        """The changes to git that wait for the next step."""
        self._root, self._history = history.workspace, history
        self._store, self._large, self._cap = store, large, cap
        self._attributor, self._report, self._events = attributor, report, StepEvents(report)
        self._number = max((step.number for step in history.steps()), default=0)
        self._is_full = False
        self._named: set[str] = set()
        self._just_flushed: set[str] = set()

    def take(
        self,
        tool_calls: list[ToolCall],
        unwatched: Collection[str],
        *,
        everything: bool,
        expected: bool,
    ) -> Changes:
        """Takes a checkpoint, and returns what has changed. For `expected`, see `rules.attribute`.

        It looks at the pending paths and in the `unwatched` folders, or else at everything.
        """
        began, pending = time.time(), self.pending
        differences, left_out = self.snapshot.compare(pending.windows, unwatched, everything)
        if not everything and any(map(_has_other_names, differences)):
            differences, left_out = self.snapshot.compare(pending.windows, everything=True)
        changes = Changes([], self.git_changes, [])
        if differences or left_out or self.git_changes:
            self._attributor.read_activity()
            room = self._room_for(differences)
            with self._store.writing():
                differences = self._saved(differences, room)
                files = self._attributor.attribute(differences, expected, bool(tool_calls))
                changes = Changes(files, self.git_changes, self._worth_naming(left_out))
                self._record(changes, tool_calls, differences)
        self.git_changes, pending.windows, pending.since = [], {}, began
        return changes

    def take_outside(self, paths: set[str]) -> None:
        """Checkpoints those of these files that were changed from outside, and no others.

        So the user's edit stays apart from one that an open tool call then makes to the same file.
        """
        calm = self._attributor.changed_without_writes(paths)
        differences, _ = self.snapshot.compare(calm - self.snapshot.folders.keys())
        differences = [it for it in differences if it.path in calm and not it.change().is_of_folder]
        if not differences:
            return
        room = self._room_for(differences)
        with self._store.writing():
            differences = self._saved(differences, room)
            files = self._attributor.attribute(differences, expected=True, in_tool_call=True)
            files = [each for each in files if each.by == "outside"]
            taken = {each.path for each in files if not (each.new and each.new.is_folder)}
            changes = Changes([each for each in files if each.path in taken], [], [])
            self._record(changes, [], [each for each in differences if each.path in taken])
        for path in taken:
            del self.pending.windows[path]

    def _room_for(self, differences: list[Difference]) -> int:
        """Returns how many bytes may be stored. A store once found full is not freed again."""
        needed = sum(map(size_of, to_read(differences)))
        if not needed or (not self._is_full and has_room(self._store, needed, self._cap)):
            return needed
        self._note_full("the checkpoint store has reached its cap (checkpoints.max_store_mb)")
        return self._cap - self._store.size()

    def _saved(self, differences: list[Difference], room: int) -> list[Difference]:
        """Stores the new contents, small ones first, and returns the differences with their ids."""
        by_size = sorted(to_read(differences), key=size_of)
        fitting = [each for each in by_size if (room := room - size_of(each)) >= 0]
        flush = self._attributor.file_system.counts_pages and len(fitting) <= _FLUSHED
        self._just_flushed = set()
        try:
            saved = save_files(self._root, sorted(fitting), self._store, flush=flush)
        except OSError as error:
            self._note_full(f"the checkpoint store cannot be written: {error.strerror}")
            return differences
        self._just_flushed.update(saved if flush else ())
        return [_with_id(each, saved.get(each.path)) for each in differences]

    def _note_full(self, cause: str) -> None:
        if not self._is_full:
            self._is_full = True
            message = f"{cause}, so some new contents are not saved. The whole run can be undone"
            self._report(CheckpointsLimited(msg=message))

    def _worth_naming(self, left_out: set[str]) -> list[str]:
        """Returns the folders that are left out and that the run may have changed, each once."""
        new = (path for path in sorted(left_out - self._named) if Path(path).name not in CACHES)
        found = [*filter(self._attributor.may_have_changed, new)]
        self._named.update(found)
        return found

    def _record(
        self, changes: Changes, tool_calls: list[ToolCall], differences: list[Difference]
    ) -> None:
        """Writes the step and its events, and brings the snapshot up to date."""
        self._large.follow(changes.files)
        self._store.commit()
        if any(changes):
            own = [each for each in changes.files if each.by != "outside"]
            is_step = bool(own or changes.git or changes.left_out)
            lines = [*map(self._count_lines, own)]
            step = Step(
                number=(self._number + 1) * is_step,
                time=time.time(),
                tool_calls=tool_calls if is_step else [],
                digest=self._history.save(changes),
                files=sum(not each.is_of_folder for each in own),
                added=sum(added for added, _ in lines),
                removed=sum(removed for _, removed in lines),
            )
            self._history.append(step)
            self._number += is_step
            self._events.report(step, changes, self._attributor.undone)
        self.snapshot.apply((each.path, each.new) for each in differences)
        self.pending.replaced.update(each.old[INODE] for each in differences if each.old)
        recorded = {each.path for each in differences}
        self.pending.flushed -= recorded
        self.pending.flushed |= recorded & self._just_flushed

    def _count_lines(self, change: FileChange) -> tuple[int, int]:
        ids = [it.content if it and it.is_file else "" for it in (change.old, change.new)]
        if ids[0] != ids[1] and not any(each.startswith(UNREAD) for each in ids):
            with suppress(CrenelError):
                return count_changes(*(self._store.read(each) if each else b"" for each in ids))
        return 0, 0


def _has_other_names(difference: Difference) -> bool:
    """Says whether a file has hard links, which change with it and get no event."""
    found = difference.found
    return found is not None and stat.S_ISREG(found.st_mode) and found.st_nlink > 1


def _with_id(seen: Difference, saved: Difference | None) -> Difference:
    """Returns the difference with its saved content id, if it has one.

    A file that could not be read before, and is the same now, gets that id on both sides.
    """
    if saved and saved.new and seen.old and seen.new and seen.old[CONTENT] == seen.new[CONTENT]:
        return saved._replace(old=(seen.old[MODE], *saved.new[1:]))
    return saved or seen
