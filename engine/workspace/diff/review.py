"""Reads what a run changed, for `crenel diff` and the dashboard.

Paths, labels and lines come from the sandbox: pass them through `util.text` to show them.
"""

import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from typing import Literal, NamedTuple

from ..checkpoints.changes import FileChange, FileState, Step, file_type, is_unread, same
from ..checkpoints.history import History
from ..checkpoints.store import Store
from .auto_run_files import host_may_run
from .lines import DiffLine, count_changes, diff_lines, is_binary
from .merge import Contents, MergeConflict, merge, revert
from .timeline import EVERYTHING, Selection, Timeline, by_path, overall

type Undone = Literal["no", "partly", "yes"]


class ReviewedStep(NamedTuple):
    step: Step
    undone: Undone


class FileDiff:
    """Describes the net change to one file or link.

    `path`, `verb`, `by` and `undone` cost nothing. The rest reads the file's contents on first use,
    and raises CrenelError if the store is damaged.
    """

    def __init__(
        self, net: FileChange, chain: list[FileChange], undone: Undone, contents: Contents
    ) -> None:
        self.path, self.verb, self.by, self.undone = net.path, net.verb, net.by, undone
        self._net, self._chain, self._contents = net, chain, contents

    @property
    def old(self) -> FileState | None:
        return (self._separated or self._net).old

    @property
    def new(self) -> FileState | None:
        """Returns a state that differs from `old` by the selected changes, and by no others."""
        return (self._separated or self._net).new

    @property
    def is_mixed(self) -> bool:
        """Returns whether `new` does include other edits, as they overlap the selected changes."""
        return self._separated is None

    @property
    def is_unread(self) -> bool:
        """Returns whether a side is missing from the checkpoints, as a large file's is."""
        return is_unread(self.old) or is_unread(self.new)

    @property
    def may_auto_run(self) -> bool:
        """Returns whether the run has left a file here that the user's tools may run."""
        return self.verb != "deleted" and self.by != "outside" and host_may_run(self.path)

    @cached_property
    def is_binary(self) -> bool:
        return any(map(is_binary, self.texts()))

    @cached_property
    def counts(self) -> tuple[int, int]:
        """Returns the lines added and removed, or (0, 0) if the file is binary or unread."""
        return count_changes(*self.texts())

    def texts(self) -> tuple[bytes, bytes]:
        """Returns the old and the new bytes. Both are empty if it is unread."""
        if self.is_unread:
            return b"", b""
        return self._contents.read(self.old), self._contents.read(self.new)

    def lines(self, context: int = 3) -> list[DiffLine]:
        """Returns the diff to show: notes on what lines cannot tell, and then the hunks."""
        notes = [DiffLine("note", note.encode()) for note in self._notes()]
        return notes if self.is_binary else [*notes, *diff_lines(*self.texts(), context)]

    def _notes(self) -> Iterator[str]:
        old, new = self.old, self.new
        if old and new and file_type(old) != file_type(new):
            yield "a file became a link" if new.is_link else "a link became a file"
        elif any(state and state.is_link for state in (old, new)):
            yield "symbolic link"
        elif old and new and old.mode != new.mode:
            yield f"mode {stat.S_IMODE(old.mode):o} → {stat.S_IMODE(new.mode):o}"
        sizes = " → ".join(f"{state.size:,}" for state in (old, new) if state)
        if self.is_unread:
            yield f"not read, {sizes} bytes"
        elif self.is_binary:
            yield f"binary, {sizes} bytes"
        elif sizes == "0":
            yield "empty"
        if self.is_mixed:
            yield "includes edits from outside, made in the same lines"

    @cached_property
    def _separated(self) -> FileChange | None:
        """Moves the edits by others to before the changes, or failing that to after them."""
        net, chain = self._net, self._chain
        if len(chain) == 1:
            return net
        with suppress(MergeConflict):
            old = revert(chain, chain[-1].new, self._contents)
            if file_type(old) == file_type(net.old):
                return net._replace(old=old)
        with suppress(MergeConflict):
            new = chain[0].old
            for change in chain:
                new = merge(change.old, change.new, new, self._contents)
            if file_type(new) == file_type(net.new) and same(net.old, chain[0].old):
                return net._replace(new=new)
        return None


class Review:
    """Gives a run's steps and diffs as they were when it was made. See `History.stamp`.

    It raises CrenelError if the run has no checkpoints.
    """

    def __init__(self, history: History, store: Store) -> None:
        self.workspace = history.workspace
        self.users_folder = history.origin or self.workspace
        self.timeline = Timeline(history)
        self._contents = Contents(store)

    def steps(self, selection: Selection = EVERYTHING) -> list[ReviewedStep]:
        """Lists the run's steps, oldest first, without those that are numbered 0."""
        timeline = self.timeline
        places = timeline.places(selection)
        if selection.paths:
            places = sorted({place for place, _ in timeline.files(selection)})
        touched = {place for place, _ in (*timeline.undone_files, *timeline.undone_git)}
        return [
            ReviewedStep(timeline.steps[place], self._undone(place) if place in touched else "no")
            for place in places
            if timeline.steps[place].number
        ]

    def files(self, selection: Selection = EVERYTHING) -> list[FileDiff]:
        """Lists the files and links that differ, by path, with those that have been undone.

        `Selection(step=3)` gives those of one step.
        """
        chosen = [*self.timeline.files(selection)]
        marks: dict[str, list[bool]] = {}
        for place, change in chosen if self.timeline.undone_files else ():
            undone = (place, change.path) in self.timeline.undone_files
            marks.setdefault(change.path, []).append(undone)
        return [
            FileDiff(net, chain, _how_far_undone(marks.get(path, [])), self._contents)
            for path, chain in sorted(by_path(change for _, change in chosen).items())
            if (net := overall(chain))
        ]

    def outside_files(self, places: Iterable[int]) -> list[FileDiff]:
        """Lists the files and links that were changed from outside at these places, by path."""
        changes = (each for place in places for each in self.timeline.changes(place).files)
        chains = by_path(change for change in changes if change.by == "outside")
        nets = (overall(chain) for _, chain in sorted(chains.items()))
        return [FileDiff(net, [net], "no", self._contents) for net in nets if net]

    def git_lines(self, selection: Selection = EVERYTHING) -> list[str]:
        """Describes the selected steps' net changes to git, in lines that are safe to show."""
        places = self.timeline.git_places(selection)
        if not (changes := [each for p in places for each in self.timeline.changes(p).git]):
            return []
        from ..git.changes import describe_git, for_paths

        if selection.paths:
            changes = for_paths(changes, [self.workspace / path for path in selection.paths])
        return describe_git(changes)

    def _undone(self, place: int) -> Undone:
        timeline, changes = self.timeline, self.timeline.changes(place)
        own = [change for change in changes.files if change.by != "outside"]
        # A folder stays for as long as it holds something else.
        files = [change for change in own if not change.is_of_folder] or own
        marks = [(place, change.path) in timeline.undone_files for change in files]
        return _how_far_undone(
            marks + [(place, i) in timeline.undone_git for i in range(len(changes.git))]
        )


def diffs_of(changes: Iterable[FileChange], store: Store) -> list[FileDiff]:
    """Returns the diffs of those changes that concern a file or a link."""
    contents, nets = Contents(store), (overall([change]) for change in changes)
    return [FileDiff(net, [net], "no", contents) for net in nets if net]


def _how_far_undone(marks: list[bool]) -> Undone:
    return "no" if not any(marks) else "yes" if all(marks) else "partly"
