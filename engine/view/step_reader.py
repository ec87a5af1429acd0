"""Reads a run's history into the groups that the changes view lists. Reading may take seconds."""

from functools import cached_property
from itertools import groupby

from ..workspace.checkpoints.history import History
from ..workspace.checkpoints.store import Store
from ..workspace.diff.review import Review, Undone
from ..workspace.diff.timeline import EVERYTHING, Selection
from .steps import Group, Note


class StepReader:
    """Reads one run's groups, and keeps them until its history changes."""

    def __init__(self, run_id: str) -> None:
        self.history = History(run_id)
        self._log: object = None
        self._steps: list[Group] = []
        """Oldest first. They hold for as long as the log of undos is `_log`."""
        self._read = 0
        """How many of the history's entries they cover."""
        self._whole_run: tuple[object, list[Group]] = None, []

    def stamp(self) -> object:
        """Returns a value that changes whenever the groups may have."""
        try:
            return self.history.exists(), self.history.stamp()
        except OSError as error:  # Reading tells the person, if it lasts.
            return str(error)

    def steps(self) -> list[Group]:
        """Returns a group for each step, the newest first. Only new steps are read."""
        if not self.history.exists():
            return []
        review = Review(self.history, self._store)
        timeline, steps = review.timeline, review.timeline.steps
        groups, start = (self._steps[:], self._read) if timeline.log == self._log else ([], 0)
        if groups and groups[-1].outside:
            start = int(groups.pop().key)
        undone: dict[int, Undone] = {each.step.number: each.undone for each in review.steps()}
        # Changes from outside with no step between them share a group, since all are numbered 0.
        for number, same in groupby(range(start, len(steps)), lambda place: steps[place].number):
            places = [*same]
            groups.append(self._step(review, places, undone.get(number, "no")))
        self._log, self._steps, self._read = timeline.log, groups, len(steps)
        return [group for group in reversed(groups) if group.entries or not group.outside]

    def whole_run(self) -> list[Group]:
        """Returns the run's net changes as one group, and those from outside as another."""
        if self._whole_run[0] != (now := self.stamp()):
            self._whole_run = now, self._read_whole_run() if self.history.exists() else []
        return self._whole_run[1]

    def _read_whole_run(self) -> list[Group]:
        review = Review(self.history, self._store)
        files, notes = review.files(), _notes(review, EVERYTHING)
        outside = review.outside_files(range(len(review.timeline.steps)))
        marks: set[Undone] = {each.undone for each in review.steps()}
        undone: Undone = marks.pop() if len(marks) == 1 else "partly"
        groups = [
            Group("run", None, [*notes, *files], len(files), undone),
            Group("outside", None, outside, len(outside), outside=True),
        ]
        return [group for group in groups if group.entries]

    @cached_property
    def _store(self) -> Store:
        return Store()

    def _step(self, review: Review, places: list[int], undone: Undone) -> Group:
        place, step = places[0], review.timeline.steps[places[-1]]
        outside = review.outside_files(places)
        if not step.number:
            return Group(place, step, outside, len(outside), outside=True)
        selection = Selection(step=step.number)
        files = review.files(selection)
        folders = [] if files else _folders(review, place)
        entries = [*_notes(review, selection), *folders, *files, *outside]
        return Group(place, step, entries, len(files), undone)


def _notes(review: Review, selection: Selection) -> list[Note]:
    left_out = [Note("left out", folder) for folder in review.timeline.left_out(selection)]
    return [Note("git", line) for line in review.git_lines(selection)] + left_out


def _folders(review: Review, place: int) -> list[Note]:
    """Tells what a step did to folders, which is worth rows only if it changed no file."""
    own = (each for each in review.timeline.changes(place).files if each.by != "outside")
    return [Note("folder", f"{each.path}/ {each.verb}") for each in own]
