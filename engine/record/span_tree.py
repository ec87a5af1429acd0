"""Draws a run's spans as a tree of text lines."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from itertools import chain, pairwise

import orjson

from ..util.text import clip, escape_controls
from .reader import read
from .runs import Run
from .schema import DAMAGE, DAMAGED_LINE, TRACES, Span
from .text_formats import span_line

type _Row = tuple[str | None, str, bool]
"""A span's id, its text, and whether it has children."""

# Fewer quiet commands under one span are listed, since a summary would save little.
FOLDED_FROM = 3
PROGRAMS_NAMED = 4
PROGRAM_WIDTH = 30

# A command is quiet if it has no link to a tool call and only quiet commands below it.
# `quiet` then holds its program's name.
_TABLE = """CREATE TABLE spans (
    id TEXT UNIQUE, parent TEXT, start TEXT, name TEXT, text TEXT, quiet TEXT)"""
_ADD = """INSERT INTO spans VALUES (?, ?, ?, ?, ?, ?)
    ON CONFLICT (id) DO UPDATE SET text = excluded.text"""
_SELECT = """SELECT id, text, EXISTS (SELECT 1 FROM spans WHERE parent = span.id)
    FROM spans AS span WHERE {} ORDER BY start, rowid"""
_CHILDREN = _SELECT.format("parent = ? AND (quiet IS NULL OR ?)")
_ROOTS = _SELECT.format("NOT EXISTS (SELECT 1 FROM spans WHERE id = span.parent)")
_HAS_MODEL = "SELECT 1 FROM spans WHERE name = 'model/call'"
_KEEP_ANCESTORS = """WITH RECURSIVE kept (id) AS (
        SELECT parent FROM spans WHERE quiet IS NULL
        UNION SELECT parent FROM spans JOIN kept USING (id))
    UPDATE spans SET quiet = NULL WHERE quiet IS NOT NULL AND id IN kept"""
_QUIET_PROGRAMS = """WITH RECURSIVE below (id, quiet) AS (
        SELECT id, quiet FROM spans WHERE parent = ? AND quiet IS NOT NULL
        UNION ALL SELECT spans.id, spans.quiet FROM spans JOIN below ON parent = below.id)
    SELECT quiet, sum(count(*)) OVER () FROM below
    GROUP BY quiet ORDER BY count(*) DESC, quiet LIMIT ?"""


def tree_lines(run: Run, everything: bool = False) -> Iterator[str]:
    """Yields the tree's lines, siblings by start time. A span with no known parent is a root.

    In a run with model calls, quiet commands are only counted, unless `everything` is asked for.
    The sorting is left to a temporary database, which spills to disk, so memory stays flat.
    """
    with closing(sqlite3.connect("")) as database:
        database.execute(_TABLE)
        for block in read(run, TRACES):
            database.executemany(_ADD, _rows(block, run.state == "running"))
        database.execute("CREATE INDEX children ON spans (parent, start)")
        if folding := not everything and bool(database.execute(_HAS_MODEL).fetchone()):
            database.execute(_KEEP_ANCESTORS)
        levels = [("", _with_next(database.execute(_ROOTS)))]
        while levels:
            indent, siblings = levels[-1]
            for (span_id, text, has_children), more in siblings:
                yield f"{indent}{'├─' if more else '└─'} {text}"
                if has_children:
                    folded = _folded(database, span_id) if folding else []
                    children = chain(database.execute(_CHILDREN, (span_id, not folded)), folded)
                    levels.append((indent + ("│  " if more else "   "), _with_next(children)))
                    break
            else:
                levels.pop()


def _folded(database: sqlite3.Connection, parent: str | None) -> list[_Row]:
    """Returns one row that counts the quiet commands under `parent`, if there are enough."""
    commonest = database.execute(_QUIET_PROGRAMS, (parent, PROGRAMS_NAMED + 1)).fetchall()
    if not commonest or (count := commonest[0][1]) < FOLDED_FROM:
        return []
    names = [name if at < PROGRAMS_NAMED else "…" for at, (name, _) in enumerate(commonest)]
    text = f"{count:,} commands that made no request: {', '.join(names)} (--all lists them)"
    return [(None, text, False)]


def _rows(block: bytes, live: bool) -> Iterator[tuple[str | None, ...]]:
    for line in block.split(b"\n")[:-1]:
        try:
            span: Span = orjson.loads(line)
            place = str(span["span_id"]), str(span["parent_span_id"]), str(span["start"])
            yield *place, str(span["name"]), span_line(span, live), _program_if_unlinked(span)
        except DAMAGE:
            yield None, "", "", "", DAMAGED_LINE, None


def _program_if_unlinked(span: Span) -> str | None:
    about = span["attributes"]
    if span["name"] != "process/exec" or "link" in about:
        return None
    name = next(iter(about["argv"]), "") or about["program"]
    return escape_controls(clip(os.path.basename(name), PROGRAM_WIDTH))


def _with_next(rows: Iterator[_Row]) -> Iterator[tuple[_Row, bool]]:
    """Yields each row, and whether another follows it."""
    return ((row, after is not None) for row, after in pairwise(chain(rows, [None])) if row)
