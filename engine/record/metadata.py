"""Reads `metadata.json`, which may be missing, damaged or from a later Crenel."""

from pathlib import Path
from types import NoneType
from typing import Any, cast

import orjson

from ..util.clock import epoch, timestamp
from .schema import FORMAT, METADATA, Metadata

# The types that each field may have. Blank metadata takes the first one's empty value.
_FIELDS: dict[str, tuple[type, ...]] = {
    **dict.fromkeys(("format", "pid"), (int,)),
    **dict.fromkeys(("id", "state", "cwd", "backend", "started_at"), (str,)),
    **dict.fromkeys(("name", "image", "ended_at", "exit_source"), (NoneType, str)),
    **dict.fromkeys(("duration_ms", "exit_code"), (NoneType, int)),
    "command": (list,),
    "counts": (NoneType, dict),
}


def read_metadata(folder: Path, run_id: str) -> tuple[Metadata, str | None, bool]:
    """Returns the metadata or a blank, what is wrong if anything, and whether it is missing."""
    version, missing = FORMAT, False
    try:
        stored = orjson.loads((folder / METADATA).read_bytes())
        if isinstance(stored["format"], int) and stored["format"] > FORMAT:
            version = stored["format"]
            problem = f"its record has format {version}; this Crenel reads {FORMAT}. Upgrade Crenel"
        else:
            return _checked(stored), None, False
    except FileNotFoundError:
        problem, missing = f"{METADATA} is missing", True
    except OSError as error:
        problem = f"{METADATA} cannot be read: {error.strerror}"
    except (ValueError, KeyError, TypeError):
        problem = f"{METADATA} is damaged"
    blank = {name: types[0]() for name, types in _FIELDS.items()}
    known = {"format": version, "id": run_id, "started_at": timestamp(modified(folder))}
    return cast(Metadata, {**blank, **known, "state": "running"}), problem, missing


def modified(path: Path) -> float:
    try:
        return path.stat().st_mtime
    except OSError:
        return 0


def _checked(stored: Any) -> Metadata:
    if not all(isinstance(stored[name], types) for name, types in _FIELDS.items()):
        raise TypeError
    if not all(isinstance(argument, str) for argument in stored["command"]):
        raise TypeError
    epoch(stored["started_at"])
    return stored
