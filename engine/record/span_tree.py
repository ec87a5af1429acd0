"""A run's spans as a tree of text lines."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing
from itertools import chain, pairwise

import orjson

from .formats import span_line
from .query import DAMAGE, DAMAGED_LINE
from .reader import read
from .runs import Run
from .schema import TRACES, Span

type _Row = tuple[str | None, str, bool]
"""A span's id, its text, and whether it has children."""

_SELECT = """SELECT id, text, EXISTS (SELECT 1 FROM spans WHERE parent = span.id)
    FROM spans AS span WHERE {} ORDER BY start, rowid"""
_CHILDREN = _SELECT.format("parent = ?")
_ROOTS = _SELECT.format("NOT EXISTS (SELECT 1 FROM spans WHERE id = span.parent)")
_ADD = "INSERT INTO spans VALUES (?, ?, ?, ?) ON CONFLICT (id) DO UPDATE SET text = excluded.text"


def tree_lines(run: Run) -> Iterator[str]:
    """Siblings are in order of their starts. A span whose parent is unknown is at the top.

    The sorting is left to a temporary database, which spills to disk, so memory stays flat.
    """
    with closing(sqlite3.connect("")) as database:
        database.execute("CREATE TABLE spans (id TEXT UNIQUE, parent TEXT, start TEXT, text TEXT)")
        for block in read(run, TRACES):
            database.executemany(_ADD, _rows(block, run.state == "running"))
        database.execute("CREATE INDEX children ON spans (parent, start)")
        levels = [("", _with_next(database.execute(_ROOTS)))]
        while levels:
            indent, siblings = levels[-1]
            for (span_id, text, has_children), more in siblings:
                yield f"{indent}{'├─' if more else '└─'} {text}"
                if has_children:
                    children = _with_next(database.execute(_CHILDREN, (span_id,)))
                    levels.append((indent + ("│  " if more else "   "), children))
                    break
            else:
                levels.pop()


def _rows(block: bytes, live: bool) -> Iterator[tuple[str | None, str, str, str]]:
    for line in block.split(b"\n")[:-1]:
        try:
            span: Span = orjson.loads(line)
            place = str(span["span_id"]), str(span["parent_span_id"]), str(span["start"])
            yield *place, span_line(span, live)
        except DAMAGE:
            yield None, "", "", DAMAGED_LINE


def _with_next(rows: Iterator[_Row]) -> Iterator[tuple[_Row, bool]]:
    """Each row, and whether another follows it."""
    return ((row, after is not None) for row, after in pairwise(chain(rows, [None])) if row)
