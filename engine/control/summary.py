"""Keeps the summary of a run that ends with nobody attached, for `crenel wait`. Not signed."""

from contextlib import suppress
from pathlib import Path

import orjson

from ..util import paths
from .frames import RunSummary

_FILE = "summary.json"


def store(folder: Path, summary: RunSummary) -> None:
    with suppress(OSError):  # A full disk, which the record reports.
        paths.write_private(folder / _FILE, orjson.dumps(summary))


def load(folder: Path) -> RunSummary:
    with suppress(OSError, ValueError):
        return orjson.loads((folder / _FILE).read_bytes())
    return {"error": None, "blocked": [], "local": {"files": {}, "refused": [], "warnings": []}}
