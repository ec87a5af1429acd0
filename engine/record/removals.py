"""Reads the tombstones of removed runs, to say what became of a run that is asked for."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import orjson

from ..util import paths
from ..util.clock import local_time
from .schema import DAMAGE


def seals_file() -> Path:
    """Returns the file in which each removed run leaves a line, its tombstone."""
    return paths.state_dir() / "seals.jsonl"


def removal_of(name: str, prefix: str) -> str | None:
    """Says when and why the last run of that name, or else with that prefix, was removed."""
    named = prefixed = None
    with suppress(OSError), seals_file().open("rb") as file:
        for line in file:
            with suppress(*DAMAGE):
                tombstone = orjson.loads(line)
                if tombstone.get("name") == name:
                    named = _describe_removal(tombstone)
                elif prefix and tombstone["id"].startswith(prefix):
                    prefixed = _describe_removal(tombstone)
    return named or prefixed


def _describe_removal(tombstone: dict[str, Any]) -> str:
    """Puts a tombstone into words. Those of the first release have no name or reason."""
    name, reason = tombstone.get("name"), tombstone.get("reason")
    run = f"run {tombstone['id'][:8]}" + (f" ({name})" if name else "")
    when = local_time(tombstone["removed_at"])
    return f"{run} was removed on {when}" + (f": {reason}" if reason else "")
