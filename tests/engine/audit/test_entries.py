import pytest

from crenel.engine.audit import entries, stored_run
from crenel.engine.audit.entries import END, Filter
from crenel.engine.util.errors import CrenelError
from support import records
from support.audit import UNICODE, replace_in, sql


@pytest.fixture
def folder():
    recorder = records.start_run()
    records.fill(recorder)
    recorder.console("stdout", b'first\nsaid "100%" \\o/\n' + UNICODE)
    recorder.close(0, "command")
    return recorder.folder


def lines(folder, **wanted):
    return [each.text for each in entries.scan(folder, Filter(**wanted))]


@pytest.mark.parametrize("wanted", [Filter(), Filter(types=("network",)), Filter(text="7")])
def test_pages_join_up_in_both_directions(wanted):
    recorder = records.start_run()
    for number in range(stored_run.BATCH * 2 + 50):
        recorder.exchange(records.exchange(path=f"/{number}"))
    recorder.close(0, "command")
    whole = entries.page(recorder.folder, wanted, limit=10**6)
    assert len(whole) > 200
    forwards, backwards = [], []
    while page := entries.page(recorder.folder, wanted, after=forwards[-1].seq if forwards else 0):
        forwards += page
    before = END
    while page := entries.page(recorder.folder, wanted, before=before, limit=stored_run.BATCH + 1):
        backwards, before = page + backwards, page[0].seq
    assert forwards == backwards == whole


def test_filters_combine(folder):
    assert lines(folder, types=("network",), host="a.test", text="ADMIN") == [
        "GET a.test/admin 401"
    ]
    assert len(lines(folder, types=("network", "approval"), host="*.test")) == 6
    assert lines(folder, host="test") == []


def test_a_time_range_includes_its_start_and_not_its_end(folder):
    sql(folder, "UPDATE entries SET time = printf('2027-01-%02dT00:00:00.000Z', seq)")
    wanted = Filter(since="2027-01-03T00:00:00.000Z", until="2027-01-05T00:00:00.000Z")
    assert [entry.seq for entry in entries.page(folder, wanted)] == [3, 4]


@pytest.mark.parametrize("text", ['"100%" \\o', "%", "日本", "STRASSE", "NAÏVE", "the cache is"])
def test_text_is_found_in_any_line_of_output(text, folder):
    [line] = lines(folder, text=text)
    assert text.casefold() in line.casefold()


@pytest.mark.parametrize("text", ["timestamp", "stdout", "_", "' OR 1 --", "\udcff\udcfe", "\0"])
def test_text_is_neither_a_field_name_nor_a_pattern(text, folder):
    assert lines(folder, text=text) == []


def test_text_is_found_in_any_span_of_a_range(folder):
    assert lines(folder, text="container/stop") == ["container/stop"]


def test_an_entry_in_full(folder):
    before, entry = entries.page(folder, Filter(types=("network",)), limit=2)
    detail = entries.detail(folder, entry.seq)
    assert detail.payload == (folder / "network.jsonl").read_bytes().splitlines(keepends=True)[1]
    assert (detail.previous, detail.problem) == (before.hash, None)
    assert (detail.attestation.kind, detail.attestation.seq) == ("seal", entries.count(folder))
    first = entries.detail(folder, 1)
    assert (first.attestation.number, first.problem) == (1, None)
    assert b'"argv":["make","test"]' in first.payload


def test_an_entry_in_full_says_what_is_wrong_with_it(folder):
    replace_in(folder / "network.jsonl", b"/user", b"/none")
    [entry] = entries.page(folder, Filter(types=("network",)), limit=1)
    detail = entries.detail(folder, entry.seq)
    assert b"/none" in detail.payload
    assert "network.jsonl line 1 was changed" in detail.problem


@pytest.mark.parametrize("change", ["file = '../../keys/signing.pem'", "start = -1", "size = 1e12"])
def test_a_forged_entry_reads_nothing_outside_the_record(change, folder):
    sql(folder, f"UPDATE entries SET {change} WHERE seq = 2")
    detail = entries.detail(folder, 2)
    assert (detail.payload, detail.problem) == (b"", "entry 2 covers no possible range")


def test_a_live_entry_has_no_attestation_until_the_next_checkpoint():
    recorder = records.start_run()
    assert entries.detail(recorder.folder, 2).attestation is None
    recorder.checkpoint()
    assert entries.detail(recorder.folder, 2).attestation.number == 2
    with pytest.raises(CrenelError, match="no entry 3"):
        entries.detail(recorder.folder, 3)
    recorder.close(0, "command")
