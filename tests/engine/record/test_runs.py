import orjson
import pytest

from crenel.engine.record import runs, writer
from crenel.engine.record.schema import METADATA
from crenel.engine.util import paths
from crenel.engine.util.errors import CrenelError
from support.records import crash, sample_run, start_run


def edit(recorder, **changes):
    path = recorder.folder / METADATA
    path.write_bytes(orjson.dumps(orjson.loads(path.read_bytes()) | changes))


def test_states_newest_first():
    sample_run(age=30)
    crash(start_run(age=20))
    live = start_run(age=10)
    assert [run.state for run in runs.all_runs()] == ["running", "crashed", "exited"]
    assert runs.find(None).id == live.run_id


def test_references():
    first = sample_run(id="ab" + "0" * 30, name="nightly", age=10).run_id
    second = sample_run(id="ac" + "0" * 30, name="ab").run_id
    for reference in (first, f"run_{first}", "ab0", "AB0", "run_ab", "nightly"):
        assert runs.find(reference).id == first
    assert runs.find("ab").id == second
    with pytest.raises(CrenelError, match=f"(?s)matches 2 runs.*{second}.*{first}"):
        runs.find("a")


def test_a_shared_name_means_the_running_one():
    live = start_run(name="job", age=10)
    sample_run(name="job")
    assert runs.find("job").id == live.run_id


@pytest.mark.parametrize("reference", ["", "run_", "nothing", "../runs", "*", "f" * 32, "\0"])
def test_no_match(reference):
    sample_run()
    with pytest.raises(CrenelError, match="no run matches"):
        runs.find(reference)


def test_no_runs():
    with pytest.raises(CrenelError, match="no runs yet"):
        runs.find(None)


@pytest.mark.parametrize(
    "damage",
    [None, b"", b"[]", b"{}", {"started_at": "soon"}, {"command": [1]}, {"format": "1"}],
    ids=repr,
)
def test_a_damaged_run_is_found_and_hides_no_other(damage):
    good, bad = sample_run(), sample_run()
    (paths.runs_dir() / "run_notes.txt").touch()
    if damage is None:
        (bad.folder / METADATA).unlink()
    elif isinstance(damage, bytes):
        (bad.folder / METADATA).write_bytes(damage)
    else:
        edit(bad, **damage)
    assert {run.id for run in runs.all_runs()} == {good.run_id, bad.run_id}
    assert METADATA in runs.find(bad.run_id).problem
    assert runs.find(bad.run_id[:12]).metadata.keys() == runs.find(good.run_id).metadata.keys()


def test_a_newer_format():
    recorder = sample_run()
    edit(recorder, format=99)
    assert len(runs.all_runs()) == 1
    with pytest.raises(CrenelError, match=r"format 99.*Upgrade"):
        runs.find(recorder.run_id)


def test_a_starting_run_is_not_seen(monkeypatch):
    seen, real = [], writer.ChainWriter

    def chain(*arguments):
        seen.append(runs.all_runs())
        return real(*arguments)

    monkeypatch.setattr(writer, "ChainWriter", chain)
    start_run()
    assert seen == [[]]
    assert [(run.state, run.problem) for run in runs.all_runs()] == [("running", None)]
