"""Comparing texts by line."""

import random

import pytest
from rapidfuzz.distance import Indel

from crenel.engine.workspace.diff.lines import count_changes, edits


def applied(old, new):
    result, at = [], 0
    for edit in edits(old, new):
        assert edit.start > at or not (at or result)
        result += old[at : edit.start] + new[edit.new_start : edit.new_end]
        at = edit.end
    return result + old[at:]


def longest_common(old, new):
    row = [0] * (len(new) + 1)
    for line in old:
        above, row = row, [0]
        for j, other in enumerate(new):
            row.append(above[j] + 1 if line == other else max(above[j + 1], row[j]))
    return row[-1]


def lines(rng, count, kinds):
    return [b"%d\n" % rng.randrange(kinds) for _ in range(count)]


def test_small_texts_get_the_shortest_diff():
    rng = random.Random(1)
    for _ in range(1000):
        old, new = (lines(rng, rng.randrange(25), rng.choice([2, 5, 30])) for _ in range(2))
        common = longest_common(old, new)
        assert applied(old, new) == new
        assert count_changes(b"".join(old), b"".join(new)) == (len(new) - common, len(old) - common)


@pytest.mark.parametrize("kinds", [2, 1000, 10**9])
def test_the_work_grows_with_the_size_and_not_with_its_square(kinds, monkeypatch):
    searched, opcodes = [], Indel.opcodes
    monkeypatch.setattr(
        Indel, "opcodes", lambda a, b: searched.append(len(a) * len(b)) or opcodes(a, b)
    )
    rng = random.Random(kinds)
    old = lines(rng, 100_000, kinds)
    new = rng.sample(old, len(old))
    assert applied(old, new) == new
    assert 0 < sum(searched) < 10_000 * len(old)


def test_any_cut_into_windows_gives_a_right_answer(monkeypatch):
    rng = random.Random(2)
    for _ in range(1000):
        monkeypatch.setattr("crenel.engine.workspace.diff.lines._WINDOW", rng.randrange(1, 12))
        monkeypatch.setattr("crenel.engine.workspace.diff.lines._FEW", rng.randrange(30))
        old, new = (lines(rng, rng.randrange(40), rng.choice([2, 5, 30])) for _ in range(2))
        assert applied(old, new) == new


def test_a_unique_line_that_moves_across_a_long_repetitive_text_is_one_move():
    text = b"".join(lines(random.Random(3), 30_000, 20))
    assert count_changes(b"unique\n" + text, text + b"unique\n") == (1, 1)


def test_a_moved_block_and_many_edits_in_a_large_file_stay_small():
    old = [b"%d\n" % n if n % 3 else b"}\n" for n in range(30_000)]
    new = old[3000:] + old[:3000]
    new[::100] = [b"edited\n"] * 300
    added, removed = count_changes(b"".join(old), b"".join(new))
    assert added == removed <= 3301


@pytest.mark.parametrize(
    ("old", "new", "counts"),
    [
        (b"", b"a\nb", (2, 0)),
        (b"a\n", b"", (0, 1)),
        (b"a", b"a\n", (1, 1)),
        (b"a\rb\n", b"a\rc\n", (1, 1)),
        (b"a\n", b"\0\n", (0, 0)),
    ],
)
def test_counts(old, new, counts):
    assert count_changes(old, new) == counts
