"""Takes the checkpoints after the first, and records what lies between two as a step."""

import stat
import time
from collections import Counter
from collections.abc import Collection, Generator
from contextlib import contextmanager, suppress
from pathlib import Path

from ...guest.exclusions import CACHES
from ...record import events
from ...util.errors import CrenelError
from ...util.text import counted
from ..attribution.attributor import Attributor
from ..diff.lines import count_changes
from .changes import UNREAD, Changes, FileChange, GitChange, Step, ToolCall
from .history import History
from .large_files import LargeFiles
from .save_files import MOST_FLUSHED, has_room, save_files, size_of, to_read
from .snapshot import CONTENT, INODE, MODE, ChangedPaths, Difference
from .store import Store

# Changes that get an event of their own: the run's, and those from outside. Steps hold them all.
EVENT_LIMIT, OUTSIDE_LIMIT = 20_000, 1000
# Changes to git that a step's event lists.
_REFS_LISTED = 20
_EVENTS = {
    "created": events.FileCreated,
    "changed": events.FileChanged,
    "deleted": events.FileDeleted,
}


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
        report: events.Report,
    ) -> None:
        self.pending, self.snapshot = pending, pending.snapshot
        self.git_changes: list[GitChange] = []
        """The changes to git that wait for the next step."""
        self._root, self._history = history.workspace, history
        self._store, self._large, self._cap = store, large, cap
        self._attributor, self._report = attributor, report
        self._reported = Counter[bool]()
        """How many changes have been reported, by whether they came from outside."""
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
            with self._storing(differences) as differences:
                labels = "\n".join(each.label for each in tool_calls) if tool_calls else None
                files = self._attributor.attribute(differences, expected, labels)
                changes = Changes(files, self.git_changes, self._worth_naming(left_out))
                seen = [each for each in differences if each.path not in self._attributor.moved_on]
                self._record(changes, tool_calls, seen)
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
        with self._storing(differences) as differences:
            files = self._attributor.attribute(differences, expected=True, labels="")
            files = [each for each in files if each.by == "outside"]
            taken = {each.path for each in files if not (each.new and each.new.is_folder)}
            changes = Changes([each for each in files if each.path in taken], [], [])
            self._record(changes, [], [each for each in differences if each.path in taken])
        for path in taken:
            del self.pending.windows[path]

    def add_git(self, changes: list[GitChange], since: float) -> None:
        """Takes what git has changed since then. What the user's `crenel exec` did is no step."""
        if self._attributor.was_only_exec(since):
            digest = self._history.save(Changes([], changes, []))
            self._history.append(Step(0, time.time(), [], digest, 0, 0, 0))
        else:
            self.git_changes += changes

    @contextmanager
    def _storing(self, differences: list[Difference]) -> Generator[list[Difference]]:
        """Stores the new contents, small ones first, and yields the differences with their ids."""
        files = sorted(to_read(differences), key=size_of)
        needed = sum(map(size_of, files))
        # A store once found full is not freed again.
        if needed and (self._is_full or not has_room(self._store, needed, self._cap)):
            self._note_full("the checkpoint store has reached its cap (checkpoints.max_store_mb)")
            room = self._cap - self._store.size()
            files = [each for each in files if (room := room - size_of(each)) >= 0]
        flush = self._attributor.file_system.counts_pages and len(files) <= MOST_FLUSHED
        with self._store.writing():
            try:
                saved = save_files(self._root, sorted(files), self._store, flush=flush)
            except OSError as error:
                self._note_full(f"the checkpoint store cannot be written: {error.strerror}")
                saved = {}
            self._just_flushed = set(saved if flush else ())
            yield [_with_id(each, saved.get(each.path)) for each in differences]

    def _note_full(self, cause: str) -> None:
        if not self._is_full:
            self._is_full = True
            message = f"{cause}, so some new contents are not saved. The whole run can be undone"
            self._report(events.CheckpointsLimited(msg=message))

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
                tool_calls=[self._shortened(call, own) for call in tool_calls if is_step],
                digest=self._history.save(changes),
                files=sum(not each.is_of_folder for each in own),
                added=sum(added for added, _ in lines),
                removed=sum(removed for _, removed in lines),
            )
            self._history.append(step)
            self._number += is_step
            if is_step:
                self._report_step(step, changes)
            for change in changes.files:
                if not change.is_of_folder:
                    self._report_file(step, change)
        self.snapshot.apply((each.path, each.new) for each in differences)
        self.pending.replaced.update(each.old[INODE] for each in differences if each.old)
        recorded = {each.path for each in differences}
        self.pending.flushed -= recorded
        self.pending.flushed |= recorded & self._just_flushed

    def _shortened(self, call: ToolCall, files: list[FileChange]) -> ToolCall:
        """Returns a tool call that names one of these files with its path made relative."""
        tool, _, path = call.label.partition(f": {self._history.origin or self._root}/")
        is_named = path and any(each.path == path for each in files)
        return call._replace(label=f"{tool}: {path}") if is_named else call

    def _count_lines(self, change: FileChange) -> tuple[int, int]:
        ids = [it.content if it and it.is_file else "" for it in (change.old, change.new)]
        if ids[0] != ids[1] and not any(each.startswith(UNREAD) for each in ids):
            with suppress(CrenelError):
                return count_changes(*(self._store.read(each) if each else b"" for each in ids))
        return 0, 0

    def _report_step(self, step: Step, changes: Changes) -> None:
        refs = [*dict.fromkeys(each.name for each in changes.git if each.kind == "ref")]
        cause = f" ({step.tool_calls[0].label})" if step.tool_calls else ""
        names = [ref.removeprefix("refs/heads/") for ref in refs if ref.startswith("refs/")]
        files = f"{counted(step.files, 'file')}, +{step.added} -{step.removed}"
        git = " ".join(["git", *names[:3]])
        parts = [files] * bool(step.files) + [git] * bool(changes.git)
        message = f"step {step.number}: {', '.join(parts) or 'folders only'}{cause}"
        event = events.StepTaken(
            msg=message,
            step=step.number,
            digest=step.digest,
            files=step.files,
            added=step.added,
            removed=step.removed,
            refs=refs[:_REFS_LISTED],
            left_out=changes.left_out[:_REFS_LISTED],
            tool_calls=[call._asdict() for call in step.tool_calls],
        )
        self._report(event)

    def _report_file(self, step: Step, change: FileChange) -> None:
        outside = change.by == "outside"
        self._reported[outside] += 1
        room = (OUTSIDE_LIMIT if outside else EVENT_LIMIT) - self._reported[outside]
        path, verb = change.path, change.without_folders().verb
        if room >= 0 and outside:
            by, how = change.by, "from outside"
            if (path, change.new) in self._attributor.undone:
                by, how = "undo", "by an undo or redo"
            elif self._attributor.came_through_exec(path):
                by, how = "user", "by the user, through crenel exec"
            message = f"{path} was {verb} {how}"
            self._report(events.ChangedOutside(msg=message, path=path, change=verb, by=by))
        elif room >= 0:
            message = f"{verb} {path}" + " (by whom is unknown)" * (change.by == "unknown")
            self._report(_EVENTS[verb](msg=message, path=path, by=change.by, step=step.number))
        elif room == -1:
            whose = "from outside" if outside else "to files"
            message = f"further changes {whose} get no event, but checkpoints hold them all"
            self._report(events.WatchLimited(msg=message, limit="events"))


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
