"""Draws a run's spans as a tree of text lines."""

import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing
from itertools import chain, pairwise

import orjson

from ..model.zones import MAIN, zone_of
from ..util.text import escape_controls
from .folding import Folding, folding_of
from .reader import EVERYTHING, read
from .runs import Run
from .schema import DAMAGE, DAMAGED_LINE, TRACES, Span
from .text_formats import span_line

type _Row = tuple[str | None, str, str | None, bool]
"""A span's id, its text, its zone, and whether it has children."""

_TABLE = "CREATE TABLE spans (id TEXT UNIQUE, parent TEXT, start TEXT, text TEXT, zone TEXT)"
_ADD = """INSERT INTO spans VALUES (?, ?, ?, ?, ?)
    ON CONFLICT (id) DO UPDATE SET text = excluded.text"""
_SELECT = """SELECT id, text, zone, EXISTS (SELECT 1 FROM spans WHERE parent = span.id)
    FROM spans AS span WHERE {} ORDER BY start, rowid"""
_CHILDREN = _SELECT.format("parent = ?")
_ROOTS = _SELECT.format("NOT EXISTS (SELECT 1 FROM spans WHERE id = span.parent)")


def tree_lines(
    run: Run,
    everything: bool = False,
    amend: Callable[[Span], Span] = lambda span: span,
    zone: str | None = None,
) -> Iterator[str]:
    """Yields the tree's lines, siblings by start time. A span with no known parent is a root.

    An agent's housekeeping is only counted, unless `everything` is asked for. The sorting is left
    to a temporary database, which spills to disk. A span says its zone if that is not its parent's.
    """
    folding = Folding(run.folder) if everything else folding_of(run.folder)
    with closing(sqlite3.connect("")) as database:
        database.execute(_TABLE)
        for block in read(run, TRACES, EVERYTHING.within(run, zone)):
            database.executemany(_ADD, _rows(block, run.state == "running", amend))
        database.execute("CREATE INDEX children ON spans (parent, start)")
        levels = [("", MAIN, _with_next(database.execute(_ROOTS)))]
        while levels:
            indent, outer, siblings = levels[-1]
            for (span_id, text, own, has_children), more in siblings:
                tag = "" if own in (outer, None) else escape_controls(f"[{own}] ")
                yield f"{indent}{'├─' if more else '└─'} {tag}{text}"
                if has_children:
                    children = _children(database, span_id, folding)
                    deeper = indent + ("│  " if more else "   ")
                    levels.append((deeper, own or outer, _with_next(children)))
                    break
            else:
                levels.pop()


def _children(database: sqlite3.Connection, parent: str | None, folding: Folding) -> Iterator[_Row]:
    if summary := folding.summary(parent):
        yield None, f"housekeeping: {summary}; --all lists them", None, False
    yield from (row for row in database.execute(_CHILDREN, (parent,)) if not folding.hides(row[0]))


def _rows(
    block: bytes, live: bool, amend: Callable[[Span], Span]
) -> Iterator[tuple[str | None, ...]]:
    for line in block.split(b"\n")[:-1]:
        try:
            span = amend(orjson.loads(line))
            place = str(span["span_id"]), str(span["parent_span_id"]), str(span["start"])
            yield *place, span_line(span, live), zone_of(span)
        except DAMAGE:
            yield None, "", "", DAMAGED_LINE, None


def _with_next(rows: Iterator[_Row]) -> Iterator[tuple[_Row, bool]]:
    """Yields each row, and whether another follows it."""
    return ((row, after is not None) for row, after in pairwise(chain(rows, [None])) if row)
