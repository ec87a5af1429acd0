"""Lists a run's changes in order, with what has been undone, and selects among them."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from ...util.errors import CrenelError
from ..checkpoints.changes import Changes, FileChange, same
from ..checkpoints.history import History, Operation, in_force


class Selection(NamedTuple):
    """Selects some of a run's changes. The default is all that the run itself changed."""

    step: int | None = None
    """Only the step with this number."""
    after: int | None = None
    """Only what followed the step with this number; 0 is the start."""
    paths: tuple[str, ...] = ()
    """Only at or under these paths, which are relative to the workspace."""
    outside: bool = False
    """Also the changes that came from outside the sandbox."""
    unknown: bool = True
    """Also those whose author is not known."""

    def path_filter(self) -> Callable[[str], bool]:
        """Returns a function that says whether a path is selected."""
        wanted = set(self.paths)

        def covers(path: str) -> bool:
            while path and path not in wanted:
                path = path.rpartition("/")[0]
            return bool(path)

        return covers if wanted and "." not in wanted else lambda _: True


EVERYTHING = Selection()
"""All that the run itself changed."""


class Timeline:
    """Reads a run's steps as they are now. A step's place is its index in `steps`."""

    def __init__(self, history: History) -> None:
        self.history = history
        self.steps = history.steps()
        self._places = {step.number: place for place, step in enumerate(self.steps)}
        self.log = history.operations()
        undos = in_force(self.log)
        self.undone_files = {each for undo in undos for each in undo.files}
        self.undone_git = {each for undo in undos for each in undo.git}
        self._loaded: dict[int, Changes] = {}
        for operation in self.log if history.is_watched else ():
            self._subtract(operation)

    def changes(self, place: int) -> Changes:
        """Returns a step's changes, without those that an undo or redo made during the run."""
        if place not in self._loaded:
            self._loaded[place] = self.history.load(self.steps[place].digest)
        return self._loaded[place]

    def places(self, selection: Selection) -> range:
        """Returns the places of the selected steps. Raises CrenelError if there is no such step."""
        if selection.step is not None:
            return range(place := self._place(selection.step), place + 1)
        return range(self._place(selection.after) + 1 if selection.after else 0, len(self.steps))

    def files(self, selection: Selection) -> Iterator[tuple[int, FileChange]]:
        """Yields the selected file changes with their places, oldest first, undone or not."""
        covers = selection.path_filter()
        is_wanted = {"command": True, "outside": selection.outside, "unknown": selection.unknown}
        for place in self.places(selection):
            for change in self.changes(place).files:
                if is_wanted[change.by] and covers(change.path):
                    yield place, change

    def git_places(self, selection: Selection) -> list[int]:
        """Returns the places whose git changes are selected. Those of no step are the user's."""
        return [at for at in self.places(selection) if self.steps[at].number or selection.outside]

    def from_outside(self, selection: Selection) -> set[str]:
        """Returns the files and links with changes that the selection omits as from outside."""
        if selection.outside:
            return set()
        everyone = self.files(selection._replace(outside=True))
        return {c.path for _, c in everyone if c.by == "outside" and not c.is_of_folder}

    def left_out(self, selection: Selection) -> list[str]:
        """Returns the folders that changed and are in no checkpoint, each with a final slash."""
        found = {each for place in self.places(selection) for each in self.changes(place).left_out}
        return [f"{folder}/" for folder in sorted(filter(selection.path_filter(), found))]

    def _place(self, number: int) -> int:
        if number and number in self._places:
            return self._places[number]
        short_id = self.history.run_id[:8]
        raise CrenelError(
            f"run {short_id} has no step {number}. See `crenel diff {short_id} --steps`"
        )

    def _subtract(self, operation: Operation) -> None:
        """Makes each change that a live run recorded over a write start from what was written."""
        places = [*filter(operation.may_show_in, range(len(self.steps)))]
        writes = {c.path: c for c in self.history.load(operation.digest).files} if places else {}
        for place in places:
            files: list[FileChange] = []
            for change in self.changes(place).files:
                if (write := writes.get(change.path)) and same(write.old, change.old):
                    change = change._replace(old=writes.pop(change.path).new)
                if not same(change.old, change.new) and not change.path.endswith(operation.draft):
                    files.append(change)
            self._loaded[place] = self.changes(place)._replace(files=files)


def by_path(changes: Iterable[FileChange]) -> dict[str, list[FileChange]]:
    """Groups changes by path, and joins each to the one before unless another came between.

    A path whose changes cancel out has an empty list. What is joined is unknown if any part is.
    """
    chains: dict[str, list[FileChange]] = defaultdict(list)
    for change in changes:
        chain = chains[change.path]
        if chain and same(chain[-1].new, change.old):
            earlier = chain.pop()
            by = "unknown" if earlier.by == "unknown" else change.by
            change = change._replace(old=earlier.old, by=by)
        if not same(change.old, change.new):
            chain.append(change)
    return dict(chains)


def overall(chain: list[FileChange]) -> FileChange | None:
    """Returns the change from a chain's first state to its last, with folders taken as absent.

    It is None if no file or link differs in the end.
    """
    if not chain:
        return None
    net = last = chain[-1]
    if len(chain) > 1:
        # Where the ends are equal, the last change has wiped out an edit from outside.
        old = last.old if same(chain[0].old, last.new) else chain[0].old
        by = "unknown" if any(each.by == "unknown" for each in chain) else last.by
        net = FileChange(last.path, old, last.new, by)
    net = net.without_folders()
    return None if same(net.old, net.new) else net
