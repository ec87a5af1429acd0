"""Remembers which hints a project's runs have given, so that a run that succeeds repeats none."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from ...util import paths

# Past this many, the oldest are forgotten.
_KEPT = 1000


def worth_giving(state: Path, subjects: Iterable[str], *, failed: bool, most: int) -> list[str]:
    """Returns the new subjects, and after a failure the others too. It notes the first `most`."""
    if not (subjects := [*dict.fromkeys(subjects)]):
        return []
    file, given = state / "given-hints", list[str]()
    with suppress(OSError):
        given = os.fsdecode(file.read_bytes()).split("\0")
    known = {*given}
    if new := [subject for subject in subjects if subject not in known]:
        with suppress(OSError):
            paths.write_private(file, os.fsencode("\0".join((given + new[:most])[-_KEPT:])))
    return new + [subject for subject in subjects if failed and subject in known]
