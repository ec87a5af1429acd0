import threading

import orjson
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from crenel.app.output import rendered
from crenel.engine.record import line_file, reader, runs
from crenel.engine.record.reader import log_query
from crenel.engine.record.schema import DAMAGED_LINE, LOGS
from crenel.engine.util.clock import timestamp
from support.records import crash, sample_run, start_run

LINES = st.tuples(st.sampled_from(["stdout", "stderr"]), st.text('ab"\\\té', max_size=90))


@pytest.fixture
def run():
    return runs.find(sample_run().run_id)


@settings(
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=300,
    suppress_health_check=list(HealthCheck),
)
@given(
    lines=st.lists(LINES, max_size=12),
    torn=st.sampled_from([b"", b'{"time', b'{"timestamp":"2999' + b"a" * 300]),
    block_size=st.sampled_from([1, 50, 200, 10_000]),
    stream=st.sampled_from([None, "stderr"]),
    text=st.sampled_from([None, "a", '"', "\\", "é", "t", "line"]),
    since=st.none() | st.integers(0, 7).map(timestamp),
    last=st.none() | st.integers(0, 13),
)
def test_agrees_with_reading_everything(
    run, monkeypatch, lines, torn, block_size, stream, text, since, last
):
    monkeypatch.setattr(line_file, "BLOCK_SIZE", block_size)
    entries = [
        {"timestamp": timestamp(index // 2), "stream": name, "line": line}
        for index, (name, line) in enumerate(lines)
    ]
    (run.folder / LOGS).write_bytes(b"".join(orjson.dumps(e) + b"\n" for e in entries) + torn)
    wanted = [
        orjson.dumps(entry) + b"\n"
        for entry in entries
        if stream in (None, entry["stream"])
        and (text or "") in entry["line"]
        and entry["timestamp"] >= (since or "")
    ]
    if last is not None:
        wanted = wanted[max(0, len(wanted) - last) :]
    found = reader.read(run, LOGS, log_query(stream, text, since), last)
    assert b"".join(found) == b"".join(wanted)


def test_a_tail_does_not_read_the_file(run):
    """The hole of a terabyte could not be read within the suite's time limit."""
    stored = (run.folder / LOGS).read_bytes()
    with (run.folder / LOGS).open("r+b") as file:
        file.seek(1 << 40)
        file.write(b"\n" + stored)
    assert b"".join(reader.read(run, LOGS, last=3)) == stored


@pytest.mark.parametrize("end", [crash, lambda recorder: recorder.close(0, "command")])
def test_follow_ends_with_the_run(end):
    recorder = start_run()
    recorder.console("stdout", b"old\nkept\n")
    recorder.flush()
    seen, arrived = [], threading.Semaphore(0)

    def follow():
        for block in reader.read(runs.find(None), LOGS, last=1, follow=True):
            seen.extend(rendered(block, lambda entry: entry["line"]))
            arrived.release()

    follower = threading.Thread(target=follow, daemon=True)
    follower.start()
    assert arrived.acquire(timeout=60)
    recorder.console("stdout", b"live\n")
    recorder.flush()
    assert arrived.acquire(timeout=60)
    recorder.console("stdout", b"final\n")
    end(recorder)
    follower.join(60)
    assert not follower.is_alive()
    assert seen == ["kept", "live", "final"]


@pytest.mark.parametrize("last", [None, 1])
def test_follow_picks_up_a_line_that_was_half_written(last):
    recorder = start_run()
    with (recorder.folder / LOGS).open("ab", buffering=0) as file:
        file.write(b'{"line":"one"}\n{"line":')
        blocks = reader.read(runs.find(None), LOGS, last=last, follow=True)
        assert next(blocks) == b'{"line":"one"}\n'
        file.write(b'"two"}\n')
        assert next(blocks) == b'{"line":"two"}\n'
    crash(recorder)
    assert list(blocks) == []


def test_a_damaged_line_hides_no_other():
    block = b'{"line":"a"}\n\xff\n[]\n{}\n{"line":"b"}\n'
    assert rendered(block, lambda entry: entry["line"]) == ["a", *[DAMAGED_LINE] * 3, "b"]
