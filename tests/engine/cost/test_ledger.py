"""`crenel cost`, `list` and `trace` on stored runs, and what is left once they are removed."""

import json
import time

import pytest

from crenel.app.cli import dispatch
from crenel.engine.housekeeping import retention
from crenel.engine.record import runs
from crenel.engine.record.spans import OpenSpan
from crenel.engine.util.clock import epoch
from support import records


def call(recorder, usd=None, model="claude-sonnet-4-5", at=None, ended=True, parent=None, **more):
    """Records a call of 100,000 tokens in. Without `usd`, it is as an earlier release wrote it."""
    about = {"server.address": "a.test", "gen_ai.request.model": model, **more}
    span = OpenSpan("model/call", parent, about, start=at or time.time())
    recorder.open_span(span)
    about |= {"gen_ai.usage.input_tokens": 100_000, "gen_ai.usage.output_tokens": 0}
    about |= {} if usd is None else {"cost_usd": usd}
    if ended:
        recorder.end_span(span)


def finished(*amounts, **fields):
    recorder = records.start_run(**fields)
    for usd in amounts:
        call(recorder, usd)
    recorder.close(0, "command")
    return recorder.run_id


@pytest.fixture
def printed(capsys):
    def run(*arguments):
        dispatch([*arguments])
        return "".join(capsys.readouterr())

    return run


@pytest.fixture
def amounts(printed):
    def by(key, *arguments):
        lines = printed("cost", f"--by={key}", "--output=json", *arguments).splitlines()
        return {row[key]: row["cost_usd"] for row in map(json.loads, lines)}

    return by


def test_totals_outlive_their_runs_and_count_once(amounts, printed, crenel_home):
    read, unread = finished(1, 2, name="first", age=9), finished(4, age=9)
    assert amounts("run", "first") == {read: 3}
    empty = finished(age=9)
    assert amounts("run", empty) == {empty: 0}
    kept = finished(8)
    assert retention.prune(14, 1) == 3
    for _ in range(2):
        assert amounts("run") == {read: 3, unread: 4, kept: 8}
    printed("clean", "-y")
    assert not runs.all_runs() and amounts("project") == {"/project": 15}
    assert amounts("run", "first") == amounts("run", read[:8]) == {read: 3}
    assert len(list((crenel_home / "costs").iterdir())) == 3
    assert "no run matches" in printed("cost", "other")


def test_a_killed_supervisor_leaves_its_last_call_unknown(printed):
    recorder = records.start_run()
    call(recorder, 1.5)
    call(recorder, ended=False)
    recorder.flush()
    assert " $1.50 " in printed("list")
    records.crash(recorder)
    assert " ≥$1.50 " in printed("list")
    retention.destroy_run(runs.find(None))
    assert "2 model calls cost at least $1.50; the cost of 1 is unknown" in printed("cost")


def test_the_runs_of_an_earlier_release_are_priced(printed):
    recorder = records.start_run()
    login = records.message(headers={"anthropic-beta": "oauth-2025-04-20"})
    recorder.exchange(request := records.exchange(request=login))
    call(recorder, parent=request.span.id)
    recorder.close(0, "command")
    for command in ("cost", "list", "trace"):
        assert "$0.30 sub" in printed(command)


def test_a_price_that_is_given_later_fills_only_the_gaps(amounts, printed, configure):
    recorder = records.start_run()
    call(recorder, model="mystery", cost_unknown="no_price")
    call(recorder, 1)
    recorder.close(0, "command")
    assert amounts("model") == {"claude-sonnet-4-5": 1, "mystery": None}
    assert "no price is known for mystery" in printed("cost")
    configure('prices: {"*": {input: 20, output: 20}}')
    assert amounts("model") == {"mystery": 2, "claude-sonnet-4-5": 1}


def test_days_are_local(amounts, monkeypatch, request):
    recorder = records.start_run()
    call(recorder, 1, at=epoch("2026-11-02T18:14:59Z"))
    call(recorder, 2, at=epoch("2026-11-02T18:15:00Z"))
    recorder.close(0, "command")
    request.addfinalizer(time.tzset)
    zones = {"UTC": {"2026-11-02": 3}, "NPT-5:45": {"2026-11-02": 1, "2026-11-03": 2}}
    with monkeypatch.context() as patch:
        for zone, days in zones.items():
            patch.setenv("TZ", zone)
            time.tzset()
            assert amounts("day") == days


def test_since_counts_calls_and_not_whole_runs(amounts):
    recorder, quarter = records.start_run(), time.time() // 900 * 900 - 9000
    for usd, at in ((1, quarter - 5000), (2, quarter + 1), (4, quarter + 899), (8, None)):
        call(recorder, usd, at=at)
    recorder.close(0, "command")
    assert amounts("project", f"--since={int(time.time() - quarter - 450)}s") == {"/project": 12}


def test_worktrees_are_one_project_and_the_demo_is_left_out(amounts, tmp_path):
    entry, other = tmp_path / "main/.git/worktrees/other", tmp_path / "other"
    entry.mkdir(parents=True)
    other.mkdir()
    (other / ".git").write_text(f"gitdir: {entry}")
    (entry / "gitdir").write_text(f"{other}/.git")
    finished(1, cwd=str(tmp_path / "main"))
    finished(2, cwd=str(other))
    demo = records.start_run()
    call(demo, 4, **{"server.address": "model.demo.test"})
    demo.close(0, "command")
    assert amounts("project") == {str(tmp_path / "main"): 3}


def test_damage_is_repaired_or_reported(amounts, printed, crenel_home):
    run = finished(1)
    amounts("run")
    (file := crenel_home / f"costs/{run}.json").write_text('{"prices": null, "periods": [[1]]}')
    assert amounts("run") == {run: 1}
    printed("destroy", run)
    file.write_text("{")
    assert f"damaged: {run}.json" in printed("cost")


def test_a_models_name_stays_text(printed):
    recorder = records.start_run()
    call(recorder, model="\x1b[2Jmystery")
    recorder.close(0, "command")
    text = printed("cost", recorder.run_id)
    assert "\x1b" not in text and text.count("\\x1b[2Jmystery") == 2
