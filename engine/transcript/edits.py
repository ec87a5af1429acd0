"""Reads the input of an agent's editing tool as a diff.

Tools are told by the shape of their input, so an agent that renames one is still understood.
"""

import re
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple, cast

from ..llm.matching import commands_in
from ..llm.tool_labels import is_patch
from ..workspace.diff.lines import DiffLine, diff_lines

type EditVerb = Literal["edit", "write", "delete"]

_PATH = ("file_path", "filePath", "path")
_OLD = ("old_string", "oldString", "old_str")
_NEW = ("new_string", "newString", "new_str", "insert_text")
_CONTENT = ("content", "file_text")
_PATCH = ("input", "patch", "patchText")

_BEGIN, _END, _MOVE = "*** Begin Patch", "*** End Patch", "*** Move to: "
_FILE = re.compile(r"\*\*\* (Add|Update|Delete) File: (.*)")
_VERBS: dict[str, EditVerb] = {"Add": "write", "Update": "edit", "Delete": "delete"}
_KINDS: dict[str, Literal["added", "removed"]] = {"+": "added", "-": "removed"}
_GAP = DiffLine("hunk", b"@@")


class FileEdit(NamedTuple):
    """What a tool call asks to change in one file. Whether it did is in the call's result."""

    path: str
    verb: EditVerb
    lines: list[DiffLine]
    """Without line numbers, which a tool's input does not give. A `hunk` line is a gap."""

    @property
    def counts(self) -> tuple[int, int]:
        """Returns how many lines are added and removed."""
        kinds = [line.kind for line in self.lines]
        return kinds.count("added"), kinds.count("removed")


def edits_in(input: dict[str, Any] | str) -> list[FileEdit]:
    """Returns the edits that a tool's input asks for; for any other tool, none."""
    if isinstance(input, dict) and (path := _first(input, _PATH)):
        if (content := _first(input, _CONTENT)) is not None:
            return [FileEdit(path, "write", _replaced([("", content)]))]
        several = input.get("edits")
        each = cast(list[Any], several) if isinstance(several, list) else [input]
        if pairs := [pair for pair in map(_replacement, each) if pair]:
            return [FileEdit(path, "edit", _replaced(pairs))]
    return [edit for patch in _patches(input) for edit in _patched(patch)]


def _first(input: dict[str, Any], names: tuple[str, ...]) -> str | None:
    return next((value for value in map(input.get, names) if isinstance(value, str)), None)


def _replacement(edit: Any) -> tuple[str, str] | None:
    if edit.__class__ is not dict:
        return None
    old, new = _first(edit, _OLD), _first(edit, _NEW)
    return None if old is None and new is None else (old or "", new or "")


def _replaced(pairs: list[tuple[str, str]]) -> list[DiffLine]:
    lines = (
        _GAP if line.kind == "hunk" else DiffLine(line.kind, line.data)
        for old, new in pairs
        for line in diff_lines(_whole_lines(old), _whole_lines(new))
    )
    return list(lines)[1:]


def _whole_lines(text: str) -> bytes:
    return (text and text.removesuffix("\n") + "\n").encode()


def _patches(input: dict[str, Any] | str) -> list[str]:
    """Finds Codex's patches: as the input, in a field, in a shell command or in JavaScript."""
    whole = input if isinstance(input, str) else _first(input, _PATCH) or ""
    if is_patch(whole):
        return [whole]
    return [command.text for command in commands_in(input) if _BEGIN in command.text]


def _patched(patch: str) -> Iterator[FileEdit]:
    lines: list[DiffLine] | None = None
    for line in patch.partition(_BEGIN)[2].partition(f"\n{_END}")[0].split("\n"):
        if file := _FILE.fullmatch(line):
            lines = []
            yield FileEdit(file[2].strip(), _VERBS[file[1]], lines)
        elif lines is None or line == "*** End of File" or (line == "@@" and not lines):
            continue
        elif line.startswith(_MOVE):
            lines.append(DiffLine("note", f"moved to {line.removeprefix(_MOVE)}".encode()))
        elif line.startswith("@@"):
            lines.append(DiffLine("hunk", line.encode()))
        else:
            lines.append(DiffLine(_KINDS.get(line[:1], "context"), line[1:].encode()))
