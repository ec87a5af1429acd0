"""Reads a run's changes for its report. Checkpoints hold secrets, so every line is redacted."""

import os
import re
from collections.abc import Collection
from dataclasses import dataclass, field
from itertools import accumulate
from typing import NamedTuple

from ..guest.secret_file_names import format_of
from ..record.redaction.redactor import Redactor, mask
from ..record.runs import Run
from ..record.schema import DAMAGE
from ..util.errors import CrenelError
from ..util.text import counted, first_few
from ..workspace.checkpoints.history import History
from ..workspace.checkpoints.store import Store
from ..workspace.diff.lines import DiffLine, split
from ..workspace.diff.review import FileDiff, Review
from ..workspace.diff.timeline import EVERYTHING
from ..workspace.secrets.sightings import SEARCHED_BYTES
from .redactor import ReportRedactor

# Files that are listed, lines of one file's diff and of all, and bytes of one line.
FILES_SHOWN, FILE_LINES, ALL_LINES, LINE_BYTES = 1000, 2000, 30_000, 1000
# Bytes of one file's two sides, and of all files', that are compared.
FILE_BYTES, ALL_BYTES = SEARCHED_BYTES, 50_000_000

_HIDDEN = re.compile(b"\1+")


class ChangedFile(NamedTuple):
    path: str
    verb: str
    counts: tuple[int, int]
    remarks: list[str]
    may_auto_run: bool
    lines: list[DiffLine]


@dataclass
class ChangeSet:
    total: int | None = None
    """How many files changed, or None if that is not known."""
    files: list[ChangedFile] = field(default_factory=list[ChangedFile])
    notes: list[str] = field(default_factory=list[str])

    @property
    def counts(self) -> tuple[int, int]:
        """Returns the lines added and removed in the files that were compared."""
        return sum(f.counts[0] for f in self.files), sum(f.counts[1] for f in self.files)


def read_changes(
    run: Run, signed: Collection[str], redactor: ReportRedactor, *, diffs: bool
) -> ChangeSet:
    """Returns the run's net changes, with their lines if `diffs`.

    `signed` has the digests of the steps in its record.
    """
    try:
        review = Review(History(run.id), Store())
        files, reader = review.files(), _DiffReader(redactor, ALL_LINES if diffs else 0)
        # Those that deserve a reviewer's first look are never the ones that are left out.
        files.sort(key=lambda file: not file.may_auto_run)
        shown = [*map(reader.read, files[:FILES_SHOWN])]
        return ChangeSet(len(files), shown, _notes(review, len(files), signed, redactor))
    except (CrenelError, OSError) as error:
        return ChangeSet(notes=[f"The changes are not known: {error}"])
    except DAMAGE:
        return ChangeSet(notes=["The changes are not known: the checkpoints are damaged"])


def _notes(review: Review, total: int, signed: Collection[str], redactor: Redactor) -> list[str]:
    timeline = review.timeline
    notes = [f"git: {redactor.text(line)}" for line in review.git_lines()]
    if total > FILES_SHOWN:
        notes.append(f"Not listed or counted: {counted(total - FILES_SHOWN, 'more file')}")
    if left_out := [*map(redactor.text, timeline.left_out(EVERYTHING))]:
        notes.append(f"Changed, but in no checkpoint: {first_few(left_out)}")
    if outside := len(timeline.from_outside(EVERYTHING)):
        notes.append(f"Not shown: changes from outside the sandbox, in {counted(outside, 'file')}")
    if {step.digest for step in timeline.steps if step.number} != set(signed):
        notes.append("The record does not vouch for all of this diff: it lists other steps")
    return notes


class _DiffReader:
    """Shares the limits among the files, in their order."""

    def __init__(self, redactor: ReportRedactor, lines: int) -> None:
        self._redactor = redactor
        self._lines_left, self._bytes_left = lines, ALL_BYTES

    def read(self, file: FileDiff) -> ChangedFile:
        remarks = ["author unknown"] * (file.by == "unknown")
        remarks += {"no": [], "partly": ["partly undone"], "yes": ["undone"]}[file.undone]
        size = 0 if file.is_unread else sum(state.size for state in (file.old, file.new) if state)
        if size > min(FILE_BYTES, self._bytes_left):
            counts, lines = (0, 0), [_note("Too large to compare here. `crenel diff` prints it")]
        else:
            self._bytes_left -= size
            counts, lines = file.counts, self._lines(file)
        path = self._redactor.text(file.path)
        return ChangedFile(path, file.verb, counts, remarks, file.may_auto_run, lines)

    def _lines(self, file: FileDiff) -> list[DiffLine]:
        if format_of(os.path.basename(file.path)):
            return [_note("A file of secrets, whose content is left out")]
        if (unsearched := self._redactor.unsearched) is None or file.path in unsearched:
            return [_note("Left out, as the run has not searched it for its secrets")]
        if not self._lines_left:
            return [_note("Left out, as the page is full. `crenel diff` prints it")]
        lines = file.lines()
        shown = lines[: min(FILE_LINES, self._lines_left)]
        self._lines_left -= len(shown)
        if shown and not file.is_binary:
            old, new = (_RedactedText(text, self._redactor) for text in file.texts())
            shown = [_redacted(line, old, new) for line in shown]
        if more := len(lines) - len(shown):
            shown.append(_note(f"{counted(more, 'more line')}, which `crenel diff` prints"))
        return shown


class _RedactedText:
    """Gives a file's lines. The whole is searched, as a secret or its name may span several."""

    def __init__(self, data: bytes, redactor: Redactor) -> None:
        self._data = data
        self._starts = [0, *accumulate(map(len, split(data)))]
        self._hidden = bytearray(len(data))
        for start, end in redactor.find(data):
            self._hidden[start:end] = b"\1" * len(self._hidden[start:end])

    def line(self, number: int) -> bytes:
        start, end = self._starts[number - 1], self._starts[number]
        end -= self._data.endswith(b"\n", start, end)
        cut = min(end, start + LINE_BYTES)
        found = [each.span() for each in _HIDDEN.finditer(self._hidden, start, cut)]
        return mask(self._data, found, start, cut) + "…".encode() * (cut < end)


def _redacted(line: DiffLine, old: _RedactedText, new: _RedactedText) -> DiffLine:
    if line.kind == "hunk":  # After its numbers, it quotes the start of some earlier line.
        return line._replace(data=line.data[: line.data.index(b"@@", 2) + 2])
    sides = ((old, line.old_number), (new, line.new_number))
    texts = [text.line(number) for text, number in sides if number]
    # An unchanged line may be a secret by what stands around it on one side alone.
    return line._replace(data=max(texts, key=line.data.__ne__, default=line.data))


def _note(text: str) -> DiffLine:
    return DiffLine("note", text.encode())
