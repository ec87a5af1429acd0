"""Keeps the summary of a run that ends with nobody attached, for `crenel wait`. Not signed."""

from contextlib import suppress
from pathlib import Path

import orjson

from ..util import paths
from .frames import Notes

_FILE = "summary.json"


def store(folder: Path, notes: Notes) -> None:
    with suppress(OSError):  # A full disk, which the record reports.
        paths.write_private(folder / _FILE, orjson.dumps(notes))


def load(folder: Path) -> Notes:
    with suppress(OSError, ValueError):
        return orjson.loads((folder / _FILE).read_bytes())
    return {"error": None, "blocked": [], "local": {"files": {}, "refused": [], "warnings": []}}
