import json
import re

from crenel.engine.record.schema import METADATA
from support.records import crash, exchange, fill, message, sample_run, start_run

DAY = 86400


def rows(result):
    assert result.returncode == 0, result.stderr
    return [re.split(" {2,}", line) for line in result.stdout.splitlines()]


def test_the_table(crenel):
    done = sample_run(age=252)
    crash(crashed := start_run(["cargo", "build"], age=12))
    live = start_run(["sh", "-c", "a b"])
    header, *table = rows(crenel("list"))
    assert header == ["RUN ID", "STATUS", "STARTED", "DURATION", "BACKEND", "COMMAND"]
    assert [(row[0], row[1], row[5]) for row in table] == [
        (live.run_id[:8], "running", "sh -c 'a b'"),
        (crashed.run_id[:8], "crashed", "cargo build"),
        (done.run_id[:8], "exited", "make test"),
    ]
    assert re.fullmatch(r"— (\d+m)?\d+s \d+m\d\ds", " ".join(row[3] for row in table))
    assert rows(crenel("logs", "list", "--status", "crashed", "--output", "text"))[1:] == [table[1]]


def test_the_last_day_but_at_least_ten_and_all_that_run(crenel):
    oldest = start_run(age=30 * DAY)
    for days in range(2, 14):
        sample_run(age=days * DAY)
    result = crenel("list")
    assert (len(rows(result)), rows(result)[-1][0]) == (1 + 11, oldest.run_id[:8])
    assert "2 older runs" in result.stderr
    assert len(rows(crenel("list", "--all"))) == 1 + 13
    for _ in range(11):
        sample_run()
    assert len(rows(crenel("list"))) == 1 + 12


def test_json_has_the_true_state(crenel):
    crash(recorder := start_run())
    entry = json.loads(crenel("list", "--output", "json").stdout)
    assert (entry["id"], entry["state"], entry["problem"]) == (recorder.run_id, "crashed", None)


def test_a_crashed_run_is_counted_as_if_it_had_ended(crenel):
    for end in (crash, lambda recorder: recorder.close(0, "command")):
        fill(recorder := start_run())
        lookalike = message(b',"decision":"denied","decision_trace":{', {"decision": "denied"})
        recorder.exchange(exchange(outcome="muted", request=lookalike))
        end(recorder)
    lines = crenel("list", "--output", "json").stdout.splitlines()
    counts = {"lines": 3, "requests": 5, "blocked": 1}
    assert [json.loads(line)["counts"] for line in lines] == [counts, counts]


def test_names_and_commands_are_inert(crenel):
    sample_run(name="[b]\x1b[2J", command=["a\nb"])
    header, row = rows(crenel("list"))
    assert (header[-2:], row[-2:]) == (["NAME", "COMMAND"], ["[b]\\x1b[2J", "'a\\nb'"])


def test_a_damaged_run_hides_no_other(crenel):
    sample_run(age=60)
    (sample_run().folder / METADATA).write_text("{")
    assert [row[1] for row in rows(crenel("list"))[1:]] == ["damaged", "exited"]


def test_no_runs(crenel):
    result = crenel("list")
    assert (rows(result), "no runs yet" in result.stderr) == ([], True)
