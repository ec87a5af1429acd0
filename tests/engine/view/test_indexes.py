"""The readers behind the panes, against the plain way of reading everything."""

import tracemalloc
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import orjson
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from crenel.engine.record import line_file
from crenel.engine.record.runs import find
from crenel.engine.record.schema import EVENTS, LOGS
from crenel.engine.util.clock import timestamp
from crenel.engine.util.text import plain_line
from crenel.engine.view.audit_rows import Entries, MatchingEntries
from crenel.engine.view.lines import LineIndex
from crenel.engine.view.rows import RowFilter, parse_filter
from crenel.engine.view.span_rows import DEPTH_LIMIT, Spans, SpanTree
from crenel.widgets.controls.viewport import Viewport
from support.records import exchange, start_run


def stored(file, at, text):
    if file == LOGS:
        value = {"timestamp": timestamp(at), "stream": "stdout", "line": text}
    else:
        value = {"ts": timestamp(at), "event": "e", "msg": text}
    return orjson.dumps(value) + b"\n"


def read_all(rows):
    while rows.advance():
        pass
    return [rows[number] for number in rows.numbers]


lines = st.lists(st.tuples(st.sampled_from([LOGS, EVENTS]), st.text('aB"é', max_size=40)))


@given(lines, lines, st.integers(1, 300), st.sampled_from(["", "b", 'a"', "!a", "É"]))
@settings(deadline=None, database=None)
def test_merged_files_read_outward_give_every_matching_line_in_order(before, after, chunk, text):
    query = parse_filter(text)
    with TemporaryDirectory() as name, patch.object(line_file, "BLOCK_SIZE", chunk):
        folder, wanted = Path(name), []

        def append(entries, start):
            for at, (file, said) in enumerate(entries, start):
                with (folder / file).open("ab") as output:
                    output.write(stored(file, at, said))
                wanted.extend([stored(file, at, said)] * query.matches(said, {}))

        for file in (LOGS, EVENTS):
            (folder / file).touch()
        append(before, 0)
        with closing(LineIndex(folder, {LOGS: query, EVENTS: query})) as index:
            index.advance()
            append(after, len(before))
            assert [line.raw for line in read_all(index)] == wanted


printed = st.lists(st.sampled_from([*'aB"é\\\t\r}', "\x1b[1m", ',"line":"', '{"level":"warn"}']))
terms = ["ab", 'a"', "!a", "É", "line", "stdout", "true", "\\", "level:info", "!stream:stderr b"]


@given(st.lists(st.tuples(printed.map("".join), st.booleans())), st.sampled_from(terms))
@example([("a\x1b[1mB", False)], "ab")
@settings(deadline=None, database=None)
def test_a_filter_sees_what_a_console_line_shows_and_searches_a_damaged_one(said, text):
    query, stored_lines, wanted = parse_filter(text, ["level", "stream"]), [], []
    for line, on_screen in said:
        value = {"timestamp": timestamp(1), "stream": "stderr" if on_screen else "stdout"}
        value |= {"zone": "db"} if len(line) % 2 else {}
        value |= {"line": line} | ({"screen": True} if on_screen else {})
        stored_lines.append(orjson.dumps(value) + b"\n")
        level = "warn" if line.rstrip("\t\r") == '{"level":"warn"}' else None
        wanted += stored_lines[-1:] * query.matches(plain_line(line), value | {"level": level})
    for damaged in ([], [b"ab\n"]):
        with TemporaryDirectory() as name:
            (Path(name) / LOGS).write_bytes(b"".join(stored_lines + damaged))
            with closing(LineIndex(Path(name), {LOGS: query})) as index:
                found = [line.raw for line in read_all(index)]
        assert found == wanted + damaged * query.matches("ab", {})


def test_matches_show_before_a_file_without_any_has_been_read(tmp_path):
    (tmp_path / LOGS).write_bytes(stored(LOGS, 50_000, "wanted"))
    (tmp_path / EVENTS).write_bytes(b"".join(stored(EVENTS, at, "other") for at in range(50_000)))
    with closing(LineIndex(tmp_path, dict.fromkeys((LOGS, EVENTS), parse_filter("want")))) as index:
        index.advance()
        assert len(index.numbers) == 1


def test_lines_of_the_same_millisecond_are_merged_in_bulk(tmp_path):
    for file in (LOGS, EVENTS):
        (tmp_path / file).write_bytes(stored(file, 1, "at once") * 10_000)
    with (
        patch("crenel.engine.view.lines.written_at", wraps=line_file.written_at) as timed,
        closing(LineIndex(tmp_path, dict.fromkeys((LOGS, EVENTS), RowFilter()))) as index,
    ):
        assert [line.file for line in read_all(index)] == [LOGS] * 10_000 + [EVENTS] * 10_000
    assert timed.call_count < 1000


def test_a_torn_line_appears_once_it_is_whole(tmp_path):
    line = stored(LOGS, 1, "whole")
    (tmp_path / LOGS).write_bytes(line + line[:20])
    with closing(LineIndex(tmp_path, {LOGS: RowFilter()})) as index:
        assert len(read_all(index)) == 1
        (tmp_path / LOGS).write_bytes(line * 2)
        assert [each.raw for each in read_all(index)] == [line, line]


def test_the_tail_comes_first_and_a_line_costs_eight_bytes(tmp_path):
    count = 300_000
    (tmp_path / LOGS).write_bytes(stored(LOGS, 1, "filler") * count + stored(LOGS, 2, "last"))
    tracemalloc.start()
    with closing(LineIndex(tmp_path, {LOGS: RowFilter()})) as index:
        index.advance()
        assert index[index.numbers[-1]].value["line"] == "last"
        assert len(index.numbers) < count // 100
        while index.advance():
            pass
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert (len(index.numbers), peak < 16 * count) == (count + 1, True)


@given(st.lists(st.tuples(st.integers(-1, 30), st.integers(0, 5), st.booleans()), max_size=30))
@settings(deadline=None, database=None)
def test_the_span_rows_are_a_walk_of_the_unfolded_tree(shape):
    parents = [parent if parent < number else -1 for number, (parent, *_) in enumerate(shape)]

    def walk(parent):
        children = [number for number, each in enumerate(parents) if each == parent]
        for child in sorted(children, key=lambda number: shape[number][1]):
            yield child
            yield from () if shape[child][2] else walk(child)

    tree, nodes = SpanTree(), {}
    for number, (_, start, folded) in enumerate(shape):
        nodes[number] = tree.add(start, number, nodes.get(parents[number]))
        tree.fold(nodes[number], not folded)
    for number, (*_, folded) in enumerate(shape):
        tree.fold(nodes[number], folded)
    assert [node.offset for node in tree.rows] == list(walk(-1))
    assert [tree.number_of(node) for node in tree.rows] == list(range(len(tree.rows)))


def test_an_endless_chain_of_processes_stops_getting_deeper():
    tree, node = SpanTree(), None
    for number in range(2000):
        node = tree.add(number, number, node)
    for folded in (True, False):
        tree.fold(tree.rows[0], folded)
    assert (len(tree.rows), len(node.ancestry())) == (2000, DEPTH_LIMIT + 1)


def test_a_filter_on_spans_passes_over_a_damaged_one_and_lists_each_match_once():
    recorder = start_run()
    for number in range(3):
        span = exchange(path=f"/{number}").span
        span.attributes = {"url": 7 if number == 1 else f"https://a.test/{number}"}
        recorder.open_span(span)
        recorder.end_span(span)
    recorder.exchange(exchange("b.test"))
    recorder.close(0, "command")
    with closing(Spans(find(recorder.run_id), parse_filter("A.test"), None)) as rows:
        spans = [*map(rows.span, read_all(rows))]
    assert [span["attributes"]["url"][-1] for span in spans if span["end"]] == ["0", "2"]
    assert len(spans) == 2


def test_audit_entries_are_paged_and_filtered_while_the_run_writes():
    recorder = start_run()

    def request(numbers):
        for number in numbers:
            recorder.exchange(exchange("a.test" if number % 7 else "b.test", f"/{number}"))
        recorder.checkpoint()

    request(range(200))
    everything = Entries(recorder.folder)
    some = MatchingEntries(recorder.folder, parse_filter("type:network b.test", ["type"]))
    assert len(read_all(everything)) > 200
    some.advance()
    request(range(200, 400))
    assert [e.summary for e in read_all(some)] == [f"GET b.test/{n} 200" for n in range(0, 400, 7)]
    assert [entry.seq for entry in read_all(everything)] == list(everything.numbers)
    recorder.close(0, "command")


@pytest.mark.parametrize(
    ("text", "query"),
    [
        ('One "two three" !four', RowFilter(("one", "two three"), ("four",))),
        ("level:WARN https://a.test", RowFilter(("https://a.test",), fields={"level": "warn"})),
        ('! level: "', RowFilter()),
    ],
)
def test_the_filter_language(text, query):
    assert parse_filter(text, ["level"]) == query


@given(st.lists(st.integers(1, 4), min_size=1), st.integers(4, 12), st.integers(), st.integers())
@settings(deadline=None, database=None)
@example(heights=[1, 1, 1, 2, 1, 2], height=4, top=4, cursor=4)
def test_the_screen_is_full_and_shows_the_whole_row_under_the_cursor(heights, height, top, cursor):
    viewport = Viewport(top, cursor)
    shown = viewport.lay_out(range(len(heights)), height, heights.__getitem__)
    everything = [(row, line) for row, lines in enumerate(heights) for line in range(lines)]
    assert shown == everything[everything.index(shown[0]) :][:height]
    assert len(shown) == min(height, len(everything))
    assert [row for row, _ in shown].count(viewport.cursor) == heights[viewport.cursor]
    assert viewport.lay_out(range(len(heights)), height, heights.__getitem__) == shown
